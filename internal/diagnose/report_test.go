package diagnose_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/diagnose"
	"github.com/crishim/crishim/internal/render"
	"github.com/crishim/crishim/internal/report"
)

// observed is a pod with a hard grace, whose ship and proxy get SIGTERM with its app, and exit after the given seconds.
func observed(settings string, app, ship, proxy, reserve float64) string {
	return fmt.Sprintf(`
		0 cause - code: pod-delete, asked: 30
		0 profile app mode: observe, hardGrace: true, settings: %s
		0 forwarded app sent: 30, deadline: 30
		0 forwarded ship sent: 30, deadline: 30, sidecar: true, after: [app], reserveSeconds: %[5]g
		0 forwarded proxy sent: 30, deadline: 30, sidecar: true, after: [app, ship], reserveSeconds: 2
		1 held ship observed: true, rule: stop-order, code: caller-left
		1 held proxy observed: true, rule: stop-order, code: caller-left
		%[2]g exited app exitCode: 0
		%[3]g exited ship exitCode: 0
		%[4]g exited proxy exitCode: 0`, settings, app, ship, proxy, reserve) + tornDown
}

// workloadOf sums up pods that end a minute apart, and checks that the order in which they come makes no difference.
func workloadOf(t *testing.T, scripts ...string) *report.Workload {
	t.Helper()
	var log string
	for i, text := range scripts {
		log += script(t, fmt.Sprint("web-", i), zero.Add(time.Duration(i)*time.Minute), text)
	}
	endings := read(t, log, diagnose.Options{Now: zero.Add(24 * time.Hour)})
	w := sumUp(endings).Workloads()[0]
	slices.Reverse(endings)
	if other := sumUp(endings).Workloads()[0]; fmt.Sprint(other.Verdict, other.SafeWith, len(other.Advice)) != fmt.Sprint(w.Verdict, w.SafeWith, len(w.Advice)) {
		t.Errorf("in one order %+v, and in the other %+v", w, other)
	}
	return w
}

func TestAWorkloadThatLosesRequestsWouldGain(t *testing.T) {
	w := workloadOf(t, observed("a", 0.1, 5, 5, 2)+"\n6 traffic - count: 3, cut: 1, code: requests-lost")
	if w.Verdict != "would-gain" || w.LateRequests != 4 {
		t.Errorf("%+v", w)
	}
}

