package runner

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/node/kernel"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/stop/machine"
	"github.com/crishim/crishim/internal/wire"
)

const (
	// recordEvery is how often traffic is read where no hold depends on it.
	recordEvery = time.Second
	// strandedEvery is the same where a held proxy has clients. Their requests fail until the next look.
	strandedEvery = 5 * time.Millisecond
	// busyFactor is how much sooner a look follows one that found many packets.
	busyFactor = 5
	// openLimit is how long a stop waits for the watch to begin. Only
	// before the server exits can it see which requests are under way.
	openLimit = 30 * time.Millisecond
)

// trafficWatch is what an owner and its watchTraffic tell each other. The owner's lock guards it.
type trafficWatch struct {
	seen machine.Traffic
	// begun is nil until there is a watch, and is closed once that sees packets, or has failed.
	begun chan struct{}
	// lookNow has the traffic read ahead of its time.
	lookNow chan struct{}

	// These are of the machine's last step.
	settings  machine.Settings
	mayStrand []string
	podEnds   bool
}

// follow takes in a step of the machine.
func (w *trafficWatch) follow(facts machine.Facts, outcome machine.Outcome) {
	if !slices.Equal(w.mayStrand, outcome.MayStrand) || (!w.podEnds && outcome.Sign.Certain()) {
		select {
		case w.lookNow <- struct{}{}:
		default:
		}
	}
	w.settings, w.mayStrand, w.podEnds = facts.Settings, outcome.MayStrand, w.podEnds || outcome.Sign.Certain()
}

// awaitProxysStop lets the stop of a proxy that has a drain command, or the sight of a delete, come before a sibling's
// stop. The kubelet sends the two at once, and an app that is alone in stopping would not wait for that command.
func (t *Terminator) awaitProxysStop(ctx context.Context, pod pods.Pod, id string, stopCame time.Time) {
	isProxy := func(c pods.Container) bool {
		return c.ID != id && c.Running() && order.Proxies[c.Name].DrainCommand != nil
	}
	if t.boot.Kernel == nil || !t.env.Enforced(machine.StopOrder) || !slices.ContainsFunc(pod.Containers, isProxy) {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, stopCame.Add(calls.Patience(ctx, openLimit)))
	defer cancel()
	t.env.Pods.AwaitPod(ctx, pod.Sandbox, func(pod pods.Pod) bool { return pod.Sign != pods.NoSign })
}

// awaitTrafficWatch lets a watch that is about to begin come before a stop.
func (t *Terminator) awaitTrafficWatch(ctx context.Context, sandbox string, stopCame time.Time) {
	var begun chan struct{}
	t.with(sandbox, func(o *owner) { begun = o.senses.traffic.begun })
	if begun != nil {
		select {
		case <-begun:
		case <-time.After(time.Until(stopCame.Add(calls.Patience(ctx, openLimit)))):
		}
	}
}

// watchTraffic tells the machine of the requests that reach a pod for as long as it seems to be ending.
// It then records what was lost. w is the owner's trafficWatch as it was at the start.
func (o *owner) watchTraffic(ctx context.Context, w trafficWatch) {
	pod, _ := o.env.Pods.Pod(o.sandbox)
	network, err := o.openNetwork(ctx)
	if err != nil {
		close(w.begun)
		o.cannotSeeTraffic(ctx, pod, err)
		return
	}
	defer network.Close()
	tally, begin := newTally(), sync.OnceFunc(func() { close(w.begun) })
	defer begin()
	for first := true; ; first = false {
		if current, known := o.env.Pods.Pod(o.sandbox); known {
			pod = current
		}
		seenUpTo := time.Now()
		found, err := network.Look(monitoringOf(pod, w.settings.Drain.Enabled))
		if first {
			tally.owners = o.ownersOf(pod, found.Ports)
		}
		if err != nil {
			o.sense(ctx, func(s *senses) bool { s.traffic.seen = machine.Traffic{Unseen: err.Error()}; return true })
			break
		}
		seen := tally.add(found, w.settings.Plan, seenUpTo)
		o.sense(ctx, func(s *senses) bool {
			last := s.traffic.seen
			news := s.traffic.settings.Drain.Enabled || last.Opening || seen.UnderWay != last.UnderWay ||
				!slices.Equal(seen.Stranded, last.Stranded) || !slices.Equal(seen.InUse, last.InUse)
			s.traffic.seen = seen
			w = s.traffic
			return news
		})
		if begin(); ctx.Err() != nil { // that was the last look
			break
		}
		select {
		case <-ctx.Done():
		case <-w.lookNow:
		case <-time.After(w.nextLook(found.Busy)):
		}
	}
	// After a freeze the next process sees the rest, and records that.
	if record := tally.record(pod.Deleted()); !o.frozen.Load() && (pod.Deleted() || (w.podEnds && record.TakeRequests != nil)) {
		o.env.Record(pod.Stamp(record))
	}
}

