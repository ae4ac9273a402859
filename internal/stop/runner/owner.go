package runner

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/stop/machine"
	"github.com/crishim/crishim/internal/stop/prestop"
	"github.com/crishim/crishim/internal/wire"
)

// owner runs the machines of one sandbox. It has no goroutine: whoever brings
// an event takes its lock, and nothing that waits is done under it.
type owner struct {
	*Terminator
	sandbox string

	mu sync.Mutex
	// live has the enforced rules. shadow has the observed ones as well, and
	// sees the same events; of all that it decides, only records are kept.
	live, shadow machine.Machine
	waiting      map[machine.CallID]chan verdict // closed to forward untouched
	hookReplies  map[string]proxy.Reply          // of crishim's own runs, by container
	workers      map[string]workersGate          // by container
	timer        *time.Timer
	stopPoll     func() // nil unless the runtime is polled
	senses       senses
	retired      bool
	// owesWarnings says that the pod began to end before the watch had listed it.
	owesWarnings bool
}

// dispatch needs mu. If a machine panics, its pod's calls are forwarded untouched.
func (o *owner) dispatch(event machine.Event) {
	switch pod, _ := o.env.Pods.Pod(o.sandbox); {
	case o.frozen.Load():
	case !o.has(pod.UID):
		o.standAside()
	case o.breaker.Off() || !o.stepAside(event):
		o.retire()
	}
}

// standAside leaves a pod to the process that has it, but keeps what TakeUp has just read.
func (o *owner) standAside() {
	for call := range o.waiting {
		o.answer(call, verdict{})
	}
	if o.live.Idle() {
		o.retire()
	}
}

// stepAside steps on a goroutine of its own. A step needs a deep stack, which each of the
// many goroutines that wait for an ending pod would otherwise grow, and keep.
func (o *owner) stepAside(event machine.Event) (ok bool) {
	var stepping sync.WaitGroup
	stepping.Go(func() { ok = o.breaker.Do(func() { o.step(event) }) })
	stepping.Wait()
	return ok
}

func (o *owner) step(event machine.Event) {
	facts, observed, problems := o.facts()
	outcome := o.live.Step(facts, event)
	for _, record := range outcome.Records {
		o.env.Record(facts.Pod.Stamp(record))
	}
	saved, worth := o.live.Save(facts.Pod, o.boot.At)
	o.deadlines.put(o.sandbox, saved, worth)
	o.env.Pods.SetSign(o.sandbox, outcome.Sign)
	o.env.Pods.SetKills(o.sandbox, o.live.Kills(facts))
	for _, action := range outcome.Actions {
		o.perform(facts, action)
	}
	if inUse := facts.Rules | observed; inUse != 0 {
		o.attend(facts, outcome, inUse.On(machine.Drain) || inUse.On(machine.StopOrder))
		o.warnOfAnnotations(facts, problems, outcome.Sign != pods.NoSign || len(facts.Pod.API.Finished) > 0)
	}

	wake := grace.Earliest(outcome.Wake, o.observe(facts, observed, event))
	if o.live.Idle() && o.shadow.Idle() && wake.IsZero() {
		o.retire()
		return
	}
	if o.stopTimer(); !wake.IsZero() {
		o.timer = time.AfterFunc(time.Until(wake), func() { o.Terminator.dispatch(o.sandbox, machine.Tick{}) })
	}
	o.setPolling(slices.ContainsFunc(outcome.Awaited, func(id string) bool { return !o.senses.hearsExit(id) }))
}

// warnOfAnnotations waits for a new watch, which has the pod's spec and its latest annotations.
func (o *owner) warnOfAnnotations(facts machine.Facts, problems order.Problems, ends bool) {
	switch {
	case !facts.Pod.Running(): // it may lack some of its containers
		if o.owesWarnings {
			o.warnOnce(facts.Pod, problems.InText)
		}
	case !ends:
	case facts.AwaitsWatch():
		o.owesWarnings = true
	default:
		o.warnOnce(facts.Pod, slices.Concat(problems.InText, problems.WithPod))
	}
}

// facts gathers the enforced rules' view, and says which rules only observe.
func (o *owner) facts() (facts machine.Facts, observed machine.RuleSet, problems order.Problems) {
	pod, _ := o.env.Pods.Pod(o.sandbox)
	cfg := o.env.Config()
	inMode := func(mode config.Mode) machine.RuleSet {
		return machine.Select(func(name string) bool { return rules.ModeFor(cfg, name, pod) == mode })
	}
	settings, problems := machine.SettingsFor(pod, cfg)
	return machine.Facts{
		Now: time.Now(), Pod: pod, Rules: inMode(config.Enforce), Settings: settings, Hearing: o.senses.hearing, Traffic: o.senses.traffic.seen,
		WatchBegan: o.watchBegan,
	}, inMode(config.Observe), problems
}

// observe records what the observed rules would have done.
func (o *owner) observe(facts machine.Facts, observed machine.RuleSet, event machine.Event) (wake time.Time) {
	if observed == 0 {
		o.shadow = machine.Machine{}
		return time.Time{}
	}
	facts.Rules |= observed
	outcome := o.shadow.Step(facts, event)
	for _, record := range outcome.Records {
		if record.Intervened() && (observed.On(record.Rule) || observed.On(record.LimitedBy)) {
			record.Observed = true
			o.env.Record(facts.Pod.Stamp(record))
		}
	}
	return outcome.Wake
}

