package sim

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/stop/machine"
)

// What the docs promise of a drain.
const (
	drainFloor     = 5 * s
	longestChatter = 15 * s
)

const proxyName = "istio-proxy"

// heldUntil is up to when the pod's traffic must keep a drain going.
func (w *world) heldUntil() time.Duration {
	if w.Chatter {
		return min(w.trafficUntil(), plus(w.heardDeleteAt, longestChatter))
	}
	return w.trafficUntil()
}

// watchTraffic looks until all containers have had SIGTERM, or requests have long ceased.
func (w *world) watchTraffic() {
	if w.watchesTraffic = true; !w.Kernel {
		w.traffic.Unseen = "no kernel"
		return
	}
	w.after(lookEvery, w.inThisProcess(func() {
		t, arrived := &w.traffic, w.now-lookEvery < w.trafficUntil()
		if t.QuietFor, t.NoWorkFor = t.QuietFor+lookEvery, t.NoWorkFor+lookEvery; arrived {
			t.QuietFor = 0
		}
		if arrived && !w.Chatter {
			t.NoWorkFor = 0
		} else if !arrived || t.NoWorkFor < 3*s {
			w.tick()
		}
		if t.QuietFor < 3*s && slices.ContainsFunc(w.containers, func(c *container) bool { return c.running() && c.termAt == never }) {
			w.watchTraffic()
		}
	}))
}

func (w *world) seenTraffic() machine.Traffic {
	seen := w.traffic
	for _, c := range w.containers {
		if w.hasClients(c) {
			seen.InUse = []string{c.id}
		}
		if w.stranded(c) {
			seen.Stranded = []string{c.id}
		}
	}
	return seen
}

// hasClients reports whether a container has any that crishim can see.
func (w *world) hasClients(c *container) bool { return w.Clients && w.Kernel && c.Name == proxyName }

func (w *world) stranded(c *container) bool { return w.hasClients(c) && w.portClosedAt() <= w.now }

func (w *world) portClosedAt() time.Duration {
	app := w.named("app")
	return min(app.termAt, app.diedAt)
}

func (w *world) tickForClients() {
	if w.Clients {
		w.tick()
	}
}

// drainProxy runs the drain command. Nothing undoes it, so it must not reach a pod that lives on.
func (w *world) drainProxy(c *container) {
	if !w.isEnding() && w.completedAt() == never && !w.meddled() {
		w.fail("invisible", "%s sends its clients away in a pod that is not ending", c.id)
	}
	code := codes.OK
	if w.ProxyDrain == 0 || w.away() {
		code = codes.Unavailable
	}
	w.after(w.ProxyDrain, w.inThisProcess(func() {
		c.sentClientsAway = c.sentClientsAway || code == codes.OK
		w.step(machine.ProxyDrained{Container: c.id, Code: code})
	}))
}

// undisturbedDelete reports whether the pod was deleted once, and crishim and the kubelet have been there for all of it.
func (w *world) undisturbedDelete() bool {
	return w.heardDeleteAt <= w.killAt && w.killAt != never && w.hardBy == never && w.apiGrace > 0 && len(w.outages)+len(w.kubeletRestarts) == 0 &&
		!slices.ContainsFunc(w.runs, func(c *container) bool { return c.stoppedAlone })
}

// checkProxyDrained is for an app's SIGTERM, which must not leave a held proxy's clients without a server where a short wait would help.
func (w *world) checkProxyDrained(app *container) {
	for _, proxy := range w.containers {
		helps := w.hasClients(proxy) && proxy.running() && proxy.Hook == "" && w.ProxyDrain > 0 && w.ProxyDrain < s && w.now == app.askedAt
		if app.Name == "app" && helps && !proxy.sentClientsAway && w.undisturbedDelete() && w.Grace >= 30 && w.Grace < 600 && w.Ceiling == 0 && w.PostStart == 0 {
			w.fail("no request lost", "the app closes its port before %s has sent its clients away", proxy.id)
		}
	}
}

// releaseDue is when a proxy that has clients must have sent them away, or have had SIGTERM.
func (w *world) releaseDue(c *container) time.Duration {
	if !w.hasClients(c) || c.sentClientsAway || c.Hook != "" || !w.undisturbedDelete() {
		return never
	}
	return plus(max(w.portClosedAt(), c.askedAt), w.ProxyDrain+exact)
}
