package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/test/memcluster"
)

// world is a store on a fake clock. The agent's tests have it together with agents.
type world struct {
	*testing.T
	memcluster.Cluster
	store *Store
	node  corev1.Node
	// refuseBody may be nil. Set it before the first offer.
	refuseBody func(path, body string) *apierrors.StatusError
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t}
		config := w.Config()
		config.Transport = w
		client, _ := fleet.NewClient(config)
		w.store = New(client, func(string) *corev1.Node { return &w.node }, logr.Discard())
		ctx, stop := context.WithCancel(context.Background())
		var running sync.WaitGroup
		running.Go(func() { _ = w.store.Start(ctx) })
		t.Cleanup(func() { stop(); running.Wait() })
		test(w)
	})
}

func killed(pod string) *api.Ending {
	now := time.Now()
	return &api.Ending{
		Version: api.Version, Node: "a", Namespace: "shop", Pod: pod, UID: pod, Workload: "deployment/guess", Start: now, End: now, OverAt: now, Ended: true, Over: true,
		Cause: api.Cause{Code: api.Deleted, Certainty: api.Known, Text: "The pod was deleted"}, Problems: []string{"killed"}, Findings: []api.Finding{{Kind: api.KindKilled}},
	}
}

func (w *world) offer(node string, d fleet.Delivery) (fleet.Progress, error) {
	data, _ := json.Marshal(d)
	reply, err := w.store.Take(w.Context(), node, fleet.Request{Deliveries: []json.RawMessage{data}})
	return reply[d.ID], err
}

func (w *world) kept() []api.PodEnding {
	time.Sleep(5 * time.Second)
	return memcluster.All[api.PodEnding](&w.Cluster, fleet.PodEndings)
}

// put takes lines of a resource, a name, and more of the object's metadata and then its other fields in YAML.
// NOW is the present time, and LATER a minute on.
func (w *world) put(lines ...string) {
	stamp := func(d time.Duration) string { return `"` + time.Now().Add(d).UTC().Format(time.RFC3339) + `"` }
	for _, line := range lines {
		words := strings.SplitN(strings.NewReplacer("NOW", stamp(0), "LATER", stamp(time.Minute), "EARLIER", stamp(-time.Hour)).Replace(line), " ", 3)
		metadata, rest, _ := strings.Cut(words[2], ";")
		var object map[string]any
		if err := yaml.Unmarshal(fmt.Appendf(nil, "{metadata: {namespace: shop, name: %s, generation: 2, %s}, %s}", words[1], metadata, rest), &object); err != nil {
			w.Fatal(line, err)
		}
		w.Put(words[0], object)
	}
}

func ownedBy(version, kind, name string) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, controller: true}]", version, kind, name)
}

func revised(revision int, when string) string {
	return fmt.Sprintf(`annotations: {deployment.kubernetes.io/revision: "%d"}, managedFields: [{time: %s}]`, revision, when)
}

