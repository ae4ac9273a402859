//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/crishim/crishim/test/node"
)

const (
	// killedCall is how long each call takes that SIGKILL comes 2 s into.
	killedCall  = 6 * second
	killedGrace = 30
	// killedSlack is what the time of a pod may differ by from run to run: the kubelet
	// looks at its containers once a second, and tries a failed step again after 10 to 15 s.
	killedSlack = 6 * second
)

// slowRunc takes the place of runc, and holds up the first start of a container with SLOW_START in its command.
const slowRunc = `#!/bin/sh
for id; do :; done
case " $* " in *" create "*)
	if grep -qs SLOW_START "/run/containerd/io.containerd.runtime.v2.task/k8s.io/$id/config.json" && mkdir /run/slow-start 2>/dev/null; then sleep 6; fi
esac
exec /run/real-runc "$@"
`

// harm is what a SIGKILL did to one pod.
type harm struct {
	// lost names what the pod lost for good: a hook or a drain that never finished.
	lost     string
	restarts int32
	// took is the time from the SIGKILL until the pod was Ready with its hook done, or gone.
	took time.Duration
}

func (h harm) String() string {
	return fmt.Sprintf("%v, %d restarts, lost %q", h.took.Round(100*time.Millisecond), h.restarts, h.lost)
}

var killedCases = []string{"start", "post-start", "pre-stop", "drain", "drain-native"}

// TestSigkill holds a SIGKILL of crishim to no more harm than one of containerd does without crishim.
func TestSigkill(t *testing.T) {
	t.Parallel()
	var ofContainerd, ofCrishim map[string]harm
	var both sync.WaitGroup
	both.Go(func() {
		t.Run("Containerd", func(t *testing.T) {
			n := startNode(t, node.Options{Name: "sigkill-stock", Versions: newest()})
			ofContainerd = harmOfSigkill(t, n, n.Runtime)
		})
	})
	t.Run("Crishim", func(t *testing.T) {
		n := startNode(t, node.Options{Name: "sigkill", Versions: newest(), Crishim: true, Watch: true})
		ofCrishim = harmOfSigkill(t, n, n.Proxy)
	})
	if both.Wait(); ofContainerd == nil || ofCrishim == nil {
		t.Fatal("one of the two did not run")
	}
	for _, name := range killedCases {
		theirs, ours := ofContainerd[name], ofCrishim[name]
		t.Logf("%-12s containerd: %v; crishim: %v", name, theirs, ours)
		if (ours.lost != "" && theirs.lost == "") || ours.restarts > theirs.restarts || ours.took > theirs.took+killedSlack {
			t.Errorf("%s: a SIGKILL of crishim is worse than one of containerd", name)
		}
	}
}

// harmOfSigkill has a pod in each of killedCases when it kills victim, which is back at once.
func harmOfSigkill(t *testing.T, n *node.Node, victim *node.Service) map[string]harm {
	must(t, os.WriteFile(n.File("slow-runc"), []byte(slowRunc), 0o700))
	_, err := n.Run("sh", "-ec", `cp "$(command -v runc)" /run/real-runc; mount --bind "$0" "$(command -v runc)"`, n.File("slow-runc"))
	must(t, err)
	runs := map[string]*run{}
	for name, of := range map[string]containers{
		"pre-stop":     {{Name: "app", Drain: second, PreStop: node.ExecHook(killedCall)}},
		"drain":        {{Name: "app", Drain: killedCall}},
		"drain-native": withNativeSidecar(killedCall),
	} {
		runs[name] = newRun(t, n, create(t, n, node.PodSpec{Name: name, Grace: killedGrace, Containers: of}), false)
	}
	for _, r := range runs {
		must(t, r.pod.AwaitStart())
	}
	for name, app := range map[string]node.Container{
		"start":      {Name: "app", Script: ": SLOW_START"},
		"post-start": {Name: "app", PostStart: node.StartHook(killedCall)},
	} {
		runs[name] = newRun(t, n, create(t, n, node.PodSpec{Name: name, Grace: killedGrace, Containers: containers{app}}), false)
		runs[name].pod.Mark()
	}
	runs["post-start"].at("app", node.PostStartHook)
	must(t, node.Await(30*second, "the slow start", func() error { _, err := os.Stat(n.Inside("/run/slow-start")); return err }))
	must(t, errors.Join(runs["pre-stop"].pod.Delete(), runs["drain"].pod.Delete(), runs["drain-native"].pod.Delete()))
	time.Sleep(2 * second)
	for name, event := range map[string]string{"pre-stop": node.Hook, "drain": node.Term, "drain-native": node.Term} {
		runs[name].expect(runs[name].count("app", event) == 1, "%s is under way at the SIGKILL", name)
	}
	runs["start"].expect(runs["start"].count("app", node.Started)+runs["post-start"].count("app", node.PostStartHook+"-end") == 0, "both starts are under way at the SIGKILL")
	killed := time.Now()
	must(t, victim.Restart(syscall.SIGKILL, 100*time.Millisecond))

	harms := make([]harm, len(killedCases))
	var all sync.WaitGroup
	for i, name := range killedCases {
		all.Go(func() {
			if r := runs[name]; name == "start" || name == "post-start" {
				harms[i] = r.harmToStart()
			} else {
				harms[i] = r.harmToEnd()
			}
			harms[i].took = time.Since(killed)
		})
	}
	all.Wait()
	byName := map[string]harm{}
	for i, name := range killedCases {
		byName[name] = harms[i]
	}
	return byName
}

func (r *run) harmToStart() (h harm) {
	err := node.Await(2*time.Minute, "the pod to be Ready", func() error {
		time.Sleep(200 * time.Millisecond)
		pod, err := r.pod.Get()
		if err != nil {
			return err
		}
		statuses := pod.Status.ContainerStatuses
		if len(statuses) == 0 || !statuses[0].Ready || r.count("app", node.Started) <= r.count("app", node.Died) {
			return errors.New("it is not")
		}
		h.restarts = statuses[0].RestartCount
		return nil
	})
	if err != nil {
		r.Error(err)
	}
	if r.pod.Spec.Containers[0].PostStart != nil {
		if _, err := r.pod.Await("app", node.PostStartHook+"-end", killedCall); err != nil {
			h.lost = "the hook"
		}
	}
	return h
}

func (r *run) harmToEnd() (h harm) {
	if err := r.pod.AwaitGone(2 * time.Minute); err != nil {
		r.Error(err)
	}
	switch {
	case r.count("app", node.Drained) == 0:
		h.lost = "the drain"
	case hookCutShort(r.pod, "app"):
		h.lost = "the hook"
	}
	return h
}

// hookCutShort reports whether a container got SIGTERM although no run of its preStop hook had finished.
func hookCutShort(pod *node.Pod, container string) bool {
	terms := pod.Times(container, node.Term)
	return len(pod.Times(container, node.Hook)) > 0 && len(terms) > 0 &&
		!slices.ContainsFunc(pod.Times(container, node.HookEnd), func(end time.Time) bool { return !end.After(terms[0]) })
}
