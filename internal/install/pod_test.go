package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/crishim/crishim/test/memapi"
)

const (
	workTakes = 30 * time.Second
	realError = "rolled back: the kubelet did not come back"
	day       = 24 * time.Hour
)

var startupTaint = corev1.Taint{Key: "crishim.io/not-installed", Effect: corev1.TaintEffectNoSchedule}

// rollout is the pods of a release that was made an hour ago, with 2 turns and room for 3 failures.
type rollout struct {
	*testing.T
	api *memapi.Store

	// The store's lock guards these too.
	tries         map[string]int
	done          map[string]bool
	working, most int
}

func inRollout(t *testing.T, test func(*rollout)) {
	synctest.Test(t, func(t *testing.T) {
		api := &memapi.Store{ConfigMaps: map[string]corev1.ConfigMap{}}
		api.DaemonSet.CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Hour))
		test(&rollout{T: t, api: api, tries: map[string]int{}, done: map[string]bool{}})
	})
}

func (r *rollout) locked(f func()) {
	r.api.Lock()
	defer r.api.Unlock()
	f()
}

// pod is on an old and busy node, where the work ends with result.
func (r *rollout) pod(name string, result error) Pod {
	return Pod{
		Turns:    Turns{Client: r.api, Name: "r", AtOnce: 2, MaxFailures: 3, Namespace: "n", Pod: name, UID: name, Node: name},
		Installs: true, AttemptFile: filepath.Join(r.TempDir(), "output"), Output: io.Discard,
		Survey: func(context.Context) (Survey, error) { return Survey{Joined: time.Now().Add(-day), Busy: true}, nil },
		Work: func(ctx context.Context, output io.Writer) error {
			r.locked(func() { r.tries[name]++; r.working++; r.most = max(r.most, r.working) })
			defer r.locked(func() { r.working-- })
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(workTakes):
			}
			if result != nil {
				fmt.Fprintln(output, realError)
			}
			return result
		},
	}
}

// start runs a pod as the kubelet does: again and again, until it succeeds.
func (r *rollout) start(pod Pod) {
	var running sync.WaitGroup
	r.Cleanup(running.Wait)
	running.Go(func() {
		for pod.Run(r.Context()) != nil {
			select {
			case <-r.Context().Done():
				return
			case <-time.After(time.Minute):
			}
		}
		r.locked(func() { r.done[pod.Pod] = true })
	})
}

func (r *rollout) startMany(prefix string, count int, result error) {
	for i := range count {
		r.start(r.pod(fmt.Sprint(prefix, i), result))
	}
	synctest.Wait()
}

// expect checks, after a while, how many nodes were tried and are done, and which ConfigMaps there are.
func (r *rollout) expect(after time.Duration, tried, done int, held string) {
	r.Helper()
	time.Sleep(after)
	r.locked(func() {
		if got := strings.Join(slices.Sorted(maps.Keys(r.api.ConfigMaps)), " "); len(r.tries) != tried || len(r.done) != done || got != held {
			r.Errorf("tried %v, done %v, held %q; want %d, %d and %q", r.tries, r.done, got, tried, done, held)
		}
	})
}

// stop leaves both turns, and all places for failures, with pods whose nodes have just gone down.
func (r *rollout) stop() {
	for _, name := range strings.Fields(allHeld) {
		r.api.ConfigMaps[name] = corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Now()}, Data: map[string]string{"uid": name, "pod": name},
		}
	}
}

const allHeld = "r-failed-0 r-failed-1 r-failed-2 r-turn-0 r-turn-1"

var errWork = errors.New("exit status 1")

func TestNodesChangeAFewAtATime(t *testing.T) {
	inRollout(t, func(r *rollout) {
		r.startMany("good", 9, nil)
		if r.expect(time.Hour, 9, 9, ""); r.most != 2 {
			r.Errorf("%d nodes changed at once", r.most)
		}
	})
}

func TestTwoFailedNodesBlockNoOthers(t *testing.T) {
	inRollout(t, func(r *rollout) {
		r.startMany("bad", 2, errWork)
		r.startMany("good", 4, nil)
		r.expect(5*time.Minute, 6, 4, "r-failed-0 r-failed-1")
	})
}

