package agent

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/test/calllog"
	"github.com/crishim/crishim/test/memcluster"
)

func TestAFleetKeepsToItsRate(t *testing.T) {
	const nodes, pods = 60, 12
	inWorld(t, nodes, func(w world) {
		for i := range nodes {
			n := w.node(fmt.Sprint("node-", i))
			for j := range pods {
				n.log(fmt.Sprint("web-", i, "-", j), calllog.Killed)
			}
		}
		wait(45)
		if w.expect(fleet.PerWorkload, nodes*pods); busiestSecond(w.Writes(), "") >= 50 {
			w.Errorf("there are %d writes in one second", busiestSecond(w.Writes(), ""))
		}
	})
}

// busiestSecond is the most requests for a resource, or for any, that came in one second.
func busiestSecond(requests []memcluster.Request, resource string) (most int) {
	bySecond := map[int64]int{}
	for _, r := range requests {
		if resource == "" || r.Resource == resource {
			bySecond[r.At.Unix()]++
			most = max(most, bySecond[r.At.Unix()])
		}
	}
	return most
}

func TestAStallOfTheAPIServerIsFollowedByNoBurst(t *testing.T) {
	const nodes = 120
	inWorld(t, nodes, func(w world) {
		for i := range nodes {
			n := w.node(fmt.Sprint("node-", i))
			for j := range 3 {
				calllog.Pod{Name: fmt.Sprint("p", i, "-", j), Workload: fmt.Sprint("job/", i, "-", j)}.Append(w, n.dir, calllog.Killed)
			}
		}
		wait(10)
		w.Stall(5 * time.Second)
		wait(60)
		if w.expect(3*nodes, 3*nodes); busiestSecond(w.Writes(), "") >= 50 {
			w.Errorf("there are %d writes in one second", busiestSecond(w.Writes(), ""))
		}
	})
}

func TestASlowAPIServerStillGetsEveryEnding(t *testing.T) {
	inWorld(t, 1000, func(w world) {
		n := w.node("a")
		for i := range 3 {
			calllog.Pod{Name: fmt.Sprint("p", i), Workload: fmt.Sprint("job/", i)}.Append(w, n.dir, calllog.Killed)
		}
		for range 600 {
			w.Stall(2 * time.Second) // so every read takes at least a second
			wait(1)
		}
		w.expect(3, 3)
	})
}

func TestAFleetThatWakesTogetherDoesNotCountItselfTogether(t *testing.T) {
	const nodes = 120
	inWorld(t, 1000, func(w world) {
		var all []*testNode
		for i := range nodes {
			all = append(all, w.node(fmt.Sprint("node-", i)))
		}
		time.Sleep(recountAfter + time.Minute)
		atStart := len(w.Reads())
		for i, n := range all {
			n.log(fmt.Sprint("web-", i), calllog.Killed)
		}
		if wait(30); busiestSecond(w.Reads()[atStart:], "daemonsets") > nodes/3 {
			w.Errorf("%d of %d agents read the DaemonSet in one second", busiestSecond(w.Reads()[atStart:], "daemonsets"), nodes)
		}
	})
}

func TestADrainedNodeOfALargeFleetIsQuick(t *testing.T) {
	inWorld(t, 1000, func(w world) {
		n := w.node("a")
		wait(60)
		for i := range 40 {
			calllog.Pod{Name: fmt.Sprint("p", i), Workload: fmt.Sprint("job/", i)}.Append(w, n.dir, calllog.Killed)
		}
		wait(23)
		w.expect(40, 40)
	})
}

func stale(namespace, name string, age time.Duration) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Annotations: map[string]string{"crishim.io/end": time.Now().Add(-age).Format(time.RFC3339)}}
}

func TestAnyAgentExpiresTheObjectsOfANodeThatIsGone(t *testing.T) {
	inWorld(t, 3, func(w world) {
		w.Put("podendings", api.PodEnding{ObjectMeta: stale("shop", "expired", fleet.Lifetime)})
		w.Put("podendings", api.PodEnding{ObjectMeta: stale("shop", "nearly", fleet.Lifetime-time.Minute)})
		w.Put("podendings", api.PodEnding{ObjectMeta: stale("shop", "young", fleet.Lifetime-time.Hour)})
		w.node("a")
		wait(5)
		w.expect(2, 0)
		wait(610)
		w.expect(1, 0)
	})
}

func TestAFullStoreWaitsForASweep(t *testing.T) {
	inWorld(t, 3, func(w world) {
		n := w.node("a")
		wait(70)
		for i := range fleet.InAll {
			w.Put("podendings", metav1.PartialObjectMetadata{ObjectMeta: stale("batch", fmt.Sprint(i), time.Hour)})
		}
		n.log("web-0", calllog.Killed)
		wait(10)
		writes := w.Writes()
		created := slices.IndexFunc(writes, func(r memcluster.Request) bool { return r.Method == http.MethodPost && r.Resource == "podendings" })
		if deleted := slices.IndexFunc(writes, func(r memcluster.Request) bool { return r.Method == http.MethodDelete }); deleted < 0 || created < deleted {
			w.Errorf("the first delete is write %d, and the create %d", deleted, created)
		}
	})
}

func TestASweepInALargeFleetKeepsTheLease(t *testing.T) {
	inWorld(t, 1000, func(w world) {
		for i := range 400 {
			w.Put("podendings", metav1.PartialObjectMetadata{ObjectMeta: stale("batch", fmt.Sprint(i), fleet.Lifetime)})
		}
		w.node("a")
		wait(95) // its turn, and 40 s at the Lease's rate
		w.expect(0, 0)
	})
}

func TestTheLargestNamespaceMakesRoom(t *testing.T) {
	all := []metav1.ObjectMeta{stale("small", "oldest", 6*24*time.Hour)}
	for i := range fleet.InAll {
		all = append(all, stale("large", fmt.Sprint(i), time.Duration(i)*time.Minute))
	}
	out := surplus(all, time.Now())
	if len(out) != fleet.InAll+1-sweepDownTo || out[0].Name != fmt.Sprint(fleet.InAll-1) || slices.ContainsFunc(out, func(o metav1.ObjectMeta) bool { return o.Namespace == "small" }) {
		t.Errorf("%d go, first %s, or the small namespace's does", len(out), out[0].Name)
	}
}

func TestAStoppingAgentLeavesItsSweepToAnother(t *testing.T) {
	inWorld(t, 1000, func(w world) {
		for i := range 2000 {
			w.Put("podendings", metav1.PartialObjectMetadata{ObjectMeta: stale("batch", fmt.Sprint(i), fleet.Lifetime)})
		}
		n := w.node("a")
		wait(60)
		before := len(w.objects())
		if n.stop(); before == 2000 || len(w.objects()) < before-1 {
			w.Errorf("of 2000 objects %d were left at SIGTERM, and %d at the exit", before, len(w.objects()))
		}
	})
}
