package diagnose

import (
	"cmp"
	"fmt"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
)

// overrun is of the last container to exit among those that ran past the grace, and nil if none did.
func (d *diagnosis) overrun() *api.Overrun {
	var last *run
	for _, r := range d.final {
		if r.overran.Seconds > 0 && (last == nil || r.Exit.After(last.Exit)) {
			last = r
		}
	}
	if last == nil {
		return nil
	}
	o, why := last.overran, "for a hold"
	switch o.Reason {
	case journal.HeldForOrder:
		why = "that it had waited for " + cmp.Or(o.WaitedFor, "its turn")
	case journal.HeldForDrain:
		why = "that it had waited for requests to cease"
	case journal.FollowedAHold:
		why = "for which the containers before it were held"
	}
	if o.Seconds > o.OvertimeSeconds+1 && !last.overdue {
		why += ", and any SIGTERM is followed by 2 s"
	}
	o.Text = fmt.Sprintf("The pod ran %s past its grace, because crishim gave %s back the %s %s",
		display.Span(api.Seconds(o.Seconds)), o.Container, display.Span(api.Seconds(o.OvertimeSeconds)), why)
	return &o
}