func TestABadReleaseStopsAndGoesOnOnceAFailedPodIsDeleted(t *testing.T) {
	inRollout(t, func(r *rollout) {
		r.startMany("bad", 8, errWork)
		r.expect(20*time.Minute, 5, 0, allHeld)
		r.locked(func() {
			if failure := r.api.ConfigMaps["r-failed-1"]; len(failure.OwnerReferences) != 1 || failure.OwnerReferences[0].Name != failure.Data["pod"] {
				r.Errorf("this would not go with its pod: %+v", failure)
			}
			delete(r.api.ConfigMaps, "r-failed-1")
		})
		r.expect(20*time.Minute, 6, 0, allHeld)
		for node, tries := range r.tries {
			if tries != 1 {
				r.Errorf("the kubelet of %s was restarted for %d tries", node, tries)
			}
		}
	})
}

func TestARefusalTakesNoPlaceAndIsTriedAgain(t *testing.T) {
	inRollout(t, func(r *rollout) {
		var output strings.Builder
		for i := range 8 {
			pod := r.pod(fmt.Sprint("refusing", i%4), ErrUnchanged)
			pod.Output = &output
			if err := pod.Run(r.Context()); !errors.Is(err, errRefused) {
				r.Error(err)
			}
		}
		drained := r.pod("refusing0", ErrUnchanged)
		_ = drained.Run(r.Context())
		drained.Work = r.pod("refusing0", nil).Work
		r.start(drained)
		if r.expect(time.Minute, 4, 1, ""); strings.Count(output.String(), realError) != 8 {
			r.Error(&output)
		}
	})
}

func TestTheTurnOfANodeThatIsDownCountsAsAFailure(t *testing.T) {
	inRollout(t, func(r *rollout) {
		r.stop()
		maps.DeleteFunc(r.api.ConfigMaps, func(name string, _ corev1.ConfigMap) bool { return strings.Contains(name, "failed") })
		r.startMany("good", 6, nil)
		r.expect(turnLimit-time.Second, 0, 0, "r-turn-0 r-turn-1")
		r.expect(5*time.Minute, 6, 6, "r-failed-0 r-failed-1")
	})
}

func TestASlowNodeGivesBackItsPlaceAndNobodysTurn(t *testing.T) {
	inRollout(t, func(r *rollout) {
		for name, takes := range map[string]time.Duration{"slow": 15 * time.Minute, "next": 9 * time.Minute} {
			pod := r.pod(name, nil)
			pod.AtOnce, pod.Work = 1, func(context.Context, io.Writer) error { time.Sleep(takes); return nil }
			time.AfterFunc(map[string]time.Duration{"next": time.Second}[name], func() { r.start(pod) })
		}
		r.expect(14*time.Minute, 0, 0, "r-failed-0 r-turn-0")
		r.expect(2*time.Minute, 0, 1, "r-turn-0")
		r.expect(5*time.Minute, 0, 2, "")
	})
}

func TestAWaitingPodNamesThoseThatStoppedTheRollout(t *testing.T) {
	inRollout(t, func(r *rollout) {
		r.stop()
		var output strings.Builder
		pod := r.pod("good", nil)
		pod.Output = &output
		ctx, cancel := context.WithTimeout(r.Context(), time.Hour)
		defer cancel()
		if _ = pod.Run(ctx); output.String() != "waiting for a turn\nthe rollout has stopped, since too many nodes failed; see the pods r-turn-0, r-turn-1\n" {
			r.Error(&output)
		}
	})
}

func TestAFailedOrKilledInstallerKeepsShowingItsOutput(t *testing.T) {
	for _, killed := range []bool{false, true} {
		inRollout(t, func(r *rollout) {
			pod := r.pod("bad", errWork)
			if work := pod.Work; killed {
				pod.Work = func(ctx context.Context, output io.Writer) error { panic(work(ctx, output)) }
			}
			func() {
				defer func() { _ = recover() }()
				_ = pod.Run(r.Context())
			}()
			for range 3 {
				var output strings.Builder
				pod.Output = &output
				if err := pod.Run(r.Context()); !errors.Is(err, errFailed) || strings.Count(output.String(), realError) != 1 || r.tries["bad"] != 1 {
					r.Errorf("%v after %d tries and %q", err, r.tries["bad"], &output)
				}
			}
			r.expect(0, 1, 0, "r-failed-0")
		})
	}
}

func TestAnInterruptedInstallIsNoFailure(t *testing.T) {
	inRollout(t, func(r *rollout) {
		pod := r.pod("good", nil)
		ctx, cancel := context.WithTimeout(r.Context(), workTakes/2)
		defer cancel()
		if pod.Run(ctx) == nil {
			r.Error("it passed for done")
		}
		r.expect(0, 1, 0, "")
		r.start(pod)
		r.expect(time.Minute, 1, 1, "")
	})
}

