package sim

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/stop/machine"
)

var (
	epoch    = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	boot     = epoch.Add(-time.Hour)
	defaults = config.Default()
)

// lookEvery is how often the kernel is read.
const lookEvery = 250 * time.Millisecond

// shim stands in for package runner and the registry, around the real machine.
type shim struct {
	machine *machine.Machine // nil while crishim is down
	process int              // counts crashes, so that a dead process hears nothing
	// upSince is when this process began.
	upSince time.Duration
	view    pods.Pod
	traffic machine.Traffic
	calls   []*call
	// early has the execs that came before their container was listed.
	early                   []*call
	lastID                  machine.CallID
	wake                    time.Time
	polling, watchesTraffic bool
	// hookResults has how crishim's own hooks ended.
	hookResults map[string]codes.Code
	// cancels ends crishim's own calls, and queued waits in the socket while it is down.
	cancels, queued []func()
}

func (w *world) startShim() {
	if w.stock {
		return
	}
	w.machine, w.hookResults = &machine.Machine{}, map[string]codes.Code{}
	w.view = w.newView()
	w.list()
	w.sight()
	for _, c := range w.containers {
		if c.DeafUntil > 0 && w.Kernel {
			w.after(c.DeafUntil, w.tick)
		}
	}
}

func (w *world) newView() pods.Pod {
	pod := pods.Pod{Sandbox: "sandbox", Annotations: map[string]string{}}
	for key, set := range map[string]bool{pods.StopOnCompletion: w.Job, pods.Drain: w.Drain, pods.DeliverSigterm: w.Deliver} {
		if set {
			pod.Annotations[key] = "true"
		}
	}
	if w.Ordered {
		pod.Annotations[order.StopOrder] = "fluentd, istio-proxy"
	}
	return pod
}

// list is the registry listing the runtime, which learns of an exit late.
func (w *world) list() {
	known := w.view
	w.view.Containers = nil
	for _, c := range w.runs {
		seen := pods.Container{ID: c.id, Name: c.Name, State: cri.ContainerState_CONTAINER_RUNNING, Grace: w.Grace}
		if c.startedAt >= w.upSince {
			seen.Started = epoch.Add(c.startedAt)
		}
		if before, ok := known.Container(c.id); ok && !before.Running() || w.now >= plus(c.diedAt, c.ReplyLag) {
			seen.State, seen.Finished = cri.ContainerState_CONTAINER_EXITED, cmp.Or(before.Finished, epoch.Add(w.now))
		}
		if w.now >= plus(c.diedAt, c.ReplyLag+s) {
			seen.StatusRead, seen.Killed, seen.Finished = true, c.death == bySigkill, epoch.Add(c.diedAt)
		}
		switch {
		case c.hasExecHook():
			seen.PreStop = &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: preStopCommand(c.Container)}}
			seen.ExecHook = order.KindOfHook(seen.PreStop.Exec.Command)
		case c.Hook == sleepHook:
			seen.PreStop = &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: int64(c.HookTakes.Seconds())}}
		}
		w.view.Containers = append(w.view.Containers, seen)
	}
}

func (w *world) relist() {
	switch {
	case w.machine == nil:
	case w.away():
		w.after(w.runtimeBack-w.now, w.relist)
	default:
		w.list()
		early := w.early
		w.early = nil
		for _, c := range early {
			exec := c.event().(machine.Exec)
			if exec.Forwarded = true; c.ended {
				exec.Returned = &machine.HookReturned{Call: c.id, Container: c.container.id, Code: c.code}
			}
			w.step(exec)
		}
		w.sight()
	}
}

func (w *world) tellOfStart() { w.relist() }

// tellOfExit is the kernel at once, a poll if one is wanted, and the kubelet's next status call.
func (w *world) tellOfExit(c *container) {
	if w.stock {
		return
	}
	if w.Kernel {
		w.after(0, func() {
			if i := slices.IndexFunc(w.view.Containers, func(seen pods.Container) bool { return seen.ID == c.id }); i >= 0 && w.machine != nil {
				w.view.Containers = slices.Clone(w.view.Containers)
				w.view.Containers[i].State, w.view.Containers[i].Finished = cri.ContainerState_CONTAINER_EXITED, epoch.Add(w.now)
				w.tick()
			}
		})
	}
	w.after(c.ReplyLag+s/10, func() {
		if w.polling {
			w.relist()
		}
	})
	w.after(c.ReplyLag+s, w.relist)
}

// sight is the watch catching up. A force delete that it missed is only an absence.
func (w *world) sight() {
	if w.Watch && w.machine != nil && !w.forceMissed {
		api := pods.Object{Deletion: w.view.API.Deletion}
		for _, c := range w.containers {
			switch {
			case c.Name == debugger:
			case isNative(c.Name):
				api.Native = slices.Insert(api.Native, 0, c.Name)
			case w.Job && !c.running() && !slices.Contains(w.toRestart, c.Name):
				api.Finished = append(api.Finished, c.Name)
				fallthrough
			default:
				api.Regular = append(api.Regular, c.Name)
			}
		}
		if w.watchGrace >= 0 {
			api.Deletion = api.Deletion.With(epoch.Add(w.now), grace.Clamp(w.watchGrace))
			w.noteHeard(w.watchGrace)
		}
		w.view.API = api
	}
	w.tick()
}