func TestVerdicts(t *testing.T) {
	harmful, helpful := observed("a", 27, 5, 0.1, 2), observed("a", 10, 5, 0.1, 2)
	const ceiling = "\n0 changed app observed: true, method: StopContainer, rule: clamp-grace, limitedBy: clamp-grace, asked: 30, sent: 4, deadline: 4"
	const forced = "\n0 changed app observed: true, method: StopContainer, rule: force-delete, limitedBy: force-delete, asked: 30, sent: 2, deadline: 2"
	optedOut := strings.Replace(helpful, "settings: a", "settings: a, optedOut: true", 1)
	for name, test := range map[string]struct {
		pods []string
		want string
	}{
		"a ceiling that no reserve helps against":              {words{helpful + ceiling}, "would-be-worse map[crishim.io/mode:observe]"},
		"the annotation that was advised for that":             {words{helpful + ceiling, optedOut + ceiling, optedOut}, "opted-out map[]"},
		"that annotation, and a quick pod":                     {words{helpful + ceiling, optedOut}, "opted-out map[]"},
		"that annotation taken off again":                      {words{optedOut + ceiling, helpful}, "would-be-worse map[crishim.io/mode:observe]"},
		"an annotation that only previews enforcing":           {words{optedOut}, "would-gain map[]"},
		"sidecars that would outlive the app":                  {words{helpful}, "would-gain map[]"},
		"an app that is the first to exit":                     {words{observed("a", 0.1, 5, 5, 2)}, "no-change map[]"},
		"a drain that the reserve cannot hold":                 {words{harmful}, "would-be-worse map[crishim.io/reserve:ship=7s]"},
		"a close call":                                         {words{observed("a", 24.8, 5, 0.1, 2)}, "would-be-worse map[crishim.io/reserve:ship=7s]"},
		"a wait for a sidecar that waits":                      {words{observed("a", 20, 6, 5, 2)}, "would-be-worse map[crishim.io/reserve:proxy=7s]"},
		"one harm among many gains":                            {append(words{harmful}, slices.Repeat(words{helpful}, 20)...), "would-be-worse map[crishim.io/reserve:ship=7s]"},
		"the longest drain decides":                            {words{observed("a", 27, 10, 0.1, 2), harmful}, "would-be-worse map[crishim.io/reserve:ship=13s]"},
		"the reserve that was advised":                         {words{harmful, observed("b", 27, 5, 0.1, 7)}, "would-gain map[]"},
		"a harm, and then other settings that do not touch it": {words{harmful, observed("b", 10, 5, 0.1, 2)}, "would-be-worse map[crishim.io/reserve:ship=7s]"},
		"a harm, other settings, and then a force delete": {
			words{harmful, observed("b", 10, 5, 0.1, 2), observed("b", 1, 0.5, 0.1, 2) + forced}, "would-be-worse map[crishim.io/reserve:ship=7s]",
		},
		"a harm, and then a drain that is asked for": {
			words{harmful, observed("b", 10, 5, 0.1, 2) + "\n1 held app observed: true, rule: drain"}, "would-be-worse map[crishim.io/reserve:ship=7s]",
		},
		"the same hold, with overtime": {words{strings.Replace(harmful, "hardGrace: true", "hardGrace: false", 1)}, "would-gain map[]"},
		"a harm, and then overtime":    {words{harmful, strings.Replace(observed("b", 27, 5, 0.1, 2), "hardGrace: true", "hardGrace: false", 1)}, "would-gain map[]"},
		"a sidecar whose hold is on record as the drain's": {
			words{strings.ReplaceAll(helpful, "rule: stop-order, code: caller-left", "rule: drain, code: traffic-ceased, after: [app], reserveSeconds: 2")}, "would-gain map[]",
		},
		"enforced since": {words{helpful, cleanDelete}, "enforced map[]"},
		"a native sidecar that a hold would starve": {words{`
			0 cause - code: pod-delete, asked: 30
			0 profile proxy mode: observe, hardGrace: true, role: native, sidecar: true
			0 forwarded app sent: 30, deadline: 30
			1 held ship observed: true, rule: stop-order, code: caller-left
			0 forwarded ship sent: 30, deadline: 30, sidecar: true, after: [app], reserveSeconds: 2
			20 forwarded proxy sent: 10, deadline: 30, after: [app, ship], reserveSeconds: 2
			20 exited app exitCode: 0
			6 exited ship exitCode: 0
			25 exited proxy exitCode: 0` + tornDown}, "would-be-worse map[crishim.io/reserve:ship=15s]"},
		"a drain that would cost the app its time": {
			words{observed("a", 20, 0.1, 0.1, 2) + "\n1 held app observed: true, rule: drain\n1 traffic - count: 3"}, "would-be-worse map[crishim.io/reserve:app=25s]",
		},
		"the reserve that was advised for that": {
			words{observed("a", 20, 0.1, 0.1, 2) + "\n0 profile app mode: observe, hardGrace: true, reserveSeconds: 25\n1 held app observed: true, rule: drain\n1 traffic - count: 3"}, "would-gain map[]",
		},
		"a late kubelet, whose SIGTERM crishim would have sent sooner": {words{`
			0 cause - code: pod-delete, asked: 5
			3 originated app observed: true, method: StopContainer, rule: late-kubelet, limitedBy: late-kubelet, sent: 2, deadline: 5
			7 forwarded app sent: 5, deadline: 12
			8 exited app exitCode: 0` + tornDown}, "no-change map[]"},
		"a late kubelet, and a runtime that is slow to kill under either": {words{`
			0 cause - code: pod-delete, asked: 1
			3 originated app observed: true, method: StopContainer, rule: late-kubelet, limitedBy: late-kubelet, sent: 2, deadline: 5
			7 forwarded app sent: 2, deadline: 9
			9.2 exited app exitCode: 0` + tornDown}, "no-change map[]"},
		"an exit that is missing": {words{strings.Replace(harmful, "5 exited ship exitCode: 0", "5 profile app mode: observe", 1)}, "unknown map[]"},
	} {
		t.Run(name, func(t *testing.T) {
			w := workloadOf(t, test.pods...)
			if got := fmt.Sprint(w.Verdict, " ", w.SafeWith); got != test.want {
				t.Errorf("%s, not %s: %s", got, test.want, w.VerdictReason)
			}
			if advises := strings.Contains(fmt.Sprint(w.Advice), "set mode: enforce"); advises != (w.Verdict == api.WouldGain) {
				t.Errorf("it %s, and the advice is %q", w.Verdict, w.Advice)
			}
		})
	}
}

