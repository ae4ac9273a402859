//go:build e2e && linux

package e2e

import (
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/rollout"
)

// quietLimit is how soon SIGTERM must follow the last request.
const quietLimit = 3 * second

// The indexes of a pod's addresses.
const ipv4, ipv6 = 0, 1

// fromNeighbour is ten requests a second from another machine, each on a new connection.
func (r *kernelRun) fromNeighbour(family, port int) rollout.Load {
	r.Helper()
	pod, err := r.pod.Get()
	must(r, err)
	address := net.JoinHostPort(pod.Status.PodIPs[family].IP, strconv.Itoa(port))
	return rollout.Load{Dial: r.neighbour.Dial, Target: func() string { return address }, PerSecond: 10}
}

func keptAlive(load rollout.Load) rollout.Load {
	load.KeepAlive = true
	return load
}

// send starts requests, and ends the pod once they pass.
func (r *kernelRun) send(load rollout.Load, end func() error) *rollout.Flow {
	r.Helper()
	must(r, node.Await(20*second, "a first request to pass", func() error { return load.Start().Stop().FirstError }))
	flow := load.Start()
	r.Cleanup(func() { flow.Stop() })
	time.Sleep(second / 2)
	must(r, end())
	return flow
}

// balancerIsLate ends the pod, and sends it requests for so much longer.
func (r *kernelRun) balancerIsLate(load rollout.Load, end func() error, lag time.Duration) {
	r.Helper()
	flow := r.send(load, end)
	time.Sleep(lag)
	r.losesNone(flow.Stop())
}

func (r *kernelRun) losesNone(tally rollout.Tally) {
	r.Helper()
	if r.Logf("%d of %d requests failed", tally.Failed, tally.Sent); r.stock {
		r.expect(tally.Failed > 0, "requests fail")
		return
	}
	r.expect(tally.Failed == 0, "no request fails, but one did with %v", tally.FirstError)
	r.between("from the last request to SIGTERM", r.at("app", node.Term)-tally.Last.Sub(r.pod.Zero()), 0, quietLimit+late)
	r.Logf("SIGTERM came %.2fs after the last", (r.at("app", node.Term) - tally.Last.Sub(r.pod.Zero())).Seconds())
	r.drains("app")
	r.recorded(string(journal.TrafficCeased))
}

// heldFor checks when SIGTERM comes to a pod whose requests never cease.
func (r *kernelRun) heldFor(hold time.Duration, why journal.Code) {
	r.Helper()
	if r.stock {
		r.about("SIGTERM", r.at("app", node.Term), 0)
		return
	}
	r.about("the hold", r.at("app", node.Term), hold)
	r.recorded(string(why))
}

// neverHeld checks that drain left a stop alone, however long the kubelet took
// to send it. It may only wait a moment for the watch, to learn that this is no delete.
func (r *kernelRun) neverHeld() {
	r.Helper()
	r.drains("app")
	time.Sleep(second / 2) // for the call log
	held := r.records(func(record journal.Record) bool {
		return record.Rule == "drain" && record.Intervened() && (record.Code != journal.DeletionCheck || record.HeldSeconds > 1)
	})
	r.expect(len(held) == 0, "drain holds nothing, but there is %+v", held)
}

func withDrain(grace int64, more string, all ...node.Container) node.PodSpec {
	return node.PodSpec{Grace: grace, Annotations: asks("drain=true " + more), Containers: all}
}

func probed(c node.Container, handler corev1.ProbeHandler) node.Container {
	return edited(c, func(c *corev1.Container) {
		c.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 5, ProbeHandler: handler}
	})
}

func hooked(c node.Container, hook *corev1.LifecycleHandler) node.Container {
	c.PreStop = hook
	return c
}

// No pod here declares a port.
var (
	webServer = program("app", "server")
	httpProbe = corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(8080)}}
)

