package sim

import (
	"encoding/json"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/ending"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/pods"
)

var (
	epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	boot  = epoch.Add(-time.Hour)
)

// The commands of the two hooks.
const postStart, preStop = "warm-up", "wind-down"

// shim stands in for the owner and the registry, around the real machine.
type shim struct {
	machine *ending.Machine // nil while crishim is down
	process int             // counts crashes, so that a dead process hears nothing
	view    pods.Pod
	calls   []*call
	lastID  ending.CallID
	wake    time.Time
	polling bool
	// ownHooks has, for each hook that crishim began, those who wait for it; nil once it is over.
	ownHooks map[string][]func()
	// cancels ends crishim's own stops, and queued waits in the socket while it is down.
	cancels, queued []func()
}

// call is a caller's StopContainer or, with no container, StopPodSandbox.
type call struct {
	id              ending.CallID
	container       *container
	timeout         int64
	lone            bool
	arrived         time.Duration
	released, ended bool
	cancel          func()
	reply           func(codes.Code)
}

func (w *world) startShim() {
	w.machine, w.ownHooks = &ending.Machine{}, map[string][]func(){}
	w.view = pods.Pod{Sandbox: "sandbox"}
	if w.Job {
		w.view.Annotations = map[string]string{pods.StopOnCompletion: "true"}
	}
	w.list()
	w.sight()
}

// list is the registry listing the runtime.
func (w *world) list() {
	w.view.Containers = nil
	for _, c := range w.containers {
		seen := pods.Container{ID: c.Name, Name: c.Name, State: cri.ContainerState_CONTAINER_EXITED, Grace: w.Grace, Started: epoch}
		if c.running {
			seen.State = cri.ContainerState_CONTAINER_RUNNING
		}
		switch c.Hook {
		case "exec":
			seen.PreStop = &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{preStop}}}
		case "sleep":
			seen.PreStop = &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: int64(c.HookTakes.Seconds())}}
		}
		if !c.Down {
			w.view.Containers = append(w.view.Containers, seen)
		}
	}
}

func (w *world) relist() {
	if w.now < w.runtimeBack {
		w.after(w.runtimeBack-w.now, w.relist)
		return
	}
	w.list()
	w.sight()
}

func (w *world) pollSoon() {
	if w.polling && slices.ContainsFunc(w.view.Containers, func(c pods.Container) bool { return c.Running() != w.find(c.Name).running }) {
		w.polling = false
		w.after(100*time.Millisecond, w.relist)
	}
}

// sight is the watch catching up. A force delete that it missed is only an absence.
func (w *world) sight() {
	if w.Watch && w.machine != nil && !w.forceMissed {
		api := pods.Object{Deletion: w.view.API.Deletion}
		for _, c := range w.containers {
			if isNative(c.Name) {
				api.Native = slices.Insert(api.Native, 0, c.Name)
			} else if api.Regular = append(api.Regular, c.Name); w.Job && !c.running {
				api.Finished = append(api.Finished, c.Name)
			}
		}
		if w.watchGrace >= 0 {
			api.Deletion = api.Deletion.With(epoch.Add(w.now), grace.Clamp(w.watchGrace))
		}
		w.view.API = api
	}
	w.step(ending.Tick{})
}

func (w *world) step(event ending.Event) {
	if w.machine == nil {
		return
	}
	if _, isTick := event.(ending.Tick); !isTick {
		w.log("< %s", describe(event))
	}
	plan, _ := ending.PlanFor(w.view, order.DefaultSidecars())
	outcome := w.machine.Step(ending.Facts{
		Now: epoch.Add(w.now), Pod: w.view, Ceiling: w.Ceiling, Plan: plan,
		Rules: ending.Select(func(rule string) bool { return rule != w.sabotage.Off }),
	}, event)
	if w.sabotage.Spoil != nil {
		w.sabotage.Spoil(&outcome)
	}
	w.checkOutcome(outcome)
	for _, record := range outcome.Records {
		w.log("= %s", describeRecord(record))
	}
	for _, action := range outcome.Actions {
		w.log("> %s", describe(action))
		w.perform(action)
	}
	if wake := outcome.Wake; !wake.IsZero() && !wake.Equal(w.wake) {
		w.after(wake.Sub(epoch)-w.now, func() {
			if w.wake.Equal(wake) {
				w.step(ending.Tick{})
			}
		})
	}
	w.wake, w.polling = outcome.Wake, outcome.Poll
	w.pollSoon()
}

// tell returns a function that steps this process, and no later one.
func (w *world) tell(event func(codes.Code) ending.Event) func(codes.Code) {
	process := w.process
	return func(code codes.Code) {
		if w.process == process {
			w.step(event(code))
		}
	}
}

