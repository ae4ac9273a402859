package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/display"
)

func awaited(pending daemon.Pending) string {
	switch {
	case pending.HandOver:
		return "a new process takes over"
	case pending.Calls == 0 && pending.RulesBusy:
		return "the ending pods are done"
	}
	return fmt.Sprintf("no start, hook or stop is in flight (now %d)", pending.Calls)
}

// PrintStatus prints one node's.
func PrintStatus(p *display.Printer, s daemon.Status) error {
	p.Line("crishim   %s, PID %d, up for %s", s.Version, s.PID, display.Span(time.Since(s.Started).Round(time.Second)))
	if s.Pending != nil {
		p.Line("restart   pending for %s, until %s", display.Span(time.Since(s.Pending.Since).Round(time.Second)), awaited(*s.Pending))
	}
	for _, old := range s.Finishing {
		p.Line("old       %s, PID %d, stays for the pods that were busy at the restart: %d", cmp.Or(old.Version, "no answer"), old.PID, old.Pods)
	}
	p.Line("runtime   %s at %s", cmp.Or(s.Runtime, "no answer"), s.RuntimeEndpoint)
	p.Line("watch     %s", s.Watch)
	p.Line("mode      %s", string(s.Mode))
	for _, rule := range slices.Sorted(maps.Keys(s.Rules)) {
		if s.Rules[rule] != s.Mode {
			p.Line("          %s: %s", rule, string(s.Rules[rule]))
		}
	}
	p.Line("known     %d sandboxes, %d containers", s.Sandboxes, s.Containers)
	if s.DroppedLines > 0 {
		p.Line("dropped   %d log lines", s.DroppedLines)
	}
	for _, problem := range s.Problems {
		p.Line("%s   %s", p.Paint(display.Red, "problem"), problem)
	}
	if s.Relay != "" { // it knows of no pod
		return p.Err()
	}
	if len(s.Ending) == 0 {
		p.Line("\nNo pod is ending.")
		return p.Err()
	}
	rows := [][]string{{"ENDING POD", "CONTAINER", "TIME LEFT", "WAITS FOR"}}
	for _, pod := range s.Ending {
		for _, c := range pod.Containers {
			left := "-"
			if !c.Deadline.IsZero() {
				left = display.Span(time.Until(c.Deadline))
			}
			rows = append(rows, []string{pod.Namespace + "/" + pod.Pod, c.Name, left, c.WaitsFor})
		}
	}
	p.Line("")
	p.Table(rows)
	return p.Err()
}