func TestAdviceGoesOnceItIsTaken(t *testing.T) {
	killed, otherwise := deleteBegins+killedInTheEnd, strings.Replace(cleanDelete, "grace: 30", "grace: 30, settings: b", 1)
	for name, test := range map[string]struct {
		pods   []string
		stands bool
	}{
		"a few clean endings":              {words{killed, cleanDelete, cleanDelete}, true},
		"twelve clean endings":             {append(words{killed}, slices.Repeat(words{cleanDelete}, 12)...), false},
		"one with other settings":          {words{killed, otherwise}, false},
		"other settings that did not help": {words{killed, otherwise, killed}, true},
	} {
		if w := workloadOf(t, test.pods...); (len(w.Advice) > 0) != test.stands || w.Killed == 0 {
			t.Errorf("after %s it has %d kills, and advises %q", name, w.Killed, w.Advice)
		}
	}
}

func TestWorkloadsAreRankedByWhatTheyLose(t *testing.T) {
	var log string
	for name, text := range map[string]string{
		"d-requests": cleanDelete + "\n31 traffic - count: 1", "c-kills": deleteBegins + killedInTheEnd,
		"b-restarts": "0 exited app exitCode: 137, reason: OOMKilled", "a-nothing": cleanDelete,
	} {
		log += strings.ReplaceAll(script(t, name, zero, text), "deployment/web", name)
	}
	var order []string
	for _, w := range sumUp(read(t, log, diagnose.Options{})).Workloads() {
		order = append(order, w.Name)
	}
	if want := (words{"d-requests", "c-kills", "b-restarts", "a-nothing"}); !slices.Equal(order, want) {
		t.Errorf("the order is %q", order)
	}
}

func TestAFullReportKeepsWhatLosesMostAndCountsTheRest(t *testing.T) {
	const workloads = 3000
	r := sumUp(read(t, script(t, "web", zero, deleteBegins+killedInTheEnd), diagnose.Options{}))
	clean := read(t, script(t, "other", zero.Add(time.Hour), cleanDelete), diagnose.Options{})[0]
	for i := range workloads - 1 {
		clean.Workload = fmt.Sprint("job/", i)
		r.Add(clean)
	}
	if kept := r.Workloads(); kept[0].Killed != 1 || r.LeftOut == 0 || len(kept)+r.LeftOut != workloads {
		t.Errorf("it kept %d, led by %+v, and left out %d", len(kept), kept[0], r.LeftOut)
	}
}

func TestThePageOpensWithItsSummaryAndFindings(t *testing.T) {
	var page strings.Builder
	log := script(t, "web", zero, strings.Replace(deleteBegins, "grace: 30", "grace: 30, node: n1", 1)+killedInTheEnd)
	if err := render.Page(&page, sumUp(read(t, log, diagnose.Options{}))); err != nil {
		t.Fatal(err)
	}
	rest := page.String()
	for _, next := range []string{"<h1>How pods ended on node n1", "From 2026-0", "enforce for 1 pod", "<b>1</b> ended with SIGKILL", "Findings", "was killed", "<table>", "The latest endings", "shop/web"} {
		var found bool
		if _, rest, found = strings.Cut(rest, next); !found {
			t.Fatalf("%q is missing or out of order in\n%s", next, &page)
		}
	}
}

func TestAMissingExitClearsNoHarm(t *testing.T) {
	harmful, later := observed("a", 27, 5, 0.1, 2), observed("b", 10, 5, 0.1, 2)
	if w := workloadOf(t, harmful, later, strings.Replace(later, "5 exited ship exitCode: 0", "5 profile app mode: observe, hardGrace: true, settings: b", 1)); w.Verdict != api.WouldBeWorse {
		t.Errorf("it %s, and the advice is %q", w.Verdict, w.Advice)
	}
}

func TestAMissingExitMendsNothing(t *testing.T) {
	if w := workloadOf(t, deleteBegins+killedInTheEnd, strings.Replace(deleteBegins, "grace: 30", "grace: 30, settings: b", 1)+tornDown); len(w.Advice) == 0 {
		t.Errorf("it has %d kills, and no advice", w.Killed)
	}
}
