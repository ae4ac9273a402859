package agent

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/keptlogs"
	"github.com/crishim/crishim/test/calllog"
	"github.com/crishim/crishim/test/memcluster"
)

const web = `namespace="shop",workload="deployment/web"`

func TestEachEndingIsToldOnce(t *testing.T) {
	held := strings.NewReplacer("sent: 3, heldSeconds: 1", "sent: 1, heldSeconds: 3", "-3 held", "-1 held", "-2.9 exited proxy exitCode: 0", "0 exited proxy exitCode: 137")
	for name, test := range map[string]struct{ script, problem, reason, says, metric string }{
		"clean":   {calllog.Clean, "", "", "", `crishim_grace_used_ratio_bucket{` + web + `,le="0.25"} 1`},
		"ordered": {calllog.Ordered, "none", "", "", `crishim_endings_total{cause="deleted",namespace="shop",outcome="clean",workload="deployment/web"} 1`},
		"killed":  {calllog.Killed, "killed", "Killed", "The pod was deleted. app had not exited 4 s after", `crishim_kills_total{` + web + `} 1`},
		"unheard": {calllog.Killed + "\n0 unheard app program: sh", "unheard", "Unheard", "PID 1, sh, could not hear", `crishim_harms_total{` + web + `} 0`},
		"late":    {calllog.Clean + "\n0 traffic - count: 12", "late-requests", "LateRequests", "12 requests arrived", `crishim_late_requests_total{` + web + `} 12`},
		"harmed":  {held.Replace(calllog.Ordered), "killed-after-hold", "KilledAfterHold", "crishim had held", `crishim_harms_total{` + web + `} 1`},
		"child":   {"0 profile app role: regular\n0 child-killed app count: 1", "child-out-of-memory", "ChildOutOfMemory", "memory", `crishim_agent_backlog 0`},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w world) {
				n := w.node()
				n.log("web-0", test.script)
				wait(15)
				w.expect(min(len(test.problem), 1), min(len(test.reason), 1))
				n.expectMetrics(test.metric)
				wait(400)
				n.log("later", "0 forwarded -") // which has the first pod handed over for good
				n.stop()
				n.start()
				wait(10)
				w.expect(min(len(test.problem), 1), min(len(test.reason), 1))
				if printed := n.printed(); len(printed) != 1 || printed[0].Node != "a" {
					w.Errorf("it printed %+v", printed)
				}
				for _, object := range w.objects() {
					if object.Problem != test.problem || object.Namespace != "shop" || object.Ending.Pod != "web-0" {
						w.Errorf("the object is %+v", object)
					}
				}
				for _, event := range w.events() {
					if event.Reason != test.reason || !strings.Contains(event.Message, test.says) || event.InvolvedObject.UID != "uid-web-0" {
						w.Errorf("the Event is %+v", event)
					}
				}
				if page := scrape(n.agent, 1)[0]; strings.Contains(page, "crishim_endings_total") {
					w.Errorf("the next agent counts it again:\n%s", page)
				}
			})
		})
	}
}

func TestACrashLoopIsOneObjectAndOneEvent(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		for i := range 4 {
			n.log("web-0", calllog.Crash(i))
			wait(20)
		}
		w.expect(1, 1)
		n.log("web-0", calllog.Clean)
		wait(10)
		w.expect(1, 1)
		if e := w.objects()[0].Ending; !e.Over || e.Restarts != 4 {
			w.Errorf("the object has %+v", e)
		}
		n.expectMetrics(`crishim_restarts_total{cause="crashed",` + web + `} 4`)
		if got := w.reported(); got.Restarts != 4 || got.Shutdowns != 1 || !maps.Equal(got.Causes, map[api.CauseCode]int{api.Deleted: 1}) || got.Findings[0].Count != 4 {
			w.Errorf("the summary has %+v", got)
		}
	})
}

