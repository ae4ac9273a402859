package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/history"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/watch"
	"github.com/crishim/crishim/internal/report"
	"github.com/crishim/crishim/test/calllog"
	"github.com/crishim/crishim/test/memcluster"
)

// world has nodes a and b, on each of which a pod of shop/deployment/web was killed and another ended well.
// A third was killed on a node that is gone. The three kills are PodEndings, and the summary has all five.
type world struct {
	*testing.T
	memcluster.Cluster
	dirs    map[string]string
	summary api.EndingSummary
	// silent is a node that never answers, and cut one whose stream breaks.
	silent, cut string
	mu          sync.Mutex
	asked       []string
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, dirs: map[string]string{}}
		for _, name := range []string{"gone", "a", "b"} {
			w.dirs[name] = t.TempDir()
			calllog.Pod{Name: "web-killed-" + name}.Append(t, w.dirs[name], calllog.Killed)
			_ = (&history.Sources{StateDir: w.dirs[name]}).Each(history.Scope{}, func(e api.Ending) {
				e.Node = name
				w.Put("podendings", fleet.Place(e, memcluster.All[api.PodEnding](&w.Cluster, "podendings")))
			})
			if time.Sleep(time.Minute); name != "gone" {
				calllog.Pod{Name: "web-clean-" + name}.Append(t, w.dirs[name], calllog.Clean)
				w.addPod("system", name, journal.StateDir)
			}
		}
		w.addPod("intruder", "a", "/tmp")
		for name, dir := range w.dirs {
			_ = (&history.Sources{StateDir: dir}).Each(history.Scope{}, func(e api.Ending) { e.Node = name; w.sum(e) })
		}
		test(w)
	})
}

func (w *world) sum(e api.Ending) {
	report.Sum(&w.summary.Summary, e, nil)
	fleet.Seal(&w.summary, e.Namespace)
	w.Put(fleet.Summaries, w.summary)
}

func (w *world) addPod(namespace, node, hostPath string) {
	w.Put("pods", corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: node, Labels: map[string]string{"app.kubernetes.io/name": "crishim"}},
		Spec:       corev1.PodSpec{NodeName: node, Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: hostPath}}}}},
		Status:     corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "agent", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}},
	})
}

// onlyIn gives the user the view role in one namespace.
func (w *world) onlyIn(namespace string) {
	w.Refuse(func(r memcluster.Request) *apierrors.StatusError {
		if r.Namespace == namespace {
			return nil
		}
		return apierrors.NewForbidden(schema.GroupResource{Resource: r.Resource}, "", errors.New("no rights"))
	})
}

// exec passes over most flags: the tests on a real cluster have those.
func (w *world) exec(ctx context.Context, n *node, args []string, streams remotecommand.StreamOptions) error {
	w.mu.Lock()
	w.asked = append(w.asked, n.namespace+"/"+n.pod)
	w.mu.Unlock()
	out := json.NewEncoder(streams.Stdout)
	if slices.Contains(args, "--"+cli.EndFlag) && n.name != w.cut {
		defer io.WriteString(streams.Stdout, cli.EndLine) //nolint:errcheck // the command tells
	}
	switch {
	case n.name == w.silent:
		<-ctx.Done()
		return ctx.Err()
	case args[1] == "endings":
		var scope history.Scope
		if since, given := strings.CutPrefix(args[len(args)-1], "--since="); given {
			scope.Since, _ = time.Parse(time.RFC3339Nano, since)
		}
		return (&history.Sources{StateDir: w.dirs[n.name]}).Each(scope, func(e api.Ending) { _ = out.Encode(e) })
	case args[1] == "logs":
		return new(history.Skipped).ReadLog(journal.NewReader(w.dirs[n.name]), func(r journal.Record) error { return out.Encode(r) })
	case n.name == "a":
		return out.Encode(daemon.Status{Version: "1.2.3", Mode: "observe", Watch: "up"})
	}
	_ = out.Encode(daemon.Status{Problems: []string{"the watch is down\x1b[2J"}})
	_, _ = io.WriteString(streams.Stderr, "crishim: unhealthy\n")
	return exec.CodeExitError{Err: errors.New("exit code 3"), Code: 3}
}

// expect runs a command line. Its output must have the words, but for those that begin with "!".
func (w *world) expect(line string, code int, words ...string) string {
	w.Helper()
	var out strings.Builder
	root := (&cluster{config: w.Config(), home: "shop", exec: w.exec}).root()
	root.SetArgs(strings.Fields(line))
	root.SetIn(strings.NewReader(""))
	root.SetOut(&out)
	root.SetErr(&out)
	if got := cli.Run(root); got != code {
		w.Errorf("%s exits with %d:\n%s", line, got, &out)
	}
	for _, word := range words {
		if text, spared := strings.CutPrefix(word, "!"); strings.Contains(strings.Join(strings.Fields(out.String()), " "), text) == spared {
			w.Errorf("%s is wrong on %q:\n%s", line, word, &out)
		}
	}
	return out.String()
}