func (w *world) perform(action ending.Action) {
	switch a := action.(type) {
	case ending.Release:
		w.forward(w.call(a.Call), a.Timeout)
	case ending.Signal:
		returned := w.tell(func(code codes.Code) ending.Event { return ending.SignalReturned{Signal: a, Code: code} })
		w.cancels = append(w.cancels, w.runtimeStop(w.find(a.Container), a.Timeout, returned))
	case ending.RunHook:
		hooks, ended := w.ownHooks, w.tell(func(codes.Code) ending.Event { return ending.HookEnded{Container: a.Container} })
		hooks[a.Container] = []func(){func() { ended(codes.OK) }}
		w.runHook(w.find(a.Container), func() {
			waiting := hooks[a.Container]
			hooks[a.Container] = nil
			for _, f := range waiting {
				f()
			}
		})
	}
}

func (w *world) call(id ending.CallID) *call {
	if i := slices.IndexFunc(w.calls, func(c *call) bool { return c.id == id }); i >= 0 {
		return w.calls[i]
	}
	return nil
}

func (w *world) forward(c *call, timeout int64) {
	if c.released = true; c.container != nil {
		c.cancel = w.runtimeStop(c.container, timeout, func(code codes.Code) { w.end(c, code) })
		return
	}
	code := codes.Unavailable
	if w.now >= w.runtimeBack {
		code = codes.OK
		for _, victim := range w.containers {
			w.kill(victim)
		}
	}
	w.after(0, func() { w.end(c, code) })
}

// arrive delivers a call now, or once crishim is back.
func (w *world) arrive(deliver func()) {
	if w.machine == nil {
		w.queued = append(w.queued, deliver)
		return
	}
	deliver()
}

func (w *world) begin(c *call, event func() ending.Event) *call {
	w.arrive(func() {
		if !c.ended {
			w.lastID++
			c.id, c.arrived, w.calls = w.lastID, w.now, append(w.calls, c)
			w.noteCall(c)
			w.step(event())
		}
	})
	return c
}

func (w *world) stopContainer(target *container, timeout int64, lone bool, reply func(codes.Code)) *call {
	c := &call{container: target, timeout: timeout, lone: lone, reply: reply}
	return w.begin(c, func() ending.Event { return ending.Stop{Call: c.id, Container: target.Name, Timeout: timeout} })
}

func (w *world) stopSandbox(reply func(codes.Code)) *call {
	c := &call{reply: reply}
	return w.begin(c, func() ending.Event { return ending.StopSandbox{Call: c.id} })
}

func (w *world) end(c *call, code codes.Code) {
	if c.ended {
		return
	}
	if c.ended = true; c.cancel != nil {
		c.cancel()
	}
	w.checkReply(c, code)
	w.calls = slices.DeleteFunc(w.calls, func(other *call) bool { return other == c })
	w.step(ending.Returned{Call: c.id, Code: code})
	c.reply(code)
}

// exec is the kubelet's ExecSync of a hook. It returns a way to cut it off.
func (w *world) exec(c *container, command string, ended func()) (abort func()) {
	over, tell := false, func(codes.Code) {}
	finish := func() {
		if !over {
			over = true
			tell(codes.OK)
			ended()
		}
	}
	w.arrive(func() {
		w.cancels = append(w.cancels, finish)
		if waiting, own := w.ownHooks[c.Name]; over {
			return
		} else if own && waiting == nil {
			w.after(0, finish)
			return
		} else if own {
			w.ownHooks[c.Name] = append(waiting, finish)
			return
		}
		w.lastID++
		id := w.lastID
		tell = w.tell(func(codes.Code) ending.Event { return ending.HookEnded{Call: id, Container: c.Name} })
		w.step(ending.HookBegan{Call: id, Container: c.Name, Command: []string{command}})
		if command == preStop {
			w.runHook(c, finish)
		} else {
			c.hookEnds = append(c.hookEnds, finish)
		}
	})
	return finish
}

// crash ends crishim for a while. The socket stays open, so new calls wait.
func (w *world) crash(pause time.Duration) {
	if w.machine == nil {
		return
	}
	saved, worth := w.machine.Save(w.view, boot)
	file, _ := json.Marshal(saved)
	w.machine, w.wake, w.polling, w.ownHooks = nil, time.Time{}, false, map[string][]func(){}
	w.process++
	for _, c := range slices.Clone(w.calls) {
		w.end(c, codes.Unavailable)
	}
	cancels := w.cancels
	w.cancels = nil
	for _, cancel := range cancels {
		cancel()
	}
	w.after(pause, func() {
		w.log("crishim is back")
		w.machine, w.view.API = &ending.Machine{}, pods.Object{}
		if saved = (ending.SavedPod{}); worth && json.Unmarshal(file, &saved) == nil {
			w.machine, w.view = saved.Restore(epoch.Add(w.now), boot)
			w.step(ending.Tick{})
		}
		w.relist()
		queued := w.queued
		w.queued = nil
		for _, deliver := range queued {
			deliver()
		}
	})
}
