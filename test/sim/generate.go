package sim

import (
	"slices"
	"time"

	"pgregory.net/rapid"
)

func tenths(t *rapid.T, label string, most time.Duration) time.Duration {
	const tenth = 100 * time.Millisecond
	return time.Duration(rapid.IntRange(0, int(most/tenth)).Draw(t, label)) * tenth
}

func oneIn(t *rapid.T, n int, label string) bool { return rapid.IntRange(1, n).Draw(t, label) == n }

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

// Histories generates histories.
var Histories = rapid.Custom(func(t *rapid.T) History {
	h := History{
		Grace: oneOf[int64](t, "grace", 30, 60, 12, 8, 3, 1, 600, 9999999999), Ceiling: oneOf(t, "ceiling", 0, 0, 0, 0, 0, 40*s, 10*s, 4*s, s),
		HardGrace: oneIn(t, 6, "hard grace"),
		Watch:     rapid.Bool().Draw(t, "watch"), Kernel: rapid.Bool().Draw(t, "kernel"),
		Job: oneIn(t, 6, "job"), Ordered: oneIn(t, 4, "ordered"), Drain: oneIn(t, 4, "drain"), Deliver: oneIn(t, 4, "deliver"),
		OldKubelet: oneIn(t, 4, "old"), PostStart: oneOf(t, "postStart", 0, 0, 0, 0, 0, 0, 2*s, 6*s, forever),
		KubeletLag: tenths(t, "kubelet lag", 1500*time.Millisecond), WatchLag: tenths(t, "watch lag", 200*time.Millisecond),
	}
	if h.Drain {
		h.Traffic = oneOf(t, "traffic", 4*s, 0, 9*s, forever)
	}
	var present []string
	for _, name := range names {
		if name == "app" || oneIn(t, map[bool]int{false: 2, true: 4}[isNative(name) || name == debugger], name) {
			h.Containers, present = append(h.Containers, drawContainer(t, name)), append(present, name)
		}
	}
	h.Events = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Event { return drawEvent(t, present) }), 1, 6).Draw(t, "events")
	slices.SortStableFunc(h.Events, func(a, b Event) int { return int(a.At - b.At) })
	h.Chatter = h.Drain && oneIn(t, 3, "chatter")
	h.Clients, h.ProxyDrain = oneIn(t, 3, "clients"), oneOf(t, "proxy drain", 0, 0, s/10, 2*s)
	return h
})

func drawContainer(t *rapid.T, name string) Container {
	c := Container{Name: name, Drain: tenths(t, "drain", oneOf(t, "slowness", 10*s, 10*s, 40*s)), Down: isNative(name) && oneIn(t, 4, "down")}
	if oneIn(t, 3, "ignores") {
		c.Drain = -s
	}
	c.DeafUntil = oneOf(t, "deaf", 0, 0, 0, 0, 0, 0, forever, 8*s)
	if c.Hook = oneOf(t, "hook", "", "", "", execHook, sleepHook, revokeHook, quitHook); name == debugger {
		c.Hook = ""
	}
	if c.Hook != "" {
		if c.HookTakes = oneOf(t, "takes", s, 2500*time.Millisecond, 7*s, 20*s, forever); c.Hook == sleepHook {
			c.HookTakes = c.HookTakes.Truncate(s)
		}
	}
	c.ReplyLag = oneOf(t, "reply lag", 0, s/10, 4*s/10, 2*s)
	return c
}

func drawEvent(t *rapid.T, containers []string) Event {
	e := Event{At: s + tenths(t, "at", 20*s), What: oneOf(t, "what",
		deletePod, deletePod, deleteAgain, evict, exit, probeFails, setImage, loneStop, crash, restartKubelet, runtimeAway, loseReplies,
	)}
	switch e.What {
	case deleteAgain:
		e.Seconds = rapid.Int64Range(0, 10).Draw(t, "grace")
	case loneStop:
		e.Seconds, e.For = rapid.Int64Range(-1, 30).Draw(t, "timeout"), tenths(t, "cancel", 3*s)
		fallthrough
	case exit, probeFails:
		e.Container = oneOf(t, "container", containers...)
	case crash, restartKubelet, runtimeAway:
		e.For = s/10 + tenths(t, "for", 3*s)
	}
	return e
}
