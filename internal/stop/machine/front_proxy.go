package machine

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/order"
)

// SIGTERM is also what has a proxy send its kept-alive clients away, so a held one
// would go on taking requests for an app that has closed its port. Where the proxy
// has a command that begins its drain, crishim runs that. Otherwise the hold ends
// once the proxy is stranded: clients use it, and the server behind it is gone.

const (
	// ProxyDrainLimit is how long that command may take.
	ProxyDrainLimit = 5 * time.Second
	// proxyWait is how long the app waits for it, and then for the clients to leave.
	proxyWait = time.Second
)

// DrainProxy runs the DrainCommand of a container in order.Proxies. It ends with a ProxyDrained.
type DrainProxy struct{ Container string }

func (DrainProxy) action() {}

// ProxyDrained ends a DrainProxy.
type ProxyDrained struct {
	Container string
	Code      codes.Code
	ExitCode  int32
}

// proxyDrain is what has become of a container's drain command.
type proxyDrain struct {
	// rule is that of the hold for which it was run, at askedAt.
	rule          string
	askedAt       time.Time
	begun, failed bool
	begunAt       time.Time
}

func (e ProxyDrained) apply(s *step) {
	c := s.container(e.Container)
	if c.proxyDrain.askedAt.IsZero() {
		return
	}
	d := &s.change(c.ID).proxyDrain
	if d.begun = e.Code == codes.OK && e.ExitCode == 0; d.begun {
		d.begunAt = s.Now
	}
	record := journal.Record{Event: journal.Originated, Method: execSync, Rule: d.rule, Code: journal.ProxyDrainBegun, Reason: "it was told to send its clients away"}
	if d.failed = !d.begun; d.failed {
		record.Code, record.Reason = journal.ProxyDrainFailed, "the command that would have it send its clients away failed"
	}
	if d.failed && e.Code == codes.OK {
		record.ExitCode = &e.ExitCode
	}
	s.record(c, record)
}

// isLong reports whether a hold waits for the app or for its clients.
func (h hold) isLong() bool { return h.kind == forExit || h.kind == forTraffic || h.kind == forFloor }

// owesProxyDrain reports whether a container's drain command is still to be run. That takes
// the place of its SIGTERM, so it comes after its own hook. Nothing undoes it, so a restart gets none.
func (v view) owesProxyDrain(c container) bool {
	return order.Proxies[c.Name].DrainCommand != nil && c.proxyDrain.askedAt.IsZero() && c.preStop.outcome != owed &&
		v.machine.pod.sign.Certain() && v.Plan.Follower(c.Name) && !v.Plan.Native(c.Name)
}

// sendsClientsAway reports whether its drain command has worked, or still may.
func (v view) sendsClientsAway(c container) bool {
	d := c.proxyDrain
	return d.begun || (!d.failed && v.before(d.askedAt.Add(ProxyDrainLimit)))
}

// awaitProxyDrain keeps the app listening until a proxy that has clients has had its drain
// command, and a moment more: the proxy tells a client to leave with its next answer.
func awaitProxyDrain(v view, c container) hold {
	for proxy := range v.containers {
		comes := (v.owesProxyDrain(proxy) && proxy.PreStop == nil) || v.sendsClientsAway(proxy)
		inUse := slices.Contains(v.Traffic.InUse, proxy.ID) || v.Traffic.Opening
		if comes && proxy.alive() && proxy.phase != signalled && !v.Plan.Sidecar(c.Name) && v.Plan.Before(c.Name, proxy.Name) && inUse {
			return hold{kind: forProxy, until: cmp.Or(proxy.proxyDrain.begunAt, c.waitingSince()).Add(proxyWait)}
		}
	}
	return hold{}
}

// finishAnswers holds a proxy that has had its drain command while it still sends answers, for as long as its
// drain would have taken. SIGTERM now ends it at once, and a slow client may not have all that the app has left it.
func finishAnswers(v view, c container) hold {
	if !c.proxyDrain.begun || !v.Traffic.UnderWay {
		return hold{}
	}
	return hold{kind: forAnswers, until: c.proxyDrain.begunAt.Add(v.Plan.Need(c.Name))}
}

// mayStrand reports whether only the end of its hold would make a container's clients leave a server that is stopping.
func (v view) mayStrand(c container) bool {
	return !v.owesProxyDrain(c) && !v.sendsClientsAway(c) && v.any(func(app container) bool {
		return app.Name != c.Name && v.Plan.TakesPart(app.Name) && !v.Plan.Follower(app.Name) && v.mayHaveClosedPort(app)
	})
}

// mayHaveClosedPort is false for a container that nothing has told to stop yet.
func (v view) mayHaveClosedPort(c container) bool {
	if !c.alive() {
		return !v.any(func(successor container) bool { return successor.Name == c.Name && successor.alive() })
	}
	httpHook := c.hasSilentHook() && !c.hasSleepHook()
	return c.phase == signalled || httpHook || (c.ExecHook > order.OnlyWaits && !c.preStop.began.IsZero())
}

func (v view) stranded(c container) bool {
	return slices.Contains(v.Traffic.Stranded, c.ID) && v.mayStrand(c)
}

// signalIsUrgent reports whether a container is released while clients use it. The runtime
// takes tens of milliseconds to send a signal, in which their requests would find the app gone.
func (v view) signalIsUrgent(c container) bool {
	hearing := v.Hearing[c.ID]
	hasClients := slices.Contains(v.Traffic.InUse, c.ID) || slices.Contains(v.Traffic.Stranded, c.ID)
	return c.hold.isLong() && v.Rules.On(c.hold.rule) && hasClients && !hearing.At.IsZero() && !hearing.Deaf
}

// SignalledDirectly says that a Reach has signalled PID 1, which may have exited since.
type SignalledDirectly struct{ Container, Rule string }

func (e SignalledDirectly) apply(s *step) {
	c := s.container(e.Container)
	s.change(c.ID).delivery = direct
	s.record(c, journal.Record{
		Event: journal.Originated, Method: "Signal", Rule: e.Rule, Code: journal.DirectSignal,
		Reason: "it had clients, so its stop signal did not wait for the runtime",
	})
}

// mindClients sees to the clients of a container that is held.
func (s *step) mindClients(c container, h hold, method string) {
	switch {
	case !h.isLong():
	case method == stopContainer && s.owesProxyDrain(c):
		s.change(c.ID).proxyDrain = proxyDrain{rule: h.rule, askedAt: s.Now}
		s.act(DrainProxy{c.ID})
	case s.sendsClientsAway(c):
		if !c.proxyDrain.begun {
			s.due(c.proxyDrain.askedAt.Add(ProxyDrainLimit))
		}
	case s.mayStrand(c):
		s.MayStrand = append(s.MayStrand, c.ID)
	}
}
