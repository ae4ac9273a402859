package sim

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/grace"
)

// truth is what really happened, with none of the machine's reasoning.
type truth struct {
	// deletedAt is the first delete, and killAt when the kubelet first began to end the pod.
	deletedAt, killAt time.Duration
	// deleteDeadline is the earliest that a delete has set, and shortenings are the deletes that left less than the pod had.
	deleteDeadline time.Duration
	shortenings    []time.Duration
	// heardDeleteAt is when crishim learned of the first delete, heardGrace the
	// least that it has learned of, and enforcedBy by when it must so have ended the pod.
	// hardBy is the same for a shortened grace or a force delete, which no overtime passes.
	heardDeleteAt, enforcedBy, hardBy time.Duration
	heardGrace                        int64
	// outages are the times without crishim or the runtime, crashes those
	// without crishim, and kubeletRestarts those without the kubelet.
	outages, crashes, kubeletRestarts spans
}

// history is what has been asked of one container.
type history struct {
	// calls has its stops, and hookCalls the execs of its preStop hook.
	calls, hookCalls []*call
	// askedAt is when anyone first turned to it, and endDeadline the first that the pod's end gave it.
	askedAt, endDeadline time.Duration
	hookRuns             []time.Duration
	// stoppedAlone says that a person or a restart has turned to it.
	stoppedAlone bool
	// blamed says that crishim has recorded its kill as its own doing.
	blamed bool
}

func newTruth() truth {
	return truth{deletedAt: never, killAt: never, deleteDeadline: never, heardDeleteAt: never, enforcedBy: never, hardBy: never, heardGrace: -1}
}

func newHistory() history { return history{askedAt: never, endDeadline: never} }

// spans are stretches of time, in the order of their starts.
type spans [][2]time.Duration

// recovery is how long an outage may still show: a retry, and the 2 s that a late SIGTERM gets.
const recovery = 3 * s

// touch reports whether any span, with its recovery, lies between two times.
func (all spans) touch(from, to time.Duration) bool {
	return slices.ContainsFunc(all, func(span [2]time.Duration) bool { return span[0] <= to && span[1]+recovery >= from })
}

// postpone moves a time past the spans that come just before it.
func (all spans) postpone(t time.Duration) time.Duration {
	for _, span := range all {
		if span[0] <= t {
			t = max(t, span[1]+recovery)
		}
	}
	return t
}

// plus adds without overflow.
func plus(t, d time.Duration) time.Duration {
	if t == never || d > never-t {
		return never
	}
	return t + d
}

func (w *world) isEnding() bool { return w.deletedAt != never || w.killAt != never }

func (w *world) trafficUntil() time.Duration { return plus(w.deletedAt, w.Traffic) }

// completedAt is when a job's app finished, if crishim can know.
func (w *world) completedAt() (at time.Duration) {
	for _, c := range w.containers {
		if isApp(c.Name) {
			at = max(at, c.diedAt)
		}
	}
	if !w.Job || !w.Watch {
		return never
	}
	return at
}

func (w *world) noteOutage(length time.Duration) {
	w.outages = append(w.outages, [2]time.Duration{w.now, w.now + length})
}

func (w *world) noteCrash(length time.Duration) {
	w.noteOutage(length)
	w.crashes = append(w.crashes, [2]time.Duration{w.now, w.now + length})
}

func (w *world) noteKubeletRestart(length time.Duration) {
	w.kubeletRestarts = append(w.kubeletRestarts, [2]time.Duration{w.now, w.now + length})
}

func (w *world) noteDelete(seconds int64) {
	if w.isEnding() || seconds < w.Grace {
		w.shortenings = append(w.shortenings, w.now)
	}
	w.deletedAt = min(w.deletedAt, w.now)
	w.deleteDeadline = min(w.deleteDeadline, plus(w.deletedAt, grace.Duration(seconds)))
}

// noteHeard is crishim's watch learning of a delete.
func (w *world) noteHeard(seconds int64) {
	if seconds == w.heardGrace {
		return
	}
	slack := 2500 * time.Millisecond // for a hook's last chance, and 2 s after SIGTERM
	graceful := w.heardGrace < 0 && seconds > 0
	if graceful {
		slack += 4 * s // a deadline that the kubelet keeps by itself is left to it, with its lag
	}
	w.heardDeleteAt, w.heardGrace = min(w.heardDeleteAt, w.now), seconds
	w.enforcedBy = min(w.enforcedBy, plus(max(plus(w.heardDeleteAt, grace.Duration(seconds)), w.now), slack))
	if !graceful {
		w.hardBy = min(w.hardBy, plus(max(plus(w.heardDeleteAt, grace.Duration(seconds)), w.now), slack))
	}
}

