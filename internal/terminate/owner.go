package terminate

import (
	"cmp"
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/ending"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/pods"
	"github.com/crishim/crishim/internal/rule"
	"github.com/crishim/crishim/internal/wire"
)

const (
	pollEvery   = 100 * time.Millisecond
	pollTimeout = 2 * time.Second
)

// owner runs the machines of one sandbox. It has no goroutine: whoever brings
// an event takes its lock, and nothing that waits is done under it.
type owner struct {
	*Terminator
	sandbox string

	mu sync.Mutex
	// live has the enforced rules. shadow has the observed ones as well, and
	// sees the same events; of all that it decides, only records are kept.
	live, shadow ending.Machine
	waiting      map[ending.CallID]chan ending.Release // closed, with no value, to forward untouched
	hooks        map[string]*hookRun                   // crishim's own, by container
	timer        *time.Timer
	// poll says that a machine wants polling, and polling that it is under way.
	poll, polling bool
	retired       bool
}

// dispatch needs mu. If a machine panics, its pod's calls are forwarded untouched.
func (o *owner) dispatch(event ending.Event) {
	if !o.frozen.Load() && (o.breaker.Off() || !o.breaker.Do(func() { o.step(event) })) {
		o.retire()
	}
}

func (o *owner) step(event ending.Event) {
	facts, observed, problems := o.facts()
	outcome := o.live.Step(facts, event)
	for _, record := range outcome.Records {
		o.env.Record(facts.Pod.Stamp(record))
	}
	saved, worth := o.live.Save(facts.Pod, o.store.boot.At)
	o.store.put(o.sandbox, saved, worth)
	for _, action := range outcome.Actions {
		o.perform(facts.Pod, action)
	}
	if _, isHook := event.(ending.HookBegan); !isHook && facts.Rules|observed != 0 {
		o.warnOnce(facts.Pod, problems)
	}

	shadowWake := o.observe(facts, observed, event)
	wake := grace.Earliest(outcome.Wake, shadowWake)
	if o.live.Idle() && o.shadow.Idle() && wake.IsZero() {
		o.retire()
		return
	}
	o.sleep()
	if !wake.IsZero() {
		o.timer = time.AfterFunc(time.Until(wake), func() { o.Terminator.dispatch(o.sandbox, ending.Tick{}) })
	}
	if o.poll = outcome.Poll; o.poll && !o.polling {
		o.polling = true
		o.env.Go(o.pollRuntime)
	}
}

// facts gathers the enforced rules' view, and says which rules only observe.
func (o *owner) facts() (facts ending.Facts, observed ending.RuleSet, problems []string) {
	pod, _ := o.env.Pods.Pod(o.sandbox)
	cfg := o.env.Config()
	inMode := func(mode config.Mode) ending.RuleSet {
		return ending.Select(func(name string) bool { return rule.ModeFor(cfg, name, pod) == mode })
	}
	plan, problems := ending.PlanFor(pod, cfg.Sidecars)
	facts = ending.Facts{Now: time.Now(), Pod: pod, Rules: inMode(config.Enforce), Ceiling: cfg.Ceiling(pod.Namespace), Plan: plan}
	return facts, inMode(config.Observe), problems
}

// observe records what the observed rules would have done.
func (o *owner) observe(facts ending.Facts, observed ending.RuleSet, event ending.Event) (wake time.Time) {
	if observed == 0 {
		o.shadow = ending.Machine{}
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

func (o *owner) perform(pod pods.Pod, action ending.Action) {
	switch action := action.(type) {
	case ending.Release:
		if waiter := o.waiting[action.Call]; waiter != nil {
			delete(o.waiting, action.Call)
			waiter <- action
		}
	case ending.Signal:
		o.env.Go(func(ctx context.Context) { o.signal(ctx, action) })
	case ending.RunHook:
		c, _ := pod.Container(action.Container)
		run := &hookRun{rule: action.Rule, done: make(chan struct{})}
		o.hooks[c.ID] = run
		o.hooksRunning.Add(1)
		o.env.Go(func(ctx context.Context) {
			defer o.hooksRunning.Add(-1)
			defer o.Terminator.dispatch(o.sandbox, ending.HookEnded{Container: c.ID})
			o.runHook(ctx, pod, c, run)
		})
	}
}

func (o *owner) signal(ctx context.Context, signal ending.Signal) {
	ctx, cancel := context.WithTimeout(ctx, grace.Duration(signal.Timeout)+ending.GiveUpAfter)
	defer cancel()
	request := wire.Encode(&cri.StopContainerRequest{ContainerId: signal.Container, Timeout: signal.Timeout})
	reply := o.env.Runtime(ctx, cri.RuntimeService_StopContainer_FullMethodName, request)
	o.Terminator.dispatch(o.sandbox, ending.SignalReturned{Signal: signal, Code: status.Code(reply.Err)})
}

// pollRuntime lists the pod's containers while a machine asks for it. The
// registry tells of any change.
func (o *owner) pollRuntime(ctx context.Context) {
	for polling := true; polling; {
		refresh, cancel := context.WithTimeout(ctx, pollTimeout)
		_ = o.env.Pods.Refresh(refresh, o.sandbox) // every wait has its own bound
		cancel()
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollEvery):
		}
		o.mu.Lock()
		o.polling, polling = o.poll, o.poll
		o.mu.Unlock()
	}
}

// sleep needs mu.
func (o *owner) sleep() {
	if o.poll = false; o.timer != nil {
		o.timer.Stop()
	}
}

// retire needs mu. A later event for the sandbox gets a new owner.
func (o *owner) retire() {
	o.sleep()
	for _, waiter := range o.waiting {
		close(waiter)
	}
	o.waiting, o.retired = nil, true
	o.store.put(o.sandbox, ending.SavedPod{}, false)
	o.Terminator.mu.Lock()
	defer o.Terminator.mu.Unlock()
	delete(o.owners, o.sandbox)
}

func (o *owner) describe() (status ending.Status) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.breaker.Do(func() {
		facts, _, _ := o.facts()
		status = o.live.Describe(facts)
	})
	return status
}

// BadAnnotation is the rule named in warnings about a pod's annotations.
const BadAnnotation = "annotation"

func (t *Terminator) warnOnce(pod pods.Pod, problems []string) {
	for _, problem := range problems {
		if seen, _ := t.warned.ContainsOrAdd(cmp.Or(pod.UID, pod.Sandbox)+problem, struct{}{}); !seen {
			t.env.Record(pod.Stamp(journal.Record{Event: journal.Warning, Rule: BadAnnotation, Reason: problem}))
		}
	}
}