// nextLook is how long to wait for it.
func (w *trafficWatch) nextLook(busy bool) time.Duration {
	every := recordEvery
	if w.settings.Drain.Enabled || w.mayStrand != nil {
		every = lookEvery
	}
	switch {
	case slices.ContainsFunc(w.mayStrand, func(id string) bool { return slices.Contains(w.seen.InUse, id) }):
		return strandedEvery
	case busy:
		return every / busyFactor
	}
	return every
}

// cannotSeeTraffic tells the machine so, and records that any container may be the one that takes requests.
func (o *owner) cannotSeeTraffic(ctx context.Context, pod pods.Pod, why error) {
	o.sense(ctx, func(s *senses) bool { s.traffic.seen = machine.Traffic{Unseen: why.Error()}; return true })
	if len(pod.Containers) > 1 && pod.Sign.Certain() && !errors.Is(why, errNoKernel) && ctx.Err() == nil {
		record := journal.Record{Event: journal.Traffic, Code: journal.TrafficUnseen}
		for _, c := range pod.Containers {
			record.TakeRequests = append(record.TakeRequests, c.Name)
		}
		o.env.Record(pod.Stamp(record))
	}
}

func (o *owner) openNetwork(ctx context.Context) (Network, error) {
	if o.boot.Kernel == nil {
		return nil, errNoKernel
	}
	for {
		network, err := o.boot.Kernel.OpenNetwork(ctx, o.env.Runtime, o.sandbox)
		if !isPassing(err) || !pause(ctx) {
			return network, err
		}
	}
}

func monitoringOf(pod pods.Pod, drains bool) kernel.Monitoring {
	monitoring := kernel.Monitoring{ProbesUnknown: pod.API.Regular == nil, Drains: drains}
	for _, probe := range pod.API.Probes {
		monitoring.Probes = append(monitoring.Probes, kernel.Probe(probe))
	}
	for _, c := range pod.Containers {
		monitoring.Ports = append(monitoring.Ports, order.Proxies[c.Name].MonitoringPorts...)
	}
	return monitoring
}

// ownersOf finds whose each port is, in a pod of several containers. One
// that cannot be looked into may have any port that no other is seen to have.
func (o *owner) ownersOf(pod pods.Pod, ports []kernel.Port) portOwners {
	if len(pod.Containers) < 2 || len(ports) == 0 {
		return nil
	}
	var sockets []uint32
	for _, port := range ports {
		sockets = append(sockets, port.Socket)
	}
	owners, unseen := portOwners{}, []pods.Container(nil)
	for _, c := range pod.Containers {
		held, err := []uint32(nil), errUnpinned
		if process := o.pins.opened(o.sandbox, c.ID); process != nil {
			held, err = process.Holds(sockets)
		}
		if err != nil && c.Running() {
			unseen = append(unseen, c)
		}
		for _, socket := range held {
			owners[socket] = append(owners[socket], c)
		}
	}
	for _, socket := range sockets {
		if owners[socket] == nil {
			owners[socket] = unseen
		}
	}
	return owners
}

// drainProxy carries out a DrainProxy.
func (o *owner) drainProxy(ctx context.Context, c pods.Container) {
	ctx, cancel := context.WithTimeout(ctx, 2*machine.ProxyDrainLimit) // the runtime ends the command first
	defer cancel()
	request := &cri.ExecSyncRequest{ContainerId: c.ID, Cmd: order.Proxies[c.Name].DrainCommand, Timeout: int64(machine.ProxyDrainLimit.Seconds())}
	result := hookReturned(0, c.ID, o.env.Runtime(ctx, cri.RuntimeService_ExecSync_FullMethodName, wire.Encode(request)))
	o.Terminator.dispatch(o.sandbox, machine.ProxyDrained{Container: c.ID, Code: result.Code, ExitCode: result.ExitCode})
}
