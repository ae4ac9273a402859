package twin

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/crishim/crishim/test/node"
)

// What containers report here, beside the events of package node.
const (
	Disarmed = "disarmed" // a sidecar runs on and is of no more use, as after revoking its token
	Sick     = "sick"     // its liveness probe has failed
	Failed   = "failed"   // a request that it made has failed
)

// The slacks are for the noise between two nodes on one machine. A kill or a
// lost hook has none.
const (
	// reportLag is how much later one report may arrive than another of the same instant.
	reportLag  = 400 * time.Millisecond
	orderSlack = 2 * time.Second
	// requestSlack is how much sooner one kubelet may send a stop than the other, so that a server stops sooner.
	requestSlack = time.Second
	// syncSlack is for what waits on the kubelet, which looks at its containers once a second.
	syncSlack = 3 * time.Second
	// teardownSlack is for a pod's removal, which queues behind that of every other pod.
	teardownSlack = 5 * time.Second
)

// Need says that one container needs another for as long as it runs.
type Need struct{ User, Sidecar string }

// Ending is what was asked of one pod on one node, and what was seen of it.
type Ending struct {
	Containers []node.Container
	Needs      []Need
	// Restarts names the containers that must start again. If it is empty, the whole pod ends.
	Restarts []string
	// No container may be killed before NotBefore, nor run after Due. Zero is not known.
	NotBefore, Due time.Time
	// Held is for how long crishim held a container back. The pod may end so long after Due.
	Held time.Duration
	// Programs says that the containers are real programs, of which most report only their start and their death.
	Programs bool

	// Moments are the reports from Began to Until.
	Moments      []node.Moment
	Began, Until time.Time
	// Gone is when a deleted pod left the API server, or Until if it did not.
	Gone time.Time
	// ExitCodes are those in the pod's last status, if that was read.
	ExitCodes map[string]int32
}

// killedCode is the exit code after SIGKILL.
const killedCode = 137

// first returns when a container first reported any of the events, or the zero time.
func (e Ending) first(container string, events ...string) time.Time {
	for _, m := range e.Moments {
		if m.Container == container && slices.Contains(events, m.Event) {
			return m.Time
		}
	}
	return time.Time{}
}

func (e Ending) count(container, event string) (count int) {
	for _, m := range e.Moments {
		if m.Container == container && m.Event == event {
			count++
		}
	}
	return count
}

// Fate lists the harms in an ending.
func (e Ending) Fate() Fate {
	fate := Fate{}
	for _, c := range e.Containers {
		e.judgeContainer(fate, c)
	}
	for _, m := range e.Moments {
		if m.Event == Failed {
			fate.Lose(m.Container+"'s requests fail", m.Time.Sub(e.Began))
		}
	}
	if len(e.Restarts) > 0 {
		e.judgeRestarts(fate)
	} else {
		e.judgePodEnd(fate)
	}
	return fate
}

// Note adds a harm that either happened or did not.
func (f Fate) Note(what string, happened bool) {
	if happened {
		f[what] = Harm{Count: 1}
	}
}

// Lose adds a failed request.
func (f Fate) Lose(what string, sent time.Duration) { f[what] = Harm{At: append(f[what].At, sent)} }

func (e Ending) judgeContainer(fate Fate, c node.Container) {
	died := e.first(c.Name, node.Died)
	if died.IsZero() {
		return
	}
	killed := e.count(c.Name, node.Drained) == 0
	switch code, reported := e.ExitCodes[c.Name]; {
	case e.Programs:
		fate.Note(c.Name+" does not finish its work", killed)
		fate.Note(c.Name+" fails", code > 0 && code < 128)
		killed = code == killedCode
	case killed:
		fate.Note(c.Name+" is killed with no SIGTERM", e.count(c.Name, node.Term) == 0)
	case reported:
		fate.Note(c.Name+"'s exit code is lost", int(code) != c.Code)
	}
	fate.Note(c.Name+" is killed", killed)
	fate.Note(c.Name+" is killed before its deadline", killed && died.Add(reportLag).Before(e.NotBefore))
	if c.PreStop != nil {
		hookEnd, term := e.first(c.Name, node.HookEnd), e.first(c.Name, node.Term)
		fate.Note(c.Name+"'s hook does not run", e.count(c.Name, node.Hook) == 0)
		fate.Note(c.Name+"'s hook does not finish", hookEnd.IsZero())
		fate.Note(c.Name+"'s hook finishes twice", e.count(c.Name, node.HookEnd) > 1)
		fate.Note(c.Name+" gets SIGTERM before its hook is over", !term.IsZero() && (hookEnd.IsZero() || term.Add(reportLag).Before(hookEnd)))
	}
}

func (e Ending) judgeRestarts(fate Fate) {
	for _, c := range e.Containers {
		if !slices.Contains(e.Restarts, c.Name) {
			fate.Note(c.Name+" is stopped though it is healthy", !e.first(c.Name, node.Hook, node.Term, node.Died).IsZero())
			continue
		}
		asked, started := cmp.Or(e.first(c.Name, Sick), e.Began), cmp.Or(e.first(c.Name, node.Started), e.Until)
		fate[c.Name+"'s restart is held up"] = Harm{Lasted: started.Sub(asked), Slack: syncSlack}
	}
}

func (e Ending) judgePodEnd(fate Fate) {
	died := func(container string) time.Time { return cmp.Or(e.first(container, node.Drained, node.Died), e.Until) }
	for _, need := range e.Needs {
		lost := cmp.Or(e.first(need.Sidecar, Disarmed, node.Drained, node.Died), e.Until)
		fate[need.User+" runs without "+need.Sidecar] = Harm{Lasted: max(0, died(need.User).Sub(lost)), Slack: orderSlack}
	}
	last := e.Began
	for _, c := range e.Containers {
		starts := e.count(c.Name, node.Started) > 0
		fate.Note(c.Name+" starts in a pod that is ending", starts)
		if ran := !c.Unstarted || starts; ran && died(c.Name).After(last) {
			last = died(c.Name)
		}
	}
	if !e.Due.IsZero() {
		fate["the pod runs past its time"] = Harm{Lasted: max(0, last.Sub(e.Due)-e.Held), Slack: syncSlack}
	}
	const kept = "the pod is kept after its containers are done"
	if !e.Gone.IsZero() {
		fate[kept] = Harm{Lasted: e.Gone.Sub(last), Slack: teardownSlack, Ended: e.Gone.Sub(e.Began)}
	} else if last.Equal(e.Until) { // a container still runs, so the pod never goes
		fate[kept] = Harm{Slack: teardownSlack, Ended: math.MaxInt64}
	}
}