func TestUnderTheFirstChartAFailedPodKeepsItsTurn(t *testing.T) {
	inRollout(t, func(r *rollout) {
		pod := r.pod("bad", errWork)
		pod.AttemptFile, pod.MaxFailures = "", 0
		r.start(pod)
		if r.expect(time.Hour, 1, 0, "r-turn-0"); r.tries["bad"] != 1 {
			r.Errorf("%d tries", r.tries["bad"])
		}
	})
}

func TestOnlyANewNodeGoesPastAStoppedRollout(t *testing.T) {
	tainted := []corev1.Taint{startupTaint}
	for name, test := range map[string]struct {
		age, releaseAge time.Duration
		node            Survey
		err             error
		uninstalls, new bool
	}{
		"it has just joined":           {age: time.Minute, releaseAge: day, node: Survey{Busy: true}, new: true},
		"it has waited with the taint": {age: day, releaseAge: time.Minute, node: Survey{Taints: tainted}, new: true},
		"it joined an hour ago":        {age: time.Hour, releaseAge: day},
		"it is young, like the fleet":  {age: 2 * time.Minute, releaseAge: time.Minute},
		"it was tainted while in use":  {age: day, releaseAge: time.Minute, node: Survey{Taints: tainted, Busy: true}},
		"it cannot be asked":           {age: time.Minute, releaseAge: day, node: Survey{Taints: tainted}, err: errDown},
		"crishim is being removed":     {age: time.Minute, releaseAge: day, uninstalls: true},
	} {
		t.Run(name, func(t *testing.T) {
			inRollout(t, func(r *rollout) {
				r.stop()
				r.api.Node.Name, r.api.DaemonSet.CreationTimestamp = "node", metav1.NewTime(time.Now().Add(-test.releaseAge))
				test.node.Joined = time.Now().Add(-test.age)
				pod := r.pod("node", nil)
				pod.Installs, pod.StartupTaint = !test.uninstalls, startupTaint.Key
				pod.Survey = func(context.Context) (Survey, error) { return test.node, test.err }
				r.start(pod)
				count := map[bool]int{true: 1}[test.new]
				r.expect(workTakes+time.Second, count, count, allHeld)
			})
		})
	}
}

func TestANewNodeThatCouldNotBeAskedAtFirstLeavesTheQueue(t *testing.T) {
	inRollout(t, func(r *rollout) {
		r.stop()
		var output strings.Builder
		pod, joined := r.pod("node", nil), time.Now()
		pod.Output, pod.Survey = &output, func(context.Context) (Survey, error) {
			if time.Since(joined) < time.Minute {
				return Survey{}, errDown
			}
			return Survey{Joined: joined}, nil
		}
		r.start(pod)
		if r.expect(2*time.Minute, 1, 1, allHeld); strings.Count(output.String(), "cannot tell") != 1 {
			r.Error(&output)
		}
	})
}

func TestOnlyTheStartupTaintGoesAndOnlyAfterSuccess(t *testing.T) {
	notReady := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
	for result, want := range map[error][]corev1.Taint{nil: {notReady}, errWork: {startupTaint}, ErrUnchanged: {startupTaint}} {
		inRollout(t, func(r *rollout) {
			node := &r.api.Node
			node.Name, node.ResourceVersion, node.Spec.Taints = "node", "1", []corev1.Taint{startupTaint}
			r.api.Before = func(request *http.Request) int { // a controller gets in between the read and the write
				if request.Method == http.MethodPatch && node.ResourceVersion == "1" {
					node.ResourceVersion, node.Spec.Taints = "2", append(node.Spec.Taints, notReady)
				}
				return 0
			}
			pod := r.pod("node", result)
			pod.StartupTaint = startupTaint.Key
			if err := pod.Run(r.Context()); (err == nil) != (result == nil) || !slices.Equal(node.Spec.Taints, want) {
				r.Errorf("after %v: %v, and the taints %v", result, err, node.Spec.Taints)
			}
		})
	}
}

func TestATaintThatCannotBeRemovedIsNamedAndBlocksNobody(t *testing.T) {
	inRollout(t, func(r *rollout) {
		r.api.Node.Name, r.api.Node.Spec.Taints = "node", []corev1.Taint{startupTaint}
		r.api.Before = func(request *http.Request) int {
			return map[string]int{http.MethodPatch: http.StatusForbidden}[request.Method]
		}
		pod := r.pod("node", nil)
		pod.StartupTaint = startupTaint.Key
		if err := pod.Run(r.Context()); err == nil || !strings.Contains(err.Error(), "remove the taint "+startupTaint.Key) {
			r.Error(err)
		}
		r.locked(func() { r.api.Before = nil })
		r.start(pod)
		r.expect(time.Minute, 1, 1, "")
	})
}
