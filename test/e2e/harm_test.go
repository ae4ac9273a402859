//go:build e2e && linux

package e2e

import (
	"errors"
	"os"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
)

// hookFollowsApp is for a sidecar whose hook ends or disarms it.
func hookFollowsApp(sidecar string, after time.Duration) func(*run) {
	return func(r *run) {
		must(r, r.pod.Delete())
		if r.stock {
			r.expect(r.at(sidecar, node.HookEnd) < r.at("app", node.Died)-jitter, "%s's hook runs while the app drains", sidecar)
			return
		}
		r.between("from the app's death to "+sidecar+"'s hook", r.at(sidecar, node.Hook)-r.at("app", node.Died), max(after-jitter, 0), after+late)
		r.drains("app")
		r.drains(sidecar)
		r.expect(r.count(sidecar, node.Hook) == 1 && r.at(sidecar, node.HookEnd) <= r.at(sidecar, node.Term), "the hook runs once, before SIGTERM")
	}
}

// signalledAt expects a sidecar's SIGTERM at a time after the delete, and without crishim at once.
func signalledAt(sidecar string, want time.Duration) func(*run) {
	return func(r *run) {
		must(r, r.pod.Delete())
		if term := r.at(sidecar, node.Term); r.stock || want == 0 {
			r.between("from the app's SIGTERM to "+sidecar+"'s", term-r.at("app", node.Term), -late, late)
		} else {
			r.between(sidecar+"'s SIGTERM", term, want-jitter, r.at("app", node.Term)+want+late)
		}
		r.drains(sidecar)
	}
}

// warned waits for a warning about a container.
func (r *run) warned(container string, code journal.Code) {
	r.Helper()
	must(r, node.Await(10*second, "a warning "+string(code), func() error {
		if len(r.records(func(w journal.Record) bool {
			return w.Event == journal.Warning && w.Code == code && w.Container == container
		})) == 0 {
			return errors.New("there is none for " + container)
		}
		return nil
	}))
}

// harmScenarios check the times and the order that keep a hold from doing harm,
// also without the watch. Package twin compares whole fates.
var harmScenarios = []scenario{
	{
		name: "DebugContainer", rule: "stop-order", pod: node.PodSpec{Grace: 30, Containers: meshed},
		check: func(r *run) {
			must(r, r.pod.Debug())
			inOrder("app", "istio-proxy")(r)
		},
	},
	{
		name: "HookRevokes", rule: "stop-order", check: hookFollowsApp("vault-agent", 0),
		pod: node.PodSpec{Grace: 30, Containers: containers{{Name: "app", Drain: 4 * second}, {Name: "vault-agent", PreStop: node.ExecHook(second)}}},
	},
	{
		name: "HookQuits", rule: "stop-order", check: hookFollowsApp("fluent-bit", 1500*time.Millisecond),
		pod: node.PodSpec{Grace: 30, Containers: containers{
			{Name: "app", Drain: 4 * second}, {Name: "fluent-bit", PreStop: node.ShellHook("echo hook >$LIFE; echo hook-end >$LIFE; kill 1")},
		}},
	},
	{
		name: "DeleteDuringARestart", needsWatch: true,
		pod: node.PodSpec{Grace: 30, Containers: containers{
			{Name: "app", Script: slowServer, PreStop: httpHook, Edit: adminPort, Drain: 3 * second},
			{Name: "istio-proxy", PreStop: node.ExecHook(4 * second), Edit: failsOnceSick},
		}},
		check: func(r *run) {
			r.pod.Mark()
			must(r, os.WriteFile(r.pod.File("sick"), nil, 0o600))
			r.at("istio-proxy", node.Hook)
			time.Sleep(second)
			must(r, r.pod.Delete())
			r.drains("app")
			r.expect(r.count("app", node.HookEnd) == 1, "the app's hook finishes")
			r.between("from the sidecar's hook to its SIGTERM", r.at("istio-proxy", node.Term)-r.at("istio-proxy", node.HookEnd), 0, late)
		},
	},
	{
		name: "KnownReserve", rule: "stop-order", check: signalledAt("fluent-bit", 4*second),
		pod: node.PodSpec{Grace: 14, Containers: containers{{Name: "app", Drain: node.Ignores}, {Name: "fluent-bit", Drain: 3 * second}}},
	},
	{
		name: "AskedReserve", rule: "stop-order", check: signalledAt("ship", 4*second),
		pod: node.PodSpec{
			Grace: 12, Annotations: map[string]string{"crishim.io/stop-order": "ship", "crishim.io/reserve": "ship=8s"},
			Containers: containers{{Name: "app", Drain: node.Ignores}, {Name: "ship", Drain: 3 * second}},
		},
	},
	{
		name: "ReserveIsWholeGrace", check: signalledAt("kuma-sidecar", 0),
		pod: node.PodSpec{Grace: 30, Containers: containers{{Name: "app", Drain: 4 * second}, {Name: "kuma-sidecar"}}},
	},
}