func TestATeamNeedsOnlyItsNamespace(t *testing.T) {
	inWorld(t, func(w *world) {
		w.onlyIn("shop")
		w.expect("explain web-killed-gone", 0, "app had not exited 4 s after its SIGTERM", "only the cluster's objects were read")
		w.expect("explain deploy/web -n shop", 0, "shop/web-clean-b", "web-killed-b")
		w.expect("explain web-clean-a", cli.ExitNotFound, "Only its objects were read")
		w.expect("report", 0, "deployment/web 5 ", "covers only shop", "!too low")
		w.expect("status", cli.ExitFailed, "you may not see the nodes")
		w.expect("logs", cli.ExitFailed, "you may not ask the nodes", "--agent-namespace")
		w.onlyIn("other")
		w.expect("explain shop/web-killed-gone", cli.ExitFailed, "forbidden", "!SIGTERM")
		w.expect("report -n shop", cli.ExitFailed, "forbidden", "!deployment/web")
		if len(w.asked) > 0 {
			w.Errorf("it asked %v", w.asked)
		}
	})
}

func TestAReportCountsEachEndingOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.expect("report", 0, "on 3 nodes", "deployment/web 5 ", "(3 times)", "!too low")
		if len(w.asked) > 0 {
			w.Errorf("it asked %v", w.asked)
		}
		w.expect("report --fail-on killed", cli.ExitUnhealthy, "killed 3 times, last in shop/web-killed-b")
		w.expect("report --since 30s --fail-on killed", 0, "Summaries count by the hour")
		w.expect("report --node a", 0, "on node a", "deployment/web 2 ")
		if slices.Contains(w.asked, "intruder/a") {
			w.Error("it believed a pod that only has the label")
		}
		w.cut = "a"
		w.expect("report --node a,b", cli.ExitUnhealthy, "node a did not answer: its answer was cut off")
		w.expect("logs", cli.ExitUnhealthy, "node a did not answer: its answer was cut off")
		w.silent, w.cut = "b", ""
		w.expect("report --node a,b", cli.ExitUnhealthy, "deployment/web 3 ", "node b did not answer: it sent nothing for 30s", "asked 1 of 2 nodes", "!nodes crishim: asked")
		w.expect("report --node a,b --html", cli.ExitUnhealthy, `<p class="bad">The counts are too low, since 1 of 2 nodes did not answer: b.`)
	})
}

func TestExplainNeedsNoNodeName(t *testing.T) {
	inWorld(t, func(w *world) {
		if w.expect("explain web-killed-a", 0, "was killed", "!Other endings"); len(w.asked) != 1 {
			w.Errorf("it asked %v, for a pod whose node is known", w.asked)
		}
		w.expect("explain web-clean-b", 0, "Nothing went wrong")
		w.expect("explain web-killed-gone -o json", 0, `"node": "gone"`)
		w.expect("explain web-clean-b -n other", cli.ExitNotFound, "namespace other has no ending")
		w.expect("explain web-clean-b -n other -A", 0)
		w.silent = "a"
		w.expect("explain web-clean-a", cli.ExitNotFound, "1 of 2 nodes did not answer: a")
	})
}

func TestStatusAndLogsCoverEveryNode(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Put(fleet.Fleets, api.Fleet{ObjectMeta: metav1.ObjectMeta{Name: "system.crishim"}, Updated: time.Now(), Without: 1, Nodes: []api.FleetNode{
			{Node: "a", Version: "1.2.3", Mode: "observe", Health: api.Health{Watch: "up"}},
			{Node: "b", Health: api.Health{Problems: []string{"the watch is down\x1b[2J"}}},
			{Node: "new", Install: "waiting", Health: api.Health{Error: "no crishim answers"}},
		}})
		w.expect("status", cli.ExitUnhealthy, "a 1.2.3 observe up 0 ok", `the watch is down\x1b`, "new - - - - install waiting", "1 of 3 nodes are unhealthy", "Nodes without crishim: 1", "!did not answer")
		w.expect("status --node a", 0, "No pod is ending")
		w.expect("status --node typo", cli.ExitUnhealthy, "no such node has crishim")
		if out := w.expect("logs", 0, "NODE TIME"); strings.LastIndex(out, "\na ") > strings.Index(out, "shop/web-clean-b") || !strings.Contains(out, "\na ") {
			w.Errorf("the lines are not in the order of time:\n%s", out)
		}
		w.Put("nodes", corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "left", Labels: map[string]string{watch.VersionLabel: "0.1.0", watch.ModeLabel: "enforce"}}})
		time.Sleep(staleAfter)
		w.expect("status", cli.ExitUnhealthy, "the controller of system.crishim is away")
		w.expect("logs --follow", cli.ExitUnhealthy, "shop/web-clean-a", "shop/web-clean-b", "node left did not answer")
	})
}

func TestAPodEndingOutweighsALogThatHasRotated(t *testing.T) {
	inWorld(t, func(w *world) {
		path := w.dirs["a"] + "/calls.jsonl"
		log, _ := os.ReadFile(path)
		if err := os.WriteFile(path, []byte(strings.SplitAfterN(string(log), "\n", 4)[3]), 0o600); err != nil {
			w.Fatal(err)
		}
		w.expect("explain web-killed-a", 0, "app had not exited 4 s after its SIGTERM", "!Other endings")
		w.expect("report --node a,b", 0, "deployment/web 4 ", "(2 times)")
	})
}

