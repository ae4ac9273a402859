package story

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/pods"
)

// advise says what to set for a workload.
func advise(endings []Ending) []string {
	const defaultGrace = 30
	more := int64(defaultGrace)
	for _, e := range endings {
		more = max(more, 2*int64(e.Took().Round(time.Second).Seconds()))
	}
	advice := []string{}
	for _, kind := range []struct {
		applies   func(Ending, Bar) bool
		text, fix string
	}{
		{Ending.ranOut, "was killed", fmt.Sprintf("Make it exit on SIGTERM, or if it needs longer set terminationGracePeriodSeconds: %d", more)},
		{Ending.nearlyRanOut, "used over 80% of the grace", fmt.Sprintf("Set terminationGracePeriodSeconds: %d", more)},
		{func(_ Ending, b Bar) bool { return b.overCeiling() }, "needed longer than grace.max", "Raise it for this namespace before you enforce it"},
		{
			func(e Ending, b Bar) bool { return e.sidecarFirst(b) && b.wouldHold }, "exited before the app",
			"crishim would have held it: set mode: enforce, and remove any " + pods.Mode + " annotation",
		},
		{
			func(e Ending, b Bar) bool { return e.sidecarFirst(b) && !b.wouldHold && !e.heldLong(b) && !e.cutShort }, "exited before the app",
			"It was not held: check " + order.StopOrder + ", and that crishim has the watch if the app has a sleep or HTTP hook",
		},
		{Ending.mayBeSidecar, "exited well before the last container", "If that one needs it, annotate the pod with " + order.StopOrder + `: "NAME"`},
	} {
		times := map[string]int{}
		for _, e := range endings {
			for _, b := range e.Bars {
				if kind.applies(e, b) {
					times[b.Container]++
				}
			}
		}
		for _, name := range slices.Sorted(maps.Keys(times)) {
			advice = append(advice, fmt.Sprintf("%s %s in %d of %s. %s", name, kind.text, times[name], count(len(endings), "shutdown"), strings.Replace(kind.fix, "NAME", name, 1)))
		}
	}
	return advice
}

// ranOut reports whether more grace might have saved a container from SIGKILL.
func (e Ending) ranOut(b Bar) bool { return b.Killed && !b.Term.IsZero() && !e.cutShort }

func (e Ending) nearlyRanOut(b Bar) bool {
	return !b.Killed && !b.Sidecar && !e.cutShort && e.Grace() > 0 && b.Exit.Sub(e.Start) > e.Grace()/5*4
}

func (e Ending) sidecarFirst(b Bar) bool { return b.Sidecar && e.lead(b) > blur }

// heldLong reports whether a container was held until the grace was nearly over.
func (e Ending) heldLong(b Bar) bool {
	return !b.Held.IsZero() && grace.Near(b.Term, e.Deadline(), 2*grace.Minimum)
}

// notSidecars must drain beside or before the app, or are what people call the app.
var notSidecars = []string{"queue-proxy", "daprd", "wait", "app", "main"}

// mayBeSidecar reports whether a container that crishim does not know left the
// app to drain alone. A last container that was killed or held says nothing of that.
func (e Ending) mayBeSidecar(b Bar) bool {
	app := e.lastApp()
	_, workload, _ := strings.Cut(e.Workload, "/")
	if b.Sidecar || slices.Contains(notSidecars, b.Container) || strings.HasPrefix(workload, b.Container) {
		return false
	}
	return e.lead(b) > time.Second && !app.Killed && app.Held.IsZero() && !app.wouldHold && grace.Near(b.Term, app.start(), sameEnding)
}
