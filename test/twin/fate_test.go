package twin

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/crishim/crishim/test/node"
)

// fateOf reads reports such as "1.5 app term", of a pod with a grace of 10 s.
// "pod gone" is its removal, and "app lost-code" a wrong exit code in its status.
// "4 proxy held" is a hold of 4 s, and "1 app program" a real program's exit with code 1.
func fateOf(t *testing.T, reports string, restarts []string) Fate {
	began := time.Unix(1000, 0)
	e := Ending{
		Containers: []node.Container{{Name: "app", PreStop: node.ExecHook(0)}, {Name: "proxy"}}, Needs: []Need{{"app", "proxy"}}, Restarts: restarts,
		Began: began, NotBefore: began.Add(10 * time.Second), Due: began.Add(10 * time.Second), Until: began.Add(30 * time.Second),
	}
	for report := range strings.SplitSeq(reports, ",") {
		var m node.Moment
		var seconds float64
		if _, err := fmt.Sscan(report, &seconds, &m.Container, &m.Event); err != nil {
			t.Fatal(report, err)
		}
		switch m.Time = began.Add(time.Duration(seconds * float64(time.Second))); m.Event {
		case "gone":
			e.Gone = m.Time
		case "lost-code":
			e.ExitCodes = map[string]int32{m.Container: 137}
		case "held":
			e.Held = m.Time.Sub(began)
		case "program":
			e.Programs, e.ExitCodes = true, map[string]int32{m.Container: int32(seconds)}
		default:
			e.Moments = append(e.Moments, m)
		}
	}
	return e.Fate()
}

const (
	hook     = "0 app hook, 1 app hook-end, "
	app      = "1 app term, 4 app drained, 4 app died, "
	proxy    = "4 proxy term, 5 proxy drained, 5 proxy died"
	well     = hook + app + proxy
	stubborn = hook + "1 app term, 10 app died, 10 proxy drained, 10 proxy died"
	overtime = hook + app + "8 proxy term, 18 proxy drained, 18 proxy died, "
	restart  = "2 proxy sick, 2 proxy term, 2 proxy drained, 2 proxy died, "
)

func TestEachHarmMakesAPodWorseAndItsAbsenceBetter(t *testing.T) {
	for want, c := range map[string]struct {
		good, bad string
		restarts  []string
	}{
		"proxy is killed":                          {good: well, bad: hook + app + "8 proxy term, 10 proxy died"},
		"app is killed with no SIGTERM":            {good: stubborn, bad: strings.Replace(stubborn, "1 app term,", "", 1)},
		"app is killed before its deadline":        {good: stubborn, bad: strings.Replace(stubborn, "10 app died", "9 app died", 1)},
		"app's exit code is lost":                  {good: well, bad: well + ", 6 app lost-code"},
		"app's hook does not run":                  {good: "0 app hook, " + app + proxy, bad: app + proxy},
		"app's hook does not finish":               {good: well, bad: "0 app hook, " + app + proxy},
		"app's hook finishes twice":                {good: well, bad: hook + well},
		"app gets SIGTERM before its hook is over": {good: well, bad: "0 app hook, 2 app hook-end, " + app + proxy},
		"app runs without proxy (3.0 s":            {good: well, bad: "1 proxy disarmed, " + well},
		"app runs without proxy (4.0 s":            {good: well, bad: hook + app + "0 proxy drained, 0 proxy died"},
		"proxy starts in a pod that is ending":     {good: well, bad: "1 proxy start, " + well},
		"the pod runs past its time":               {good: well, bad: hook + app + "4 proxy term"},
		"the pod runs past its time (4.0 s":        {good: overtime + "8 proxy held", bad: overtime + "4 proxy held"},
		"app's requests fail (1 that":              {good: well, bad: well + ", 2 app failed"},
		"app's requests fail (2 that":              {good: well + ", 0.5 app failed", bad: well + ", 1 app failed, 2 app failed, 3 app failed"},
		"app does not finish its work":             {good: well + ", 0 app program", bad: hook + "1 app died, " + proxy + ", 143 app program"},
		"app is killed":                            {good: stubborn + ", 0 app program", bad: stubborn + ", 137 app program"},
		"app fails":                                {good: well + ", 143 app program", bad: well + ", 1 app program"},
		"the pod is kept":                          {good: well + ", 6 pod gone", bad: well + ", 12 pod gone"},
		"proxy's restart is held up":               {restart + "3 proxy start", restart + "7 proxy start", []string{"proxy"}},
		"app is stopped though it is healthy":      {restart + "3 proxy start", restart + "3 proxy start, 3 app term", []string{"proxy"}},
	} {
		good, bad := fateOf(t, c.good, c.restarts), fateOf(t, c.bad, c.restarts)
		if verdict, why := Compare(good, bad); verdict != Worse || !strings.Contains(strings.Join(why, "; "), want) {
			t.Errorf("%s: %s, %q", want, verdict, why)
		}
		if verdict, why := Compare(bad, good); verdict != Better {
			t.Errorf("%s, the other way round: %s, %q", want, verdict, why)
		}
		if verdict, why := Compare(bad, bad); verdict != Same {
			t.Errorf("%s, on both nodes: %s, %q", want, verdict, why)
		}
	}
}

func TestNoGainMakesUpForALoss(t *testing.T) {
	without, with := fateOf(t, hook+app+"0 proxy drained, 0 proxy died", nil), fateOf(t, hook+app+"8 proxy term, 10 proxy died", nil)
	if verdict, why := Compare(without, with); verdict != Worse {
		t.Errorf("%s, %q", verdict, why)
	}
}

func TestALostRequestIsNotMadeUpForByOthersThatAreSaved(t *testing.T) {
	without := fateOf(t, well+", 0 app failed, 1 app failed, 2 app failed", nil)
	if verdict, why := Compare(without, fateOf(t, well+", 8 app failed", nil)); verdict != Worse {
		t.Errorf("%s, %q", verdict, why)
	}
}

func TestContainersThatEndSoonerDoNotMakeThePodLate(t *testing.T) {
	without, with := fateOf(t, hook+app+"11 proxy drained, 11 proxy died, 12 pod gone", nil), fateOf(t, well+", 12 pod gone", nil)
	if verdict, why := Compare(without, with); verdict != Same {
		t.Errorf("%s, %q", verdict, why)
	}
	if verdict, why := Compare(fateOf(t, hook+app+"4 proxy term", nil), with); verdict != Better {
		t.Errorf("against a pod that never ends: %s, %q", verdict, why)
	}
}

func TestCopiesAreComparedByRank(t *testing.T) {
	good, killed := fateOf(t, well, nil), fateOf(t, hook+app+"8 proxy term, 10 proxy died", nil)
	without := []Fate{killed, good, good}
	for want, with := range map[string][]Fate{
		"same same same": {good, good, killed}, "same worse same": {good, killed, killed}, "same same better": {good, good, good},
	} {
		var got []string
		for i, fate := range Align(without, with) {
			verdict, _ := Compare(fate, with[i])
			got = append(got, string(verdict))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q, want %s", got, want)
		}
	}
}
