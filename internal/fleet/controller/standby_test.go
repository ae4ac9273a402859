package controller

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/fleet/agent"
	"github.com/crishim/crishim/internal/fleet/rollout"
	"github.com/crishim/crishim/test/memcluster"
)

// This runs on the real clock, since a controller listens on a socket.
func TestAStandbyTakesNoEndingsUntilItTakesOver(t *testing.T) {
	c := newCluster(t)
	link := newLink(t, c)
	_, stopLeader := start(t, c, "leader")
	await(t, "the leader to write an ending", deliver(t, link, "web-0", fleet.Written))

	standby, _ := start(t, c, "standby")
	await(t, "the standby to find the Lease taken twice", func() bool {
		return len(slices.DeleteFunc(c.requestsOf("standby"), func(r string) bool { return r != "GET leases" })) >= 2
	})
	if conn, err := net.Dial("tcp", standby); err == nil {
		_ = conn.Close()
		t.Error("the standby listens for agents")
	}
	for _, request := range c.requestsOf("standby") {
		if request[:3] != "GET" {
			t.Errorf("the standby has sent %s", request)
		}
	}

	await(t, "the leader to take an ending", deliver(t, link, "web-1", fleet.Taken))
	stopLeader()
	await(t, "the standby to write that ending", deliver(t, link, "web-1", fleet.Written))
	summary := memcluster.All[api.EndingSummary](&c.Cluster, fleet.Summaries)[0].Summary
	counted := 0.0
	for _, hour := range summary.Hours {
		counted += hour.Counts["cause/deleted"]
	}
	if kept := memcluster.All[api.PodEnding](&c.Cluster, fleet.PodEndings); len(kept) != 2 || counted != 2 {
		t.Errorf("two endings have %d PodEndings, and count as %v", len(kept), counted)
	}
}

// start runs a controller, until stop or the end of the test.
func start(t *testing.T, c *cluster, user string) (address string, stop func()) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address, _ = free.Addr().String(), free.Close()
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		options := Options{Options: rollout.Options{Namespace: "crishim", Release: "crishim"}, Address: address}
		if err := Run(ctx, c.configOf(user), options, logr.Discard()); err != nil && ctx.Err() == nil {
			t.Errorf("the %s has failed: %v", user, err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return address, stop
}

func newLink(t *testing.T, c *cluster) *agent.Link {
	token := filepath.Join(t.TempDir(), "token")
	client, err := fleet.NewClient(c.configOf("agent"))
	if err := errors.Join(err, os.WriteFile(token, []byte("agent"), 0o600)); err != nil {
		t.Fatal(err)
	}
	return &agent.Link{API: client, Namespace: "crishim", Release: "crishim", TokenFile: token}
}

// deliver returns a function that offers a pod's ending, and reports whether it has come as far as wanted.
func deliver(t *testing.T, link *agent.Link, pod string, want fleet.Progress) func() bool {
	now := time.Now()
	data, _ := json.Marshal(fleet.Delivery{ID: pod, Ending: &api.Ending{
		Version: api.Version, Node: "a", Namespace: "shop", Pod: pod, UID: pod, Workload: "deployment/web", Start: now, End: now, OverAt: now, Ended: true, Over: true,
		Cause: api.Cause{Code: api.Deleted}, Problems: []string{api.KindKilled}, Findings: []api.Finding{{Kind: api.KindKilled}},
	}})
	return func() bool {
		reply, _ := link.Deliver(t.Context(), fleet.Request{Deliveries: []json.RawMessage{data}}) // it fails while nobody leads
		return reply[pod] == want
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatal("gave up waiting for", what)
		}
	}
}