func TestALateCauseCorrectsTheObject(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		_, uncaused, _ := strings.Cut(strings.TrimSpace(calllog.Killed), "\n")
		n.log("web-0", uncaused)
		wait(45)
		n.log("web-0", "0 cause - code: node-eviction, resource: memory")
		wait(10)
		if w.expect(1, 1); w.objects()[0].Ending.Cause.Code != api.EvictedByNode || len(n.printed()) != 2 {
			w.Errorf("the object has %+v, after %d lines", w.objects()[0].Ending.Cause, len(n.printed()))
		}
		if got := w.reported(); got.Killed != 1 || got.Shutdowns != 1 || !maps.Equal(got.Causes, map[api.CauseCode]int{api.EvictedByNode: 1}) {
			w.Errorf("the summary has %+v", got)
		}
	})
}

func TestAPodThatIsNoLongerStuckIsNotKeptAsStuck(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		n.log("web-0", calllog.Clean+"\n0 finalizers - finalizers: [example.com/hold]")
		wait(40)
		if w.expect(1, 1); w.objects()[0].Ending.Outcome != api.IsStuck {
			w.Fatalf("it is %s", w.objects()[0].Ending.Outcome)
		}
		n.log("web-0", "0 finalizers -")
		wait(10)
		if w.expect(1, 1); w.objects()[0].Ending.Outcome != api.Clean {
			w.Errorf("it is still %s", w.objects()[0].Ending.Outcome)
		}
		if got := w.reported(); got.Stuck != 0 || got.Shutdowns != 1 || len(got.Findings) != 0 {
			w.Errorf("the summary has %+v", got)
		}
	})
}

func TestNothingIsLostToAnOutageOrARestart(t *testing.T) {
	inWorld(t, func(w world) {
		w.Refuse(func(memcluster.Request) *apierrors.StatusError { return apierrors.NewServiceUnavailable("away") })
		n := w.node()
		n.log("in-the-outage", calllog.Killed)
		wait(120)
		n.stop()
		n.log("with-no-agent", calllog.Killed)
		wait(60)
		w.Refuse(nil)
		n.start()
		wait(40)
		if w.expect(2, 2); len(n.printed()) != 2 {
			w.Errorf("it printed %d lines", len(n.printed()))
		}
	})
}

func TestEachEndingCountsOnceWheneverTheControllerDies(t *testing.T) {
	for lives := range 8 {
		inWorld(t, func(w world) {
			n := w.node()
			w.controller.mute.Store(lives%2 == 0)
			for i := range 40 {
				n.log(fmt.Sprint("web-", i), map[bool]string{true: calllog.Killed, false: calllog.Clean}[i%2 == 0])
			}
			time.Sleep(time.Duration(lives) * 900 * time.Millisecond)
			w.controller.stop()
			n.stop()
			w.must(os.Remove(filepath.Join(n.dir, "calls.jsonl"))) // as if it had rotated
			w.controller.mute.Store(false)
			w.startController()
			n.start()
			wait(30)
			w.expect(fleet.PerWorkload, 20)
			if got := w.reported(); got.Shutdowns != 40 || got.Killed != 20 || n.agent.Backlog() != 0 {
				w.Errorf("with a backlog of %d, the summary has %+v", n.agent.Backlog(), got)
			}
		})
	}
}

func TestOnlyPublishedLogsLeaveTheNode(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		for pod, publish := range map[string]bool{"open": true, "closed": false} {
			w.must(keptlogs.In(n.dir).Put(keptlogs.Entry{UID: "uid-" + pod, Exit: time.Now(), Lines: []string{"last words"}, Publish: publish}))
			n.log(pod, calllog.Killed)
		}
		wait(15)
		w.expect(2, 2)
		for _, object := range w.objects() {
			if strings.Contains(string(object.Logs), "last words") != (object.Ending.Pod == "open") {
				w.Errorf("%s has the logs %s", object.Ending.Pod, object.Logs)
			}
		}
	})
}

