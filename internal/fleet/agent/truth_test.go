package agent

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/crishim/crishim/internal/history"
	"github.com/crishim/crishim/test/calllog"
	"github.com/crishim/crishim/test/memcluster"
)

const tornDown = "\n0 teardown - code: teardown-began\n0 teardown - code: teardown-done"

func TestALongHookWithinItsGraceIsNoProblem(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		n.log("web-0", "0 cause - code: pod-delete, asked: 120, count: 1\n0 profile app role: regular, grace: 120, handler: exec\n0 hook-began app")
		wait(70)
		n.log("web-0", "0 hook-ended app code: hook-finished\n0 forwarded app sent: 50, deadline: 50\n0 exited app exitCode: 0"+tornDown)
		wait(30)
		if w.expect(0, 0); len(n.printed()) != 1 {
			w.Errorf("it printed %+v", n.printed())
		}
	})
}

func TestAStepOfTheClockRepeatsNothing(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		n.log("killed", calllog.Killed)
		n.log("crashing", calllog.Crash(0))
		wait(20)
		n.log("", "0 clock-stepped - stepSeconds: 1.2")
		wait(60)
		n.log("crashing", calllog.Crash(1))
		wait(20)
		if w.expect(2, 2); len(n.printed()) != 3 {
			w.Errorf("it printed %d lines", len(n.printed()))
		}
		n.expectMetrics(`crishim_kills_total{`+web+`} 1`, `crishim_restarts_total{cause="crashed",`+web+`} 2`)
	})
}

func TestALogThatHasRotatedSpoilsNoObject(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		n.log("web-0", calllog.Crash(0))
		wait(20)
		rotated := filepath.Join(n.dir, "calls-2000-01-01T00-10-00.000.jsonl")
		w.must(os.Rename(filepath.Join(n.dir, "calls.jsonl"), rotated))
		n.log("web-0", calllog.Clean)
		wait(20)
		n.stop()
		w.must(os.Remove(rotated))
		n.start()
		wait(20)
		if e := w.objects()[0].Ending; e.Restarts != 1 || !e.Over || len(n.printed()) != 2 {
			w.Errorf("after %d lines the object has %+v", len(n.printed()), e)
		}
	})
}

func TestAnEndingThatItsNextSandboxFollowsAtOnceIsTold(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		_, uncaused, _ := strings.Cut(strings.TrimSpace(calllog.Killed), "\n")
		n.log("static", uncaused+"\n0 profile app#next role: regular")
		wait(30)
		w.expect(1, 1)
	})
}

func TestAFinishedPodIsNotStuckOnceItsFinalizerHasGone(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		n.log("job", "-9 profile app role: regular, restartPolicy: Never\n0 exited app exitCode: 0"+tornDown)
		wait(400)
		n.log("job", "0 deleted - asked: 0\n0 finalizers - finalizers: [example.com/hold]")
		wait(40)
		n.log("job", "0 finalizers -")
		wait(10)
		if w.expect(1, 1); w.objects()[0].Ending.Stuck != nil {
			w.Error("it is still stuck")
		}
	})
}

func TestAStoppingAgentTriesAgain(t *testing.T) {
	inWorld(t, func(w world) {
		n, refusals := w.node(), 2
		w.Refuse(func(r memcluster.Request) *apierrors.StatusError {
			if r.Method == http.MethodPost && r.Resource == "podendings" && refusals > 0 {
				refusals--
				return apierrors.NewAlreadyExists(schema.GroupResource{}, "taken")
			}
			return nil
		})
		n.log("web-0", calllog.Killed)
		n.stop()
		w.expect(1, 1)
	})
}

// The kubelet reads a container's exit only after it has stopped the sandbox, and seconds later when it is busy.
func TestAnEndingWaitsForAnExitThatIsReadLate(t *testing.T) {
	const stopped = `
		-4 cause - code: pod-delete, asked: 4, count: 2
		-4 profile app role: regular, restartPolicy: Always, grace: 4, handler: exec
		-4 profile worker role: regular, restartPolicy: Always, grace: 4
		-4 hook-began app
		-4 hook-ended app code: hook-failed, exitCode: 7
		-4 forwarded app sent: 4, deadline: 0
		-4 forwarded worker sent: 4, deadline: 0`
	for name, exits := range map[string]struct{ early, late string }{
		"both":               {"", "-8 exited app exitCode: 137\n-8 exited worker exitCode: 137"},
		"the second of them": {"\n0 exited app exitCode: 137", "-8 exited worker exitCode: 137"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w world) {
				n := w.node()
				n.log("web-0", stopped+exits.early+tornDown)
				wait(8)
				n.log("web-0", exits.late)
				wait(30)
				if w.expect(1, 1); w.events()[0].Reason != "Killed" || len(n.printed()) != 1 {
					w.Errorf("after %d lines the Event is %+v", len(n.printed()), w.events()[0])
				}
				n.expectMetrics(`crishim_kills_total{`+web+`} 2`, `crishim_endings_total{cause="deleted",namespace="shop",outcome="killed",workload="deployment/web"} 1`)
			})
		})
	}
	t.Run("never", func(t *testing.T) {
		inWorld(t, func(w world) {
			w.node().log("web-0", stopped+tornDown)
			wait(12)
			w.expect(1, 1)
		})
	})
}