func (w *world) facts() machine.Facts {
	cfg := *defaults
	cfg.GraceMax = w.Ceiling
	facts := machine.Facts{
		Now: epoch.Add(w.now), Pod: w.view, Traffic: w.seenTraffic(), Hearing: map[string]machine.Hearing{},
		Rules: machine.Select(func(rule string) bool { return rule != w.sabotage.Off && (rule != machine.Overtime || !w.HardGrace) }),
	}
	facts.Settings, _ = machine.SettingsFor(w.view, &cfg)
	for _, c := range w.containers {
		if deaf := w.now < c.DeafUntil; w.Kernel {
			facts.Hearing[c.id] = machine.Hearing{At: epoch.Add(w.upSince), Deaf: deaf, Handles: !deaf}
		}
	}
	if w.sabotage.Mislead != nil {
		w.sabotage.Mislead(&facts)
	}
	return facts
}

func (w *world) tick() { w.step(machine.Tick{}) }

func (w *world) step(event machine.Event) {
	if w.machine == nil {
		return
	}
	if _, isTick := event.(machine.Tick); !isTick {
		w.log("< %s", described{event})
	}
	if w.Drain && w.view.Deleted() && !w.watchesTraffic {
		w.watchTraffic()
	}
	outcome := w.machine.Step(w.facts(), event)
	if w.sabotage.Spoil != nil {
		w.sabotage.Spoil(&outcome)
	}
	for _, record := range outcome.Records {
		w.log("= %s", described{record})
	}
	w.checkOutcome(outcome)
	if wake := outcome.Wake; !wake.IsZero() && !wake.Equal(w.wake) {
		w.after(wake.Sub(epoch)-w.now, func() {
			if w.wake.Equal(wake) {
				w.tick()
			}
		})
	}
	w.wake, w.polling = outcome.Wake, len(outcome.Awaited) > 0
	for _, action := range outcome.Actions {
		w.log("> %s", described{action})
		w.perform(action)
	}
}

// inThisProcess returns f, made to do nothing after a crash.
func (w *world) inThisProcess(f func()) func() {
	process := w.process
	return func() {
		if w.process == process {
			f()
		}
	}
}

func (w *world) callArrived(c *call) {
	if c.container != nil {
		if seen, known := w.view.Container(c.container.id); c.exec && (!known || seen.Seeded) { // the runtime is away
			w.early = append(w.early, c)
			w.forward(c, 0)
			return
		}
	}
	w.step(c.event())
}

func (w *world) callEnded(c *call) {
	if c.exec {
		w.step(machine.HookReturned{Call: c.id, Container: c.container.id, Code: c.code})
		return
	}
	if c.container == nil && c.code == codes.OK {
		w.view.Stopped = true
	}
	w.step(machine.Returned{Call: c.id, Code: c.code})
}

func (w *world) perform(action machine.Action) {
	switch a := action.(type) {
	case machine.Release:
		w.forward(w.call(a.Call), a.Timeout)
	case machine.ShareHook:
		c, code := w.call(a.Call), w.hookResults[a.Container]
		c.released = true
		w.after(0, func() { w.end(c, code) })
	case machine.Signal:
		w.cancels = append(w.cancels, w.runtimeStop(w.withID(a.Container), a.Timeout, func(code codes.Code) {
			w.step(machine.SignalReturned{Signal: a, Code: code})
		}))
	case machine.RunHook:
		w.runHook(w.withID(a.Container))
	case machine.DrainProxy:
		w.drainProxy(w.withID(a.Container))
	case machine.Deliver:
		if c := w.withID(a.Container); c.hookActs() && c.hookAt != never {
			w.fail("never twice", "%s gets a signal that its hook may have sent", c.id)
		} else if c.DeafUntil == forever && c.running() {
			w.hear(c)
			w.after(0, w.inThisProcess(func() { w.step(machine.Delivered{Container: c.id, Processes: 1}) }))
		}
	case machine.Reach: // no container here has a launcher, and the runtime is as quick as the kernel
		w.after(0, w.inThisProcess(func() { w.step(machine.ReachEnded{Container: a.Container}) }))
	case machine.Repeat:
		if c := w.withID(a.Container); c.running() {
			w.hear(c)
		}
	}
}

func (w *world) runHook(c *container) {
	returned := func(code codes.Code) {
		w.hookResults[c.id] = code
		w.step(machine.HookReturned{Container: c.id, Code: code})
	}
	if c.hasExecHook() {
		w.cancels = append(w.cancels, w.runtimeExec(c, true, returned))
		return
	}
	c.hookAt = min(c.hookAt, w.now)
	sleep := &work{c, returned} // among the execs, so that it ends with its container
	w.execs, w.cancels = append(w.execs, sleep), append(w.cancels, func() { drop(&w.execs, sleep) })
	w.after(c.HookTakes, func() { finish(&w.execs, sleep, codes.OK) })
}

// crash ends crishim for a while. The socket stays open, so new calls wait.
func (w *world) crash(pause time.Duration) {
	if w.machine == nil {
		return
	}
	w.noteCrash(pause)
	saved, worth := w.machine.Save(w.view, boot)
	file, _ := json.Marshal(saved)
	w.machine, w.wake, w.polling = nil, time.Time{}, false
	w.traffic, w.watchesTraffic = machine.Traffic{}, false
	w.process, w.early = w.process+1, nil
	for _, c := range slices.Clone(w.calls) {
		w.end(c, codes.Unavailable)
	}
	for _, cancel := range w.cancels {
		cancel()
	}
	w.cancels = nil
	w.after(pause, func() {
		w.log("crishim is back")
		w.machine, w.view, w.upSince = &machine.Machine{}, w.newView(), w.now
		if saved = (machine.SavedPod{}); worth && json.Unmarshal(file, &saved) == nil {
			w.machine, w.view = saved.Restore(epoch.Add(w.now), boot)
			w.tick()
		}
		w.relist()
		queued := w.queued
		w.queued = nil
		for _, deliver := range queued {
			deliver()
		}
	})
}