func (o *owner) perform(facts machine.Facts, action machine.Action) {
	pod := facts.Pod
	switch action := action.(type) {
	case machine.Release:
		o.answer(action.Call, verdict{released: true, timeout: action.Timeout, workers: o.workers[action.Container]})
	case machine.ShareHook:
		o.answer(action.Call, verdict{shared: new(o.hookReplies[action.Container])})
	case machine.Reach:
		o.beginReach(action)
	case machine.Signal:
		workers := o.workers[action.Container]
		o.env.Go(func(ctx context.Context) {
			if action.Timeout > 0 { // at a force delete, no other look has come yet
				o.lookBeforeStop(ctx, o.sandbox, action.Container, facts.Now)
				o.Terminator.dispatch(o.sandbox, machine.Tick{})
			}
			o.signal(ctx, action, workers)
		})
	case machine.RunHook:
		c, _ := pod.Container(action.Container)
		o.hooksRunning.Add(1)
		o.env.Go(func(ctx context.Context) { o.runHook(ctx, c) })
	case machine.DrainProxy:
		c, _ := pod.Container(action.Container)
		o.env.Go(func(ctx context.Context) { o.drainProxy(ctx, c) })
	case machine.Deliver:
		o.env.Go(func(ctx context.Context) { o.deliver(ctx, action.Container) })
	case machine.Repeat:
		o.env.Go(func(ctx context.Context) { o.repeat(ctx, action.Container) })
	}
}

func (o *owner) answer(call machine.CallID, v verdict) {
	if waiter := o.waiting[call]; waiter != nil {
		delete(o.waiting, call)
		waiter <- v
	}
}

func (o *owner) signal(ctx context.Context, signal machine.Signal, workers workersGate) {
	ctx, cancel := context.WithTimeout(ctx, grace.Duration(signal.Timeout)+machine.GiveUpAfter)
	defer cancel()
	request := wire.Encode(&cri.StopContainerRequest{ContainerId: signal.Container, Timeout: workers.pass(ctx, signal.Timeout)})
	o.pins.noteStop(o.sandbox, signal.Container)
	reply := o.env.Runtime(ctx, cri.RuntimeService_StopContainer_FullMethodName, request)
	o.Terminator.dispatch(o.sandbox, machine.SignalReturned{Signal: signal, Code: status.Code(reply.Err)})
}

// execReplyLimit is how far an exec's reply may trail its container's exit.
const execReplyLimit = 5 * time.Second

// runHook runs a container's preStop hook, for no longer than the container
// lives. An exec may have ended the container itself, so its reply is waited for.
func (o *owner) runHook(ctx context.Context, c pods.Container) {
	defer o.hooksRunning.Add(-1)
	running, stop := o.whileRunning(ctx, c.ID)
	defer stop()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(running, func() {
		if c.PreStop.Exec != nil {
			time.AfterFunc(execReplyLimit, cancel)
		} else {
			cancel()
		}
	})()
	reply := prestop.Run(calls.With(ctx, calls.Exec{Kind: calls.PreStop}), o.env.Runtime, o.sandbox, c)
	o.with(o.sandbox, func(current *owner) {
		current.hookReplies[c.ID] = reply
		current.dispatch(hookReturned(0, c.ID, reply))
	})
}

// whileRunning returns a context that ends with a container.
func (o *owner) whileRunning(ctx context.Context, id string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	o.env.Go(func(context.Context) {
		defer cancel()
		o.env.Pods.AwaitPod(ctx, o.sandbox, func(pod pods.Pod) bool {
			c, _ := pod.Container(id)
			return !c.Running()
		})
	})
	return ctx, cancel
}

// The methods below need mu, but for describe.

func (o *owner) stopTimer() {
	if o.timer != nil {
		o.timer.Stop()
	}
}

func (o *owner) setPolling(wanted bool) {
	switch {
	case wanted && o.stopPoll == nil:
		o.stopPoll = o.env.Pods.Poll(o.sandbox)
	case !wanted && o.stopPoll != nil:
		o.stopPoll()
		o.stopPoll = nil
	}
}

// retire ends the owner. A later event for the sandbox gets a new one.
func (o *owner) retire() {
	o.stopTimer()
	o.setPolling(false)
	o.senses.stop()
	for _, waiter := range o.waiting {
		close(waiter)
	}
	o.waiting, o.retired = nil, true
	o.deadlines.put(o.sandbox, machine.SavedPod{}, false)
	o.env.Pods.SetSign(o.sandbox, pods.NoSign)
	o.env.Pods.SetKills(o.sandbox, nil)
	o.Terminator.mu.Lock()
	defer o.Terminator.mu.Unlock()
	delete(o.owners, o.sandbox)
}

func (o *owner) describe() (status machine.Status) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.breaker.Do(func() {
		facts, _, _ := o.facts()
		status = o.live.Describe(facts)
	})
	return status
}