func TestAnAgentThatIsStoppedWritesWhatItHas(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		wait(60)
		for i := range 20 {
			n.log(fmt.Sprint("web-", i), calllog.Killed)
		}
		n.stop()
		w.expect(fleet.PerWorkload, 20)
	})
}

func TestOneNamespaceHoldsUpNoOther(t *testing.T) {
	inWorld(t, func(w world) {
		w.Refuse(func(r memcluster.Request) *apierrors.StatusError {
			return map[string]*apierrors.StatusError{
				"POST quota": apierrors.NewForbidden(schema.GroupResource{}, "", io.EOF), "POST gone": apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, "gone"),
			}[r.Method+" "+r.Namespace]
		})
		n := w.node()
		for _, namespace := range []string{"shop", "quota", "gone"} {
			calllog.Pod{Namespace: namespace, Name: namespace}.Append(w, n.dir, calllog.Killed)
			wait(1)
		}
		wait(10)
		w.expect(1, 1)
		n.expectMetrics("crishim_agent_backlog 2", "crishim_agent_dropped_total 2")
		w.Refuse(nil)
		wait(40)
		w.expect(2, 2)
	})
}

func TestALostPlaceRepeatsNoEvent(t *testing.T) {
	for name, content := range map[string]string{"torn": `{"v":1,"entr`, "newer": `{"v":2}`, "null": `{"v":1,"entries":{"x":null}}`} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w world) {
				n := w.node()
				n.log("web-0", calllog.Killed)
				wait(10)
				n.stop()
				w.must(os.WriteFile(filepath.Join(n.dir, "agent", placeFile), []byte(content), 0o600))
				n.start()
				wait(10)
				w.expect(1, 1)
				n.expectMetrics("crishim_agent_backlog 0")
				if got := w.reported(); got.Shutdowns != 1 {
					w.Errorf("the summary has %+v", got)
				}
			})
		})
	}
}

func TestAFullPlaceRepeatsNothing(t *testing.T) {
	inWorld(t, func(w world) {
		l, _ := openPlace(w.TempDir(), time.Now())
		for round, want := range []int{maxEntries + 10, 0} {
			news := 0
			for i := range maxEntries + 10 {
				end := time.Now().Add(time.Duration(i-2*maxEntries) * time.Second)
				if _, ok := l.enter(api.Ending{UID: fmt.Sprint(i), Ended: true, Changed: true, Over: true, End: end, OverAt: end}, time.Now()); ok {
					news++
				}
			}
			if news != want || len(l.Entries) != maxEntries {
				w.Errorf("round %d has %d as news, and %d entries", round, news, len(l.Entries))
			}
		}
	})
}

func TestWorkloadLabelsHaveACap(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.node()
		for i := range maxWorkloads + 7 {
			calllog.Pod{Name: fmt.Sprint("p", i), Workload: fmt.Sprint("job/", i)}.Append(w, n.dir, calllog.Clean)
		}
		wait(5)
		n.expectMetrics(`crishim_grace_used_ratio_count{namespace="_other",workload="_other"} 7`)
		pages := scrape(n.agent, 1)
		if series := strings.Count(pages[0], "\ncrishim_kills_total{"); series != maxWorkloads+1 || strings.Contains(pages[0], `workload="_other"} 7`) {
			w.Errorf("there are %d series, or a new one does not begin at 0", series)
		}
		if got := n.agent.metrics.labels(workload{"shop", "new"}, time.Now().Add(quietFor)); got.name != "new" {
			w.Errorf("a quiet workload makes no room: %v", got)
		}
	})
}

func TestANodeWithANewNameDeliversWhatWaited(t *testing.T) {
	inWorld(t, func(w world) {
		w.controller.stop()
		n := w.node()
		n.log("web-0", calllog.Killed)
		wait(15)
		n.stop()
		n.name = "renamed"
		w.startController()
		n.start()
		n.log("web-1", calllog.Killed)
		wait(30)
		w.expect(2, 2)
	})
}