func (w *world) noteKubeletTurnsTo(c *container, seconds int64, by origin) {
	if c.askedAt, c.stoppedAlone = min(c.askedAt, w.now), c.stoppedAlone || by != byPodEnd; by == byPodEnd {
		c.endDeadline = min(c.endDeadline, plus(w.now, grace.Duration(seconds)))
	}
}

func (w *world) noteCall(call *call) {
	if c := call.container; call.isStop() {
		c.calls, c.askedAt = append(c.calls, call), min(c.askedAt, w.now)
		c.stoppedAlone = c.stoppedAlone || call.by != byPodEnd
	} else if call.preStop {
		c.hookCalls = append(c.hookCalls, call)
	}
}

func (c *call) deadline() time.Duration { return plus(c.arrived, grace.Duration(c.timeout)) }

// binds reports whether a stop's deadline still counts. One that failed does
// not, nor does one that was cancelled before it did anything, unless it
// overlapped another container's, as only those of a pod's end do.
func (w *world) binds(stop *call) bool {
	c := stop.container
	switch {
	case !stop.ended || stop.code == codes.OK || stop.by == byPodEnd || w.crashes.touch(c.askedAt, stop.endedAt):
		return true
	case stop.code == codes.Canceled && c.termAt <= stop.endedAt, w.isEnding() && min(w.killAt, w.heardDeleteAt) <= stop.endedAt:
		return true
	}
	// A stop that came while it was in flight has repeated it.
	repeated := slices.ContainsFunc(c.calls, func(other *call) bool {
		return other != stop && other.arrived >= stop.arrived && other.arrived <= stop.endedAt
	})
	return repeated || w.meddled()
}

// meddled reports whether a person's stop has run beside a stop of another container.
func (w *world) meddled() bool {
	for _, c := range w.runs {
		for _, stop := range c.calls {
			beside := func(other *container) bool {
				return other != c && other.askedAt != never && (!stop.ended || other.askedAt <= stop.endedAt) && plus(other.diedAt, other.ReplyLag) >= stop.arrived
			}
			if stop.by == byPerson && slices.ContainsFunc(w.runs, beside) {
				return true
			}
		}
	}
	return false
}

// deadline is the earliest that anyone has given a container.
func (w *world) deadline(c *container) time.Duration {
	deadline := min(w.deleteDeadline, c.endDeadline)
	for _, stop := range c.calls {
		if w.binds(stop) {
			deadline = min(deadline, stop.deadline())
		}
	}
	if stages[c.Name] > 0 {
		deadline = min(deadline, plus(w.completedAt(), grace.Duration(w.Grace)))
	}
	return min(deadline, w.ceilingAt())
}

// ceilingAt is the earliest time at which grace.max can have run out.
func (w *world) ceilingAt() time.Duration {
	began := min(w.deletedAt, w.killAt, w.completedAt())
	for _, other := range w.runs {
		began = min(began, other.askedAt)
	}
	if w.Ceiling == 0 {
		return never
	}
	return plus(began, w.Ceiling)
}

// need is what the docs promise a sidecar that is held for its name alone.
func need(c *container) time.Duration {
	if c.Name == "istio-proxy" {
		return 7 * s
	}
	return 15 * s
}

// reserve is the most time before its deadline at which a container may stop waiting.
func (w *world) reserve(c *container, hook bool) time.Duration {
	reserve := need(c)
	switch {
	case hook:
		reserve = max(reserve, 15*s)
	case w.Ordered || !isRegularSidecar(c.Name):
		return grace.Minimum
	}
	for _, other := range w.containers {
		mayBeNative := (isNative(other.Name) && stages[other.Name] > stages[c.Name]) || ((!w.Watch || w.forceMissed) && (other.Hook == sleepHook || !other.running()))
		if other != c && plus(other.diedAt, other.ReplyLag+s) >= w.now && mayBeNative {
			reserve += need(other)
		}
	}
	return reserve
}