func TestTheWorkloadAndWhyItsPodWasDeleted(t *testing.T) {
	set := func(revision int, when string) string {
		return "replicasets x " + ownedBy("apps/v1", "Deployment", "web") + ", " + revised(revision, when)
	}
	for name, test := range map[string]struct {
		kind, revision string
		objects        []string
		workload, why  string
	}{
		"a rollout":                 {"ReplicaSet", "", []string{set(1, "NOW"), "deployments web " + revised(2, "NOW")}, "deployment/web", api.ForRollout},
		"a delete before a rollout": {"ReplicaSet", "", []string{set(1, "LATER"), "deployments web " + revised(2, "LATER")}, "deployment/web", ""},
		"a scale-down":              {"ReplicaSet", "", []string{set(1, "NOW"), "deployments web " + revised(1, "EARLIER")}, "deployment/web", api.ForScaleDown},
		"a plain delete":            {"ReplicaSet", "", []string{set(1, "EARLIER"), "deployments web " + revised(1, "EARLIER")}, "deployment/web", ""},
		"an owner that is gone":     {"ReplicaSet", "", nil, "deployment/guess", ""},
		"an operator's StatefulSet": {
			"StatefulSet", "old", []string{"statefulsets x " + ownedBy("example.com/v1", "Kafka", "main") + "; spec: {replicas: 9}, status: {updateRevision: new}"}, "kafka/main", api.ForRollout,
		},
		"one that does not roll": {
			"StatefulSet", "old", []string{"statefulsets x uid: u; spec: {replicas: 9, updateStrategy: {type: OnDelete}}, status: {updateRevision: new}"}, "statefulset/x", "",
		},
		"one that shrinks":   {"StatefulSet", "new", []string{"statefulsets x uid: u; spec: {replicas: 3}, status: {updateRevision: new}"}, "statefulset/x", api.ForScaleDown},
		"a DaemonSet":        {"DaemonSet", "1", []string{`daemonsets x annotations: {deprecated.daemonset.template.generation: "2"}`}, "daemonset/x", api.ForRollout},
		"an operator's pod":  {"Cluster", "", nil, "cluster/x", ""},
		"a circle of owners": {"ReplicaSet", "", []string{"replicasets x " + ownedBy("apps/v1", "ReplicaSet", "x")}, "replicaset/x", ""},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.put(test.objects...)
				e := killed("x-3")
				e.Owner = &api.Owner{APIVersion: "apps/v1", Kind: test.kind, Name: "x", Revision: test.revision}
				_, err := w.offer("a", fleet.Delivery{ID: "1", Ending: e})
				if kept := w.kept(); err != nil || kept[0].Ending.Workload != test.workload || kept[0].Ending.Cause.Detail != test.why {
					t.Errorf("%v: %+v", err, kept)
				}
			})
		})
	}
}

func TestWhyAPodWasEvicted(t *testing.T) {
	for want, spec := range map[string]corev1.NodeSpec{
		"": {}, api.ForDrain: {Unschedulable: true}, api.ForAutoscaler: {Unschedulable: true, Taints: []corev1.Taint{{Key: "karpenter.sh/disrupted"}}},
	} {
		if got := whyEvicted(&corev1.Node{Spec: spec}); got.detail != want {
			t.Errorf("%+v gives %+v", spec, got)
		}
	}
}

func TestANodeSpeaksOnlyForItself(t *testing.T) {
	inWorld(t, func(w *world) {
		e := killed("web-0")
		if _, err := w.offer("b", fleet.Delivery{ID: "1", Ending: e}); !errors.Is(err, ErrOtherNode) || len(w.kept()) > 0 {
			t.Fatalf("an ending of another node: %v", err)
		}
		_, _ = w.offer("a", fleet.Delivery{ID: "1", Ending: e})
		e.Node, e.Cause.Code, e.Records = "b", api.Crashed, 99
		_, _ = w.offer("b", fleet.Delivery{ID: "1", Ending: e})
		_, _ = w.offer("b", fleet.Delivery{ID: "2", Notice: &fleet.Notice{Namespace: "shop", Name: "n", At: time.Now()}})
		if kept := w.kept(); len(kept) != 2 || kept[0].Ending.Node != "a" || kept[0].Ending.Cause.Code != api.Deleted || kept[1].Ending.Node != "b" {
			t.Errorf("b has changed what a said: %+v", kept)
		}
		if events := memcluster.All[corev1.Event](&w.Cluster, "events"); events[0].Source.Host != "b" {
			t.Errorf("the Event is from %s", events[0].Source.Host)
		}
	})
}

func TestOneNodeCannotFillTheController(t *testing.T) {
	inWorld(t, func(w *world) {
		large, taken := killed("web-0"), 0
		large.Gaps = []string{strings.Repeat("x", 200<<10)}
		for i := range 20 {
			if progress, _ := w.offer("a", fleet.Delivery{ID: fmt.Sprint(i), Ending: large}); progress == fleet.Taken {
				taken++
			}
		}
		other := killed("web-1")
		other.Node = "b"
		if progress, err := w.offer("b", fleet.Delivery{ID: "1", Ending: other}); taken != 10 || progress != fleet.Taken {
			t.Errorf("it took %d of one node, and of another: %q, %v", taken, progress, err)
		}
		future, outside := killed("web-2"), killed("web-3")
		future.End, outside.Namespace = future.End.AddDate(1, 0, 0), "../x"
		for _, e := range []*api.Ending{future, outside, nil} {
			if progress, err := w.offer("a", fleet.Delivery{ID: "bad", Ending: e}); progress != fleet.Dropped {
				t.Errorf("%+v: %q, %v", e, progress, err)
			}
		}
	})
}