func TestAStoppingAgentWaitsForAnExit(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		n.log("web-0", `
			-4 cause - code: pod-delete, asked: 4, count: 1
			-4 profile app role: regular, restartPolicy: Always, grace: 4, handler: exec
			-4 hook-began app
			-4 hook-ended app code: hook-failed, exitCode: 7
			-4 forwarded app sent: 4, deadline: 0`+tornDown)
		time.AfterFunc(2*time.Second, func() { n.log("web-0", "-2 exited app exitCode: 137") })
		n.stop()
		pages := scrape(n.agent, zeroScrapes+1)[zeroScrapes]
		wait(5)
		n.start()
		wait(30)
		pages += scrape(n.agent, zeroScrapes+1)[zeroScrapes]
		if w.expect(1, 1); w.events()[0].Reason != "Killed" {
			w.Errorf("the Event is %s: %s", w.events()[0].Reason, w.events()[0].Message)
		}
		if strings.Contains(pages, `outcome="ending"`) || strings.Count(pages, `crishim_kills_total{`+web+`} 1`) != 1 {
			w.Error("an agent counts the pod as still ending, or the two do not count one kill")
		}
	})
}

// The proxy records no delete of a pod that has nothing running: only its finalizers.
func TestAFinishedPodWithNoDeleteOnRecordDoesNotStayStuck(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		n.log("job", "-9 profile app role: regular, restartPolicy: Never\n0 exited app exitCode: 0"+tornDown)
		wait(400)
		n.log("job", "0 finalizers - finalizers: [example.com/hold]")
		wait(40)
		n.log("job", "0 finalizers -")
		wait(3600)
		for _, object := range w.objects() {
			if object.Ending.Stuck != nil {
				w.Errorf("an hour after its finalizer went, the object has the problem %s", object.Problem)
			}
		}
		n.stop()
		var query history.Query
		w.must(query.Parse("shop/job"))
		search, _, err := (&history.Sources{From: []string{"-"}, Stdin: strings.NewReader(n.out.String())}).Search(&query)
		w.must(err)
		if w.expect(1, 1); len(search.Found()[0].Containers) != 1 {
			w.Errorf("explain tells of %+v, and not of the pod's end", search.Found()[0])
		}
	})
}

func TestAnEndingCountsAfterALongTeardown(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		n.log("web-0", strings.Replace(calllog.Killed, "code: teardown-done", "code: teardown-failed, count: 1", 1))
		wait(3700)
		n.log("web-0", "0 teardown - code: teardown-done, count: 300")
		wait(30)
		n.expectMetrics(`crishim_kills_total{`+web+`} 1`, `crishim_endings_total{cause="deleted",namespace="shop",outcome="killed",workload="deployment/web"} 1`)
	})
}

func TestTheLinesOfACrashLoopHaveEachDeath(t *testing.T) {
	inWorld(t, func(w world) {
		n, query := w.node(), history.Query{At: time.Now()}
		for i := range 30 {
			n.log("web-0", calllog.Crash(i))
			wait(300)
		}
		n.stop()
		w.must(query.Parse("shop/web-0"))
		lines := slices.Collect(strings.Lines(n.out.String()))
		for range 2 {
			search, _, err := (&history.Sources{From: []string{"-"}, Stdin: strings.NewReader(strings.Join(lines, ""))}).Search(&query)
			w.must(err)
			if found := search.Found(); len(found) != 1 || found[0].Restarts != 30 || found[0].Distance(query.At) != 0 {
				w.Errorf("of %d endings the first has %d restarts, and its nearest death is %v away", len(found), found[0].Restarts, found[0].Distance(query.At))
			}
			slices.Reverse(lines)
		}
	})
}
