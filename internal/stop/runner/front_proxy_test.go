package runner_test

import (
	"slices"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// The app takes 26 s to stop, and closes its port after 2 s.
func TestAProxyInFront(t *testing.T) {
	for name, test := range map[string]struct {
		proxy                   string
		commandTakes, openTakes time.Duration
		noClients               bool
		evicted                 bool
		want                    times
		code                    journal.Code
	}{
		"is told to drain, and then needs no reserve": {proxy: "istio-proxy", commandTakes: s / 2, want: times{"app term": s + s/2, "istio-proxy term": 27*s + s/2}, code: journal.AwaitedExit},
		"also if the first look is late":              {proxy: "istio-proxy", commandTakes: s / 2, openTakes: s / 5, want: times{"app term": 1530 * ms}, code: journal.AwaitedExit},
		"keeps the app waiting for 1 s at most":       {proxy: "istio-proxy", commandTakes: 3 * s, want: times{"app term": s, "istio-proxy term": 27 * s}, code: journal.AwaitedExit},
		"is released if it has no such command":       {proxy: "istio-proxy", want: times{"app term": 0, "istio-proxy term": 2 * s}, code: journal.AppStoppedListening},
		"or if that hangs":                            {proxy: "istio-proxy", commandTakes: 9 * s, want: times{"istio-proxy term": 5 * s}, code: journal.AppStoppedListening},
		"whatever its name":                           {proxy: "nginx", want: times{"nginx term": 2 * s}, code: journal.AppStoppedListening},
		"also in a pod that is not deleted":           {proxy: "nginx", evicted: true, want: times{"nginx term": 2 * s}, code: journal.AppStoppedListening},
		"stays for the app if it has no clients":      {proxy: "nginx", noClients: true, want: times{"nginx term": 26 * s}, code: journal.AwaitedExit},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				kernel := &rig.Kernel{RequestsUntil: time.Hour, PortCloses: 2 * s, OpenTakes: test.openTakes}
				if r.WithKernel(kernel); test.noClients {
					kernel.RequestsUntil = 0
				}
				spec := mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: 26 * s}, {Name: test.proxy}}}
				if test.proxy == "nginx" {
					spec = annotated(spec, "stop-order", "nginx")
				}
				pod := r.Pod(spec)
				if kernel.Proxy, r.Runtime.ProxyDrainTakes = pod.IDs[test.proxy], test.commandTakes; !test.evicted {
					r.Sight(pod, pods.Object{}, 30)
				}
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				r.Until(time.Minute)
				if r.Expect(test.want); len(withCode(r, journal.Held, test.code)) != 1 {
					r.Errorf("want one %s in %+v", test.code, r.Records(journal.Held))
				}
				if traffic := r.Records(journal.Traffic); len(traffic) != 1 || !slices.Equal(traffic[0].TakeRequests, []string{test.proxy}) {
					r.Errorf("the records of traffic are %+v", traffic)
				}
			})
		})
	}
}

func TestADrainedProxy(t *testing.T) {
	for name, test := range map[string]struct {
		app, requestsUntil, restartAt time.Duration
		watchLag                      time.Duration
		want                          times
	}{
		"finishes its answers after a quick app":  {requestsUntil: 3 * s, want: times{"istio-proxy term": 4 * s}},
		"for no longer than its own drain":        {requestsUntil: time.Hour, want: times{"istio-proxy term": 7*s + s/2}},
		"is known as one after a restart":         {app: 27 * s, restartAt: 25 * s, want: times{"istio-proxy term": 27 * s}},
		"is waited for before the watch has seen": {app: 9 * s, requestsUntil: s, watchLag: s / 10, want: times{"app term": 3 * s / 2}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				kernel := &rig.Kernel{RequestsUntil: test.requestsUntil}
				r.WithKernel(kernel)
				pod := r.Pod(meshed(mem.Container{Drain: test.app}))
				kernel.Proxy, r.Runtime.ProxyDrainTakes = pod.IDs["istio-proxy"], s/2
				if test.watchLag == 0 {
					r.Sight(pod, pods.Object{}, 30)
				} else {
					time.AfterFunc(test.watchLag, func() { r.Sight(pod, pods.Object{}, 30) })
				}
				if kill(r, pod); test.restartAt > 0 {
					r.Until(test.restartAt)
					r.Stop()
					r.Start()
				}
				r.Until(time.Minute)
				r.Expect(test.want)
			})
		})
	}
}

// The app closes its port after 2 s, which releases the proxy. Expect also fails on a second signal.
func TestAReleasedProxyWithClientsIsSignalledDirectly(t *testing.T) {
	for name, test := range map[string]struct {
		proxyTakes, restartAt time.Duration
		refused, noClients    bool
		want                  times
		direct                int
	}{
		"once":                        {proxyTakes: 3 * s, want: times{"nginx term": 2 * s, "nginx drained": 5 * s}, direct: 1},
		"once through a restart":      {proxyTakes: 6 * s, restartAt: 4 * s, want: times{"nginx term": 2 * s, "nginx drained": 8 * s}, direct: 1},
		"and killed on time":          {proxyTakes: time.Hour, want: times{"nginx term": 2 * s, "nginx died": 32 * s}, direct: 1},
		"by the runtime if it cannot": {proxyTakes: 3 * s, refused: true, want: times{"nginx term": 2 * s, "nginx drained": 5 * s}},
		"but not without clients":     {proxyTakes: 3 * s, noClients: true, want: times{"nginx term": 9 * s}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				kernel := &rig.Kernel{RequestsUntil: time.Hour, PortCloses: 2 * s, RefusesSignals: test.refused}
				if r.WithKernel(kernel); test.noClients {
					kernel.RequestsUntil = 0
				}
				pod := r.Pod(annotated(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: 9 * s}, {Name: "nginx", Drain: test.proxyTakes}}}, "stop-order", "nginx"))
				kernel.Proxy = pod.IDs["nginx"]
				r.Sight(pod, pods.Object{}, 30)
				if kill(r, pod); test.restartAt > 0 {
					r.Until(test.restartAt)
					r.Stop()
					r.Start()
				}
				r.Until(time.Minute)
				if r.Expect(test.want); len(withCode(r, journal.Originated, journal.DirectSignal)) != test.direct {
					r.Errorf("want %d direct signals in %+v", test.direct, r.Records(journal.Originated))
				}
			})
		})
	}
}