func TestAFullStoreMakesRoom(t *testing.T) {
	inWorld(t, func(w *world) {
		w.store.stocks[fleet.PodEndings].limit = 20
		for i := range 50 {
			e := killed(fmt.Sprint("job-", i))
			e.Workload, e.End = "job/"+e.Pod, e.End.Add(sweepEvery-fleet.Lifetime)
			_, _ = w.offer("a", fleet.Delivery{ID: e.Pod, Ending: e})
			if kept := w.kept(); len(kept) > 20 || !slices.ContainsFunc(kept, func(o api.PodEnding) bool { return o.Ending.Pod == e.Pod }) {
				t.Fatalf("after %s there are %d", e.Pod, len(kept))
			}
		}
		time.Sleep(2 * sweepEvery)
		if summaries := memcluster.All[api.EndingSummary](&w.Cluster, fleet.Summaries); len(w.kept())+len(summaries) > 0 {
			t.Errorf("once they are a week old there are %d PodEndings and %d summaries", len(w.kept()), len(summaries))
		}
	})
}

func TestTheLargestNamespaceMakesRoom(t *testing.T) {
	now := time.Now()
	all := []metav1.ObjectMeta{{Namespace: "quiet", CreationTimestamp: metav1.NewTime(now.Add(-time.Hour))}}
	for i := range 10 {
		all = append(all, metav1.ObjectMeta{Namespace: "busy", Name: fmt.Sprint(i), CreationTimestamp: metav1.NewTime(now.Add(-time.Duration(i) * time.Minute))})
	}
	if out := surplus(all, 9, now); len(out) != 2 || out[0].Name != "9" || out[1].Name != "8" {
		t.Errorf("it deletes %v", out)
	}
}

func TestAStormOfEventsLeavesEachWorkloadItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b budget
		post := func(name string, tries int) (posted int) {
			for w := (workload{Name: name}); posted < tries && b.allows(w); posted++ {
				b.spend(w)
			}
			return posted
		}
		storm, others := post("storm", 9999), 0
		for i := range 1000 {
			others += post(fmt.Sprint(i), 10)
		}
		time.Sleep(eventLasts)
		if storm != fleet.EventsAnHour/2 || storm+others != fleet.EventsAnHour || post("storm", 10) != 10 {
			t.Errorf("the storm got %d, and the others %d", storm, others)
		}
	})
}

func TestANodeCannotTakeAnothersEndingOutOfASummary(t *testing.T) {
	inWorld(t, func(w *world) {
		e := killed("web-0")
		e.Cause.Code = api.EvictedByAPI
		_, _ = w.offer("a", fleet.Delivery{ID: "1", Ending: e})
		e.Node, e.Cause.Code, e.Problems, e.Findings, e.Records = "b", api.Deleted, nil, nil, 99
		_, _ = w.offer("b", fleet.Delivery{ID: "1", Ending: e})
		w.kept()
		if s := memcluster.All[api.EndingSummary](&w.Cluster, fleet.Summaries)[0].Summary; s.Troubled == nil || s.Evicted == nil {
			t.Errorf("of what a said, the summary has %v and %v", s.Troubled, s.Evicted)
		}
	})
}

func TestALargeBatchThatIsTriedAgainCountsOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Refuse(func(r memcluster.Request) *apierrors.StatusError {
			if r.Resource == fleet.PodEndings {
				return apierrors.NewServiceUnavailable("not now")
			}
			return nil
		})
		const count = maxCounted + 10
		for i := range count {
			e := killed(fmt.Sprint("web-", i))
			e.Node = fmt.Sprint(i)
			_, _ = w.offer(e.Node, fleet.Delivery{ID: "1", Ending: e})
		}
		time.Sleep(gatherFor + time.Millisecond)
		w.Refuse(nil)
		w.kept()
		if got := memcluster.All[api.EndingSummary](&w.Cluster, fleet.Summaries)[0].Summary.Hours[0].Counts["cause/deleted"]; got != count {
			t.Errorf("%d endings count as %v", count, got)
		}
	})
}
