// Package dryrun deletes a pod on paper. It runs the real machine between a model of a kubelet
// and a runtime that both work, on a clock of its own, and decides nothing about holds itself.
package dryrun

import (
	"slices"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/stop/machine"
)

// Forever is the time of something that never finishes.
const Forever = time.Duration(1<<63 - 1)

// Deletion is a pod, the node that it runs on, and how its programs behave.
type Deletion struct {
	// Pod has the containers with their IDs, and in API their roles.
	Pod    pods.Pod
	Config *config.Config
	// At is when the pod is deleted, with GraceSeconds. The kubelet acts KubeletLag later.
	At           time.Time
	GraceSeconds int64
	KubeletLag   time.Duration
	// Takes is by container name. A container that it lacks takes no time.
	Takes map[string]Takes
	// RequestsFor is for how long after the delete requests go on arriving.
	RequestsFor time.Duration
	// ProxyDrains says that the command with which a held proxy begins its drain works.
	ProxyDrains bool
}

// Takes is how long a container's preStop hook runs, and how long after its SIGTERM it exits.
type Takes struct{ Hook, Exit time.Duration }

// Course is what became of one container. A zero time is a step that it did not take.
type Course struct {
	HookBegan, HookEnded, Term, Exit time.Time
	// Deadline is when it was killed, or would have been.
	Deadline time.Time
	Killed   bool
	// Holds has the machine's record of each hold on its hook or its stop.
	Holds []journal.Record
}

// HookCut reports whether its SIGTERM came while its hook ran.
func (c Course) HookCut() bool {
	return !c.HookBegan.IsZero() && !c.Term.IsZero() && (c.HookEnded.IsZero() || c.HookEnded.After(c.Term))
}

// node is one run.
type node struct {
	Deletion
	machine    machine.Machine
	facts      machine.Facts
	containers []*container
	// agenda is in the order of time, and wake is when the machine wants a Tick.
	agenda []task
	wake   time.Time
	// waiting has what to do when the machine lets a call go on, with the timeout that it gives.
	waiting  map[machine.CallID]func(timeout int64)
	lastCall machine.CallID
}

type task struct {
	at time.Time
	do func()
}

// Run returns the course of each running container, by name.
func (d Deletion) Run() map[string]Course {
	n := &node{Deletion: d, waiting: map[machine.CallID]func(int64){}}
	n.Pod.Containers, n.Pod.API.Deletion = slices.Clone(d.Pod.Containers), pods.Deletion{}.With(d.At, grace.Clamp(d.GraceSeconds))
	n.Pod.Sandbox = "dry-run"
	n.facts = machine.Facts{Now: d.At, Pod: n.Pod, Rules: machine.Select(func(rule string) bool { return rules.ModeFor(d.Config, rule, d.Pod) == config.Enforce })}
	n.facts.Settings, _ = machine.SettingsFor(n.Pod, d.Config)
	for i := range n.Pod.Containers {
		if c := &n.Pod.Containers[i]; c.State == cri.ContainerState_CONTAINER_RUNNING {
			n.containers = append(n.containers, &container{Container: c, takes: d.Takes[c.Name]})
		}
	}
	n.step(machine.Tick{})
	n.after(d.KubeletLag, n.killPod)
	n.watchTraffic()
	for slices.ContainsFunc(n.containers, (*container).Running) {
		if !n.advance() {
			break
		}
	}
	courses := map[string]Course{}
	for _, c := range n.containers {
		courses[c.Name] = c.Course
	}
	return courses
}

// advance does the next thing, and reports whether there was one.
func (n *node) advance() bool {
	switch {
	case len(n.agenda) > 0 && (n.wake.IsZero() || !n.wake.Before(n.agenda[0].at)):
		next := n.agenda[0]
		n.facts.Now, n.agenda = next.at, n.agenda[1:]
		next.do()
	case !n.wake.IsZero():
		n.facts.Now = n.wake
		n.step(machine.Tick{})
	default:
		return false
	}
	return true
}

// after puts something on the agenda, behind all else that is due by then.
func (n *node) after(wait time.Duration, do func()) {
	if wait == Forever {
		return
	}
	at := n.facts.Now.Add(max(wait, 0))
	i := len(n.agenda)
	for i > 0 && n.agenda[i-1].at.After(at) {
		i--
	}
	n.agenda = slices.Insert(n.agenda, i, task{at, do})
}

// watchTraffic looks at the requests for a few seconds after the last, as the runner does.
func (n *node) watchTraffic() {
	const every, atMost = 250 * time.Millisecond, 5 * time.Second
	var look func()
	look = func() {
		n.step(machine.Tick{})
		quiet := n.facts.Traffic.QuietFor + every
		if n.facts.Traffic = (machine.Traffic{QuietFor: quiet, NoWorkFor: quiet}); quiet <= atMost {
			n.after(every, look)
		}
	}
	if n.facts.Drain.Enabled {
		n.after(n.RequestsFor, look)
	}
}

func (n *node) step(event machine.Event) {
	outcome := n.machine.Step(n.facts, event)
	n.wake = outcome.Wake
	for _, record := range outcome.Records {
		if c := n.container(record.ContainerID); c != nil && record.Intervened() && record.HeldSeconds > 0 {
			c.Holds = append(c.Holds, record)
		}
	}
	for _, action := range outcome.Actions {
		n.after(0, func() { n.perform(action) })
	}
}

// perform leaves out the actions that only a kernel could tell the effect of.
func (n *node) perform(action machine.Action) {
	switch action := action.(type) {
	case machine.Release:
		n.waiting[action.Call](action.Timeout)
	case machine.ShareHook:
		n.hookReturns(n.container(action.Container), action.Call)
	case machine.RunHook:
		c := n.container(action.Container)
		n.runHook(c, func() { n.step(machine.HookReturned{Container: c.ID}) })
	case machine.DrainProxy:
		result := machine.ProxyDrained{Container: action.Container}
		if !n.ProxyDrains {
			result.ExitCode = 1
		}
		n.step(result)
	case machine.Signal:
		n.stopContainer(n.container(action.Container), action.Timeout, func() { n.step(machine.SignalReturned{Signal: action}) })
	}
}

func (n *node) container(id string) *container {
	if i := slices.IndexFunc(n.containers, func(c *container) bool { return c.ID == id }); i >= 0 {
		return n.containers[i]
	}
	return nil
}