var drainScenarios = []kernelScenario{{
	name: "DrainKeptAlive", pod: withDrain(30, "", webServer),
	check: func(r *kernelRun) { r.balancerIsLate(keptAlive(r.fromNeighbour(ipv4, 8080)), r.pod.Delete, 8*second) },
}, {
	name: "DrainNewConnections", pod: withDrain(30, "", webServer),
	check: func(r *kernelRun) { r.balancerIsLate(r.fromNeighbour(ipv4, 8080), r.pod.Delete, 4*second) },
}, {
	name: "DrainIPv6OnEviction", pod: withDrain(30, "", webServer),
	check: func(r *kernelRun) { r.balancerIsLate(r.fromNeighbour(ipv6, 8080), r.pod.Evict, 4*second) },
}, {
	name: "DrainIPv6KeptAlive", pod: withDrain(30, "", webServer),
	check: func(r *kernelRun) { r.balancerIsLate(keptAlive(r.fromNeighbour(ipv6, 8080)), r.pod.Delete, 4*second) },
}, {
	name: "DrainThroughAMesh",
	pod:  withDrain(30, "", webServer, program("istio-proxy", "server", "-listen", ":15006", "-forward", "127.0.0.1:8080")),
	check: func(r *kernelRun) {
		r.inPodNetwork("iptables", "-t", "nat", "-A", "PREROUTING", "-p", "tcp", "-j", "REDIRECT", "--to-ports", "15006")
		// Only the redirection makes port 80 answer.
		if r.balancerIsLate(keptAlive(r.fromNeighbour(ipv4, 80)), r.pod.Delete, 4*second); !r.stock {
			r.follows("app", "istio-proxy")
		}
	},
}, {
	name: "DrainFromTheNodeOnTheProbedPort", pod: withDrain(30, "", probed(webServer, httpProbe)),
	check: func(r *kernelRun) {
		load := r.fromNeighbour(ipv4, 8080)
		load.Dial, load.PerSecond = r.node.DialFromNode, 4
		r.balancerIsLate(load, r.pod.Delete, 4*second)
	},
}, {
	name: "DrainIgnoresProbesAndOwnTraffic", guard: true,
	pod: withDrain(30, "drain-floor=0s",
		probed(program("app", "server", "-call", "http://127.0.0.1:8081,http://"+node.NeighbourIP), httpProbe),
		probed(program("tcp", "server", "-listen", ":8081"), corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(8081)}}),
		probed(program("grpc", "server", "-listen", ":8082"), corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: 8082}})),
	check: func(r *kernelRun) {
		must(r, r.pod.Delete())
		r.between("SIGTERM", r.at("app", node.Term), 0, quietLimit+late)
		r.recorded(string(journal.TrafficCeased))
	},
}, {
	name: "DrainEndsAtHalfTheGrace",
	pod:  withDrain(16, "stop-order=ship", program("app", "server", "-drain", "2s"), node.Container{Name: "ship", Drain: second}),
	check: func(r *kernelRun) {
		r.send(r.fromNeighbour(ipv4, 8080), r.pod.Delete)
		if r.heldFor(8*second, journal.DrainLimit); !r.stock {
			r.follows("app", "ship")
			r.drains("app")
			r.drains("ship")
		}
	},
}, {
	name: "DrainEndsAtThePodsLimit", pod: withDrain(30, "drain-max=5s", webServer),
	check: func(r *kernelRun) {
		r.send(r.fromNeighbour(ipv4, 8080), r.pod.Delete)
		r.heldFor(5*second, journal.DrainLimit)
	},
}, {
	name: "DrainEndsAtTheConfiguredLimit", pod: node.PodSpec{Namespace: "configured", Grace: 30, Containers: containers{webServer}},
	check: func(r *kernelRun) {
		r.send(r.fromNeighbour(ipv4, 8080), r.pod.Delete)
		r.heldFor(4*second, journal.DrainLimit)
	},
}, {
	name: "DrainFloorCoversSparseTraffic", pod: withDrain(30, "drain-floor=6s", webServer),
	check: func(r *kernelRun) {
		load := r.fromNeighbour(ipv4, 8080)
		must(r, r.pod.Delete())
		time.Sleep(4 * second)
		err := load.Start().Stop().FirstError
		if r.expect((err != nil) == r.stock, "a lone request passes only with crishim; it got %v", err); !r.stock {
			r.between("SIGTERM", r.at("app", node.Term), 6*second-jitter, 4*second+quietLimit+late)
		}
	},
}, {
	name: "DrainOutlastsAShortSleep", pod: withDrain(30, "", hooked(webServer, node.SleepHook(3))),
	check: func(r *kernelRun) { r.balancerIsLate(r.fromNeighbour(ipv4, 8080), r.pod.Delete, 6*second) },
}, {
	name: "DrainAddsNothingToALongSleep", guard: true, pod: withDrain(30, "drain-floor=4s", hooked(webServer, node.ShellHook("sleep 5"))),
	check: func(r *kernelRun) {
		flow := r.send(r.fromNeighbour(ipv4, 8080), r.pod.Delete)
		time.Sleep(second)
		flow.Stop()
		r.about("SIGTERM", r.at("app", node.Term), 5*second)
	},
}, {
	// The drain ends with the pool's sleep, which was meant to outlast the app.
	name: "DrainKeepsTheOrderOfASleep",
	pod:  withDrain(30, "", program("app", "server", "-drain", "2s"), node.Container{Name: "pool", PreStop: node.SleepHook(6)}),
	check: func(r *kernelRun) {
		if r.balancerIsLate(r.fromNeighbour(ipv4, 8080), r.pod.Delete, 4*second); !r.stock {
			r.follows("app", "pool")
		}
	},
}, {
	name: "DrainHoldsAHookThatStopsTheServer", pod: withDrain(30, "", hooked(webServer, node.ShellHook("echo hook >$LIFE; kill 1"))),
	check: func(r *kernelRun) {
		r.balancerIsLate(r.fromNeighbour(ipv4, 8080), r.pod.Delete, 4*second)
		r.expect(r.count("app", node.Hook) == 1, "the hook runs once")
	},
}, {
	name: "DrainEndsForAShortenedGrace", guard: true, pod: withDrain(60, "", program("app", "server", "-drain", "1s")),
	check: func(r *kernelRun) {
		r.send(r.fromNeighbour(ipv4, 8080), r.pod.Delete)
		time.Sleep(2 * second)
		must(r, r.pod.DeleteWith(8))
		r.between("SIGTERM", r.at("app", node.Term), 2*second, 4*second+late)
		r.drains("app")
	},
}, {
	name: "DrainSparesAForceDelete", guard: true, pod: withDrain(30, "drain-floor=10s", webServer),
	check: func(r *kernelRun) {
		r.send(r.fromNeighbour(ipv4, 8080), func() error { return r.pod.DeleteWith(0) })
		r.about("SIGTERM", r.at("app", node.Term), 0)
		r.neverHeld()
	},
}, {
	name: "DrainSparesARestart", guard: true,
	pod: withDrain(30, "drain-floor=10s", edited(webServer, func(c *corev1.Container) {
		fails := corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "! rm /life/sick"}}}
		c.LivenessProbe = &corev1.Probe{PeriodSeconds: 2, TimeoutSeconds: 30, FailureThreshold: 1, ProbeHandler: fails}
	})),
	check: func(r *kernelRun) {
		r.send(r.fromNeighbour(ipv4, 8080), func() error { r.pod.Mark(); return os.WriteFile(r.pod.File("sick"), nil, 0o600) })
		r.between("SIGTERM", r.at("app", node.Term), 0, 2*second+2*late)
		r.neverHeld()
	},
}, {
	name: "DrainSparesTheKubeletsEviction", guard: true,
	pod: node.PodSpec{Grace: 30, Annotations: asks("drain=true drain-floor=10s"), Edit: withSmallScratch, Containers: containers{webServer, {
		Name: "filler", Script: `until [ -e /life/fill ]; do sleep 0.5 & wait; done; dd if=/dev/zero of=/scratch/file bs=1M count=2`,
		Edit: func(c *corev1.Container) {
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: "scratch", MountPath: "/scratch"})
		},
	}}},
	check: func(r *kernelRun) {
		r.send(r.fromNeighbour(ipv4, 8080), func() error { r.pod.Mark(); return os.WriteFile(r.pod.File("fill"), nil, 0o600) })
		r.neverHeld()
	},
}, {
	name: "DrainOnTheHostsNetwork",
	pod: node.PodSpec{
		Grace: 30, Annotations: asks("drain=true drain-floor=3s"), Containers: containers{program("app", "server", "-listen", ":8088")},
		Edit: func(pod *corev1.Pod) { pod.Spec.HostNetwork = true },
	},
	check: func(r *kernelRun) {
		load := r.fromNeighbour(ipv4, 8088)
		load.Dial = r.node.DialFromNode
		r.send(load, r.pod.Delete)
		if r.heldFor(3*second, journal.DrainFloor); !r.stock {
			reason := r.recorded(string(journal.TrafficUnseen)).Reason
			r.expect(strings.Contains(reason, "host's network"), "the log says why, and not %q", reason)
		}
	},
}, {
	name: "UnaskedLateRequestsAreRecorded", guard: true,
	pod: node.PodSpec{Grace: 30, Containers: containers{probed(program("app", "server", "-drain", "3s"), httpProbe)}},
	check: func(r *kernelRun) {
		flow := r.send(r.fromNeighbour(ipv4, 8080), r.pod.Delete)
		time.Sleep(r.at("app", node.Term) + 2*second - time.Since(r.pod.Zero()))
		lost, count := int64(flow.Stop().Failed), r.recorded(string(journal.Traffic)).Count
		r.about("SIGTERM", r.at("app", node.Term), 0)
		r.expect(count > 0 && lost-3 <= count && count <= lost, "the record has about the %d requests that were refused, and not %d", lost, count)
	},
}, {
	name: "UnaskedALongSleepIsRecorded", guard: true,
	pod: node.PodSpec{Grace: 30, Containers: containers{hooked(probed(webServer, httpProbe), node.SleepHook(8))}},
	check: func(r *kernelRun) {
		flow := r.send(r.fromNeighbour(ipv4, 8080), r.pod.Delete)
		time.Sleep(2 * second)
		last, record := flow.Stop().Last, r.recorded(string(journal.Traffic))
		r.expect(record.Count == 0, "no request came after SIGTERM, and not %d", record.Count)
		r.about("from the last request to its record", record.LastRequest.Sub(last), 0)
	},
}}

func withSmallScratch(pod *corev1.Pod) {
	scratch := &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Mi"))}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: scratch}})
}
