//go:build e2e && linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
)

const overtimeConfig = `
grace: {namespaces: {capped: 20s}}
namespaces: {draining: {drain: true}, hard: {rules: {overtime: "off"}}}`

// TestOvertime has the pods that need more time than crishim could have guessed.
// Node.js stands in for the proxies, and rsyslog for fluent-bit.
func TestOvertime(t *testing.T) {
	for name, options := range map[string]node.Options{"stock": {}, "crishim": {Crishim: true, Watch: true}} {
		options.Name, options.Versions, options.Config = "overtime-"+name, newest(), overtimeConfig
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := startNode(t, options)
			must(t, programs.Install(n))
			share(t, n, overtimeScenarios)
		})
	}
}

// slowProxy is an app of 6 s, and a proxy of 12 s that shows its need only as an edit does.
func slowProxy(namespace, name string, edit func(*corev1.Container)) node.PodSpec {
	proxy := programs.Edited(programs.Node(name, 12*second), edit)
	return node.PodSpec{Namespace: namespace, Grace: 15, Containers: containers{{Name: "app", Drain: 6 * second}, proxy}}
}

func meshWide(c *corev1.Container) {
	c.Env = append(c.Env, corev1.EnvVar{Name: "PROXY_CONFIG", Value: `{"terminationDrainDuration":"12s"}`})
}

// overruns checks that a container exits by itself past the grace, and that crishim says so.
func (r *run) overruns(container string, why journal.Code) {
	r.Helper()
	r.drains(container)
	must(r, r.pod.AwaitGone(20*second))
	overran := r.records(func(record journal.Record) bool {
		return record.Event == journal.Overran && record.Container == container
	})
	if len(overran) != 1 || overran[0].Code != why {
		r.Fatalf("expected one overrun of %s, %s: %+v", container, why, overran)
	}
	past := r.at(container, node.Died) - time.Duration(r.pod.Spec.Grace)*second
	r.between("the overrun on record", api.Seconds(overran[0].OverranSeconds), past-2*late, past+jitter)
}

func proxyOutlivesTheGrace(proxy string) func(*run) {
	return func(r *run) {
		if inOrder("app", proxy)(r); r.stock {
			r.drains(proxy)
			return
		}
		r.overruns(proxy, journal.HeldForOrder)
		r.explains(r.pod.Spec.Name, told{cause: api.Deleted, outcome: api.Clean, says: []string{"past its grace"}})
	}
}

// drainsOnAndOn sends requests until the app's SIGTERM, as a balancer does that leaves only when its health check fails.
func drainsOnAndOn(held time.Duration) func(*run) {
	return func(r *run) {
		ip, err := programs.AwaitReady(r.pod)
		must(r, err)
		client := http.Client{Timeout: second, Transport: &http.Transport{DialContext: r.node.DialFromNode, DisableKeepAlives: true}}
		must(r, r.pod.Delete())
		for r.count("app", node.Term) == 0 && time.Since(r.pod.Zero()) < time.Minute {
			if reply, err := client.Get(fmt.Sprintf("http://%s:%d/", ip, programs.AppPort)); err == nil {
				_ = reply.Body.Close()
			}
			time.Sleep(200 * time.Millisecond)
		}
		if r.drains("app"); !r.stock {
			r.between("the drain", r.at("app", node.Term), held-jitter, held+2*late)
			r.overruns("app", journal.HeldForDrain)
		}
	}
}

// lastWords logs while it drains, up to its exit.
const lastWords = `trap 'echo term >&3; for i in $(seq 30); do sleep 0.1; echo line $i >>/life/app.log; done; echo drained >&3; exit' TERM`

