package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
)

// printActivities says what each container was doing before it was killed, or stopped for a probe.
func printActivities(p *display.Printer, e api.Ending) {
	var told []string
	for _, b := range slices.Concat(e.Containers, e.History) {
		if when := activityMoment(b); when != "" && !slices.Contains(told, b.ContainerID) {
			told = append(told, b.ContainerID)
			p.Line("\n%s", p.Paint(display.Cyan, "What "+b.Container+" was doing "+when))
			printActivity(p, b.Activity)
		}
	}
}

// activityMoment is "" where a container's activity does not matter, because it ended otherwise than it seemed to.
func activityMoment(b api.Termination) string {
	switch {
	case b.Activity == nil:
	case b.Activity.When == api.BeforeDeadline && (b.Killed || b.Exit.IsZero()):
		return "just before its deadline"
	case b.Activity.When == api.BeforeProbeStop && slices.Contains([]api.CauseCode{api.LivenessFailed, api.StartupFailed, api.ProbeFailed}, b.Cause.Code):
		return "when it was stopped for its probe"
	case b.Activity.When == api.BeforeProbeStop && b.Killed:
		return "when its stop began"
	}
	return ""
}

func printActivity(p *display.Printer, a *api.Activity) {
	rows := [][]string{{"", "PROCESS", "STATE", "CPU", "CONNECTIONS"}}
	for _, process := range a.Processes {
		var connections []string
		for _, c := range process.Connections {
			connections = append(connections, connectionWords(c))
		}
		if process.MoreConnections > 0 {
			connections = append(connections, fmt.Sprintf("and %d more", process.MoreConnections))
		}
		row := []string{"", process.Name, string(process.State), fmt.Sprint(process.CPUPercent, "%"), "-"}
		if len(connections) == 0 {
			rows = append(rows, row)
		}
		for _, words := range connections {
			row[len(row)-1] = words
			rows, row = append(rows, row), make([]string, len(row))
		}
	}
	p.Table(rows)
	if more := a.Count - int64(len(a.Processes)); more > 0 {
		p.Line("  It had %s.", strings.Replace(display.Count(more, "process"), " ", " more ", 1))
	}
	if a.Unseen != "" {
		p.Line("  This is not all: %s.", a.Unseen)
	}
}

func connectionWords(c api.Connection) string {
	var words string
	switch {
	case c.State == api.Listening:
		words = fmt.Sprint("listens on port ", c.Port)
	case c.Peer == "":
		words = fmt.Sprint(display.Count(c.Count, "client"), " on port ", c.Port)
	case c.State == api.Connecting:
		words = "waits to connect to " + c.Peer
	default:
		words = "connected to " + c.Peer
	}
	notes := []string{words}
	note := func(applies bool, text string) {
		if applies {
			notes = append(notes, text)
		}
	}
	note(c.Protocol == "udp", "over UDP")
	note(c.Peer != "" && c.Count > 1, fmt.Sprint(c.Count, " times"))
	note(c.State == api.PeerClosed, "closed by the peer")
	note(c.State == api.Closing, "closing")
	note(c.Unread > 0, display.Count(c.Unread, "byte")+" unread")
	note(c.Unsent > 0, display.Count(c.Unsent, "byte")+" not taken by the peer")
	return strings.Join(notes, ", ")
}