// An Event ends with "See: kubectl crishim explain NAMESPACE/NAME".
func TestANamespaceMayBeCalledLikeAKind(t *testing.T) {
	inWorld(t, func(w *world) {
		dir := w.TempDir()
		calllog.Pod{Namespace: "jobs", Name: "migrate-x2x2x", Workload: "job/migrate"}.Append(w, dir, calllog.Killed)
		_ = (&history.Sources{StateDir: dir}).Each(history.Scope{}, func(e api.Ending) { w.Put("podendings", fleet.Place(e, nil)) })
		w.expect("explain jobs/migrate-x2x2x", 0, "was killed")
		w.expect("explain jobs/migrate-x2x2x -n shop", cli.ExitNotFound)
		w.expect("explain job/typo", cli.ExitNotFound, "namespace shop has no ending")
		w.onlyIn("jobs")
		w.expect("explain jobs/migrate-x2x2x", 0, "was killed")
	})
}

func TestSinceLeavesOutEarlierRestarts(t *testing.T) {
	inWorld(t, func(w *world) {
		for i := range 24 {
			time.Sleep(time.Hour)
			calllog.Pod{Name: "loop", Workload: "pod/loop"}.Append(w, w.dirs["a"], calllog.Crash(i))
		}
		_ = (&history.Sources{StateDir: w.dirs["a"]}).Each(history.Scope{}, func(e api.Ending) {
			if e.Node = "a"; e.Pod == "loop" {
				w.Put("podendings", fleet.Place(e, nil))
			}
		})
		w.expect("report --node a --since 90m -o json", 0, `"restarts": 2,`)
	})
}

func TestPodEndingsFromBeforeSummariesCountOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		for i, object := range memcluster.All[api.PodEnding](&w.Cluster, fleet.PodEndings) {
			if delete(object.Labels, fleet.SummedLabel); i == 0 {
				object.Ending.Node = "gone-before-the-upgrade"
			}
			w.Put(fleet.PodEndings, object)
		}
		w.expect("report", 0, "on 4 nodes", "deployment/web 6 ", "(4 times)")
	})
}

func TestExplainHasWhatOnlyTheClusterKnows(t *testing.T) {
	inWorld(t, func(w *world) {
		object := memcluster.All[api.PodEnding](&w.Cluster, fleet.PodEndings)[1]
		object.Ending.Workload, object.Ending.Through, object.Ending.Cause.Text = "kafka/main", []string{"statefulset/broker"}, "The pod was deleted in a rollout"
		object.Logs = json.RawMessage(`[{"container": "app", "lines": ["last words\u001b[2J"]}]`)
		w.Put(fleet.PodEndings, object)
		w.expect("explain web-killed-a --logs", 0, "deleted in a rollout", "kafka/main", `last words\x1b`)
		w.expect("explain web-killed-a", 0, "!last words")
		w.expect("explain web-killed-b --logs", 0, "has published no logs")
		w.expect("explain shop/kafka/main", 0, "web-killed-a")
		w.expect("explain sts/broker", 0, "web-killed-a")
	})
}

func TestOneNodesAccountDoesNotHideAnothers(t *testing.T) {
	inWorld(t, func(w *world) {
		object := memcluster.All[api.PodEnding](&w.Cluster, fleet.PodEndings)[0]
		object.Name, object.Logs = "forged", json.RawMessage(`[{"container": "app", "lines": ["made up"]}]`)
		object.Ending.Node, object.Ending.Records, object.Ending.End = "b", 99, object.Ending.End.Add(-time.Second)
		w.Put(fleet.PodEndings, object)
		w.onlyIn("shop")
		w.expect("explain web-killed-gone -o json", 0, `"node": "gone"`)
		w.expect("explain web-killed-gone --logs", 0, "!made up")
	})
}

func TestResumeTakesNoFlagThatSeemsToNarrowIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Put("configmaps", corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: "c", Labels: map[string]string{"crishim.io/config": "true"}}})
		w.expect("resume --node a", cli.ExitUsage, "--agent-namespace", "!follow its values")
		w.expect("resume -n shop", cli.ExitUsage, "--agent-namespace", "!follow its values")
		w.expect("pause -n shop", 0, "all nodes and namespaces", "only observe")
	})
}

func TestRehearseEvictsNothingUnasked(t *testing.T) {
	inWorld(t, func(w *world) {
		for name, owner := range map[string]string{"static": "Node", "web": "ReplicaSet"} {
			w.Put("pods", corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, OwnerReferences: []metav1.OwnerReference{{Kind: owner, Controller: new(true)}}},
				Spec:       corev1.PodSpec{NodeName: "a"},
				Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
			})
		}
		w.onlyIn("shop")
		w.expect("rehearse pod/web", cli.ExitFailed, "Evict shop/web on the node a?", "nothing was evicted")
		w.expect("rehearse pod/static", cli.ExitNotFound, "that a controller would replace")
	})
}