var overtimeScenarios = []scenario{
	{name: "SlowProxy", rule: "overtime", pod: slowProxy("", "istio-proxy", meshWide), check: proxyOutlivesTheGrace("istio-proxy")},
	{
		name: "SlowSQLProxy", rule: "overtime", check: proxyOutlivesTheGrace("cloud-sql-proxy"),
		pod: slowProxy("", "cloud-sql-proxy", func(c *corev1.Container) { c.Args = []string{"--min-sigterm-delay=12s"} }),
	},
	{
		name: "SlowHook", rule: "overtime",
		pod: node.PodSpec{Grace: 26, Containers: containers{{Name: "app", Drain: 12 * second}, {
			Name: "fluent-bit", PreStop: node.ShellHook("echo hook >$LIFE; sync; sleep $WAIT; echo hook-end >$LIFE"),
			Edit: func(c *corev1.Container) { c.Env = append(c.Env, corev1.EnvVar{Name: "WAIT", Value: "20"}) },
		}}},
		check: func(r *run) {
			must(r, r.pod.Delete())
			r.drains("fluent-bit")
			r.expect(r.count("fluent-bit", node.HookEnd) == 1 && r.at("fluent-bit", node.HookEnd) <= r.at("fluent-bit", node.Term), "the hook ends before SIGTERM")
			if !r.stock {
				r.between("the hook's hold", r.at("fluent-bit", node.Hook), 11*second-jitter, 11*second+2*late)
				r.overruns("fluent-bit", journal.HeldForOrder)
			}
		},
	},
	{
		name: "SlowAfterDrain", rule: "overtime", check: drainsOnAndOn(8 * second),
		pod: node.PodSpec{Namespace: "draining", Grace: 16, Containers: containers{programs.Node("app", 10*second)}},
	},
	{
		name: "LongDrain", rule: "overtime", check: drainsOnAndOn(17 * second),
		pod: node.PodSpec{Namespace: "draining", Grace: 20, Annotations: annotated("drain-max", "17s"), Containers: containers{programs.Node("app", 8*second)}},
	},
	{
		name: "NativeAfterOvertime", rule: "overtime",
		pod: node.PodSpec{Grace: 15, Annotations: annotated("stop-order", "ship"), Containers: containers{
			{Name: "logs", Native: true, Drain: 3 * second}, {Name: "app", Drain: 8 * second}, programs.Node("ship", 10*second),
		}},
		check: func(r *run) {
			inOrder("app", "ship")(r)
			r.drains("ship")
			r.expect(r.at("logs", node.Term) >= r.at("ship", node.Died), "the native sidecar goes last")
			if r.drains("logs"); !r.stock {
				r.overruns("logs", journal.FollowedAHold)
			}
		},
	},
	{
		name: "OneHang", rule: "stop-order",
		pod: node.PodSpec{Grace: 9, Containers: containers{{Name: "app", Drain: 2 * second}, {Name: "istio-proxy", Drain: node.Ignores}}},
		check: func(r *run) {
			must(r, r.pod.Delete())
			must(r, r.pod.AwaitGone(time.Minute))
			next := node.PodSpec{Name: r.pod.Spec.Name, Grace: 30, Containers: meshed} // of the same workload
			inOrder("app", "istio-proxy")(started(r.T, r.node, next, r.stock))
		},
	},
	{
		name: "DeafShellWithAHook", rule: "stop-order",
		pod: node.PodSpec{Grace: 30, Containers: containers{deafWithAHook(), {Name: "istio-proxy"}}}, check: inOrder("app", "istio-proxy"),
	},
	{
		name: "LastLines", rule: "stop-order",
		pod: node.PodSpec{Grace: 30, Containers: containers{{Name: "app", Script: lastWords + "; echo line 0 >/life/app.log"}, programs.Rsyslog("fluent-bit")}},
		check: func(r *run) {
			shipped := func() int {
				text, _ := os.ReadFile(r.pod.File("shipped.log"))
				return strings.Count(string(text), "line")
			}
			must(r, node.Await(30*second, "the first line", func() error { _, err := os.Stat(r.pod.File("shipped.log")); return err }))
			must(r, r.pod.Delete())
			r.drains("app")
			r.at("fluent-bit", node.Died)
			r.expect((shipped() == 31) != r.stock, "all 31 lines are shipped only with crishim: %d were", shipped())
		},
	},
	{
		name: "CeilingShortensTheHold", pod: slowProxy("capped", "istio-proxy", meshWide),
		check: func(r *run) {
			must(r, r.pod.Delete())
			if r.drains("istio-proxy"); !r.stock {
				r.between("the hold", r.at("istio-proxy", node.Term), second, 3*second+late)
			}
		},
	},
	{
		name: "ForcedInOvertime",
		pod:  node.PodSpec{Grace: 12, Annotations: annotated("stop-order", "ship"), Containers: containers{{Name: "app", Drain: 9 * second}, {Name: "ship", Drain: node.Ignores}}},
		check: func(r *run) {
			if must(r, r.pod.Delete()); r.stock {
				r.diesAtGrace("ship", 12*second)
				return
			}
			time.Sleep(15 * second)
			forced := time.Since(r.pod.Zero())
			must(r, r.pod.DeleteWith(0))
			r.between("the kill", r.at("ship", node.Died), forced, forced+late)
		},
	},
	{
		name: "HardGrace", pod: slowProxy("hard", "istio-proxy", meshWide),
		check: func(r *run) {
			if must(r, r.pod.Delete()); r.stock {
				r.drains("istio-proxy")
				return
			}
			r.between("the kill", r.at("istio-proxy", node.Died), 15*second, r.at("app", node.Term)+15*second+late)
			r.warned("istio-proxy", journal.KilledAfterHold)
			r.explains(r.pod.Spec.Name, told{cause: api.Deleted, outcome: api.Killed, findings: []string{"killed-after-hold"}, says: []string{"which crishim had held"}, spares: []string{"exit on SIGTERM"}})
		},
	},
}

// deafWithAHook has a shell as PID 1, and a hook that signals its worker of 4 s.
func deafWithAHook() node.Container {
	c := programs.Command("app", "sh", "-c", "node server.js 4 & echo $! >/tmp/pid; wait")
	c.PreStop = node.ShellHook("kill $(cat /tmp/pid)")
	return c
}

// overtimeThroughFaults kills the kubelet while a proxy is held, and crishim while it is in overtime.
func overtimeThroughFaults(t *testing.T, n *node.Node) {
	r := started(t, n, node.PodSpec{Name: podName(t), Grace: 13, Containers: containers{{Name: "app", Drain: 4 * second}, {Name: "istio-proxy", Drain: 12 * second}}}, false)
	must(t, r.pod.Delete())
	r.at("app", node.Term)
	must(t, n.Kubelet.Restart(syscall.SIGKILL, 0))
	time.Sleep(time.Until(r.pod.Zero().Add(14 * second)))
	must(t, n.Proxy.Restart(syscall.SIGKILL, 0))
	r.overruns("istio-proxy", journal.HeldForOrder)
	r.expect(r.at("istio-proxy", node.Term) >= r.at("app", node.Died), "the proxy follows the app")
}
