package sim

import (
	"bytes"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/stop/machine"
)

// Parse reads a history that is written as YAML.
func Parse(text []byte) (h History, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	return h, decoder.Decode(&h)
}

// Transcript plays a history, and returns all that happened: "<" marks an event
// that went into the machine, ">" an action that came out, and "=" a record.
func Transcript(h History) (string, error) {
	w := play(&world{History: h, traces: true})
	_, err := Run(h, Sabotage{})
	return strings.Join(w.trace, "\n") + "\n", err
}

// described is put into words only if the trace is kept.
type described struct{ value any }

func (d described) String() string { return describe(d.value) }

// describeRecord leaves out the fields that are empty.
func describeRecord(r journal.Record) string {
	parts := []string{string(r.Event)}
	add := func(set bool, format string, value any) {
		if set {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	add(r.Method != "", "%s", r.Method)
	add(r.ContainerID != "", "%s", r.ContainerID)
	add(r.Rule != "", "rule=%s", r.Rule)
	add(r.LimitedBy != "", "limitedBy=%s", r.LimitedBy)
	if r.Asked != nil {
		add(true, "asked=%d", *r.Asked)
	}
	if r.Sent != nil {
		add(true, "sent=%d", *r.Sent)
	}
	add(r.HeldSeconds > 0, "held=%gs", r.HeldSeconds)
	add(!r.Deadline.IsZero(), "deadline=%v", r.Deadline.Sub(epoch))
	add(r.OvertimeSeconds > 0, "overtime=%gs", r.OvertimeSeconds)
	add(r.ReserveSeconds > 0, "reserve=%gs", r.ReserveSeconds)
	add(r.Count > 0, "count=%d", r.Count)
	add(r.Code != "", "code=%s", r.Code)
	add(r.Reason != "", "%q", r.Reason)
	return strings.Join(parts, " ")
}

// describe puts an event or an action into words.
func describe(value any) string {
	switch v := value.(type) {
	case journal.Record:
		return describeRecord(v)
	case machine.Stop:
		return fmt.Sprintf("call %d: stop %s in %d s", v.Call, v.Container, v.Timeout)
	case machine.StopSandbox:
		return fmt.Sprintf("call %d: stop the sandbox", v.Call)
	case machine.Returned:
		return fmt.Sprintf("call %d: %v", v.Call, v.Code)
	case machine.Exec:
		return fmt.Sprintf("call %d: exec %s in %s", v.Call, map[calls.Kind]string{calls.PreStop: "preStop", calls.PostStart: "postStart"}[v.Kind], v.Container)
	case machine.HookReturned:
		if v.Call == 0 {
			return fmt.Sprintf("own hook of %s: %v", v.Container, v.Code)
		}
		return fmt.Sprintf("call %d: %v", v.Call, v.Code)
	case machine.SignalReturned:
		return fmt.Sprintf("own stop of %s: %v", v.Container, v.Code)
	case machine.Release:
		if v.Timeout == 0 {
			return fmt.Sprintf("release call %d", v.Call)
		}
		return fmt.Sprintf("release call %d with %d s", v.Call, v.Timeout)
	case machine.Signal:
		return fmt.Sprintf("stop %s in %d s", v.Container, v.Timeout)
	case machine.RunHook:
		return "run the hook of " + v.Container
	case machine.ShareHook:
		return fmt.Sprintf("answer call %d with that hook's result", v.Call)
	case machine.DrainProxy:
		return "run the drain command of " + v.Container
	case machine.ProxyDrained:
		return fmt.Sprintf("drain command of %s: %v", v.Container, v.Code)
	case machine.Deliver:
		return "deliver the signal in " + v.Container
	case machine.Delivered:
		return "the signal was delivered in " + v.Container
	case machine.Reach:
		if !v.Workers {
			return "try to signal " + v.Container + " directly"
		}
		return "stop the workers of " + v.Container + " first"
	case machine.ReachEnded:
		return v.Container + " has no process to wait for"
	case machine.Repeat:
		return "repeat the signal to " + v.Container
	}
	return fmt.Sprintf("%T%+v", value, value)
}
