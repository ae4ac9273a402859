//go:build e2e && linux

package e2e

import (
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/crishim/crishim/test/node"
)

// untilTold is a Script that exits with the code in a file, once that exists.
const untilTold = `until [ -s $LIFE.exit ]; do sleep 0.3 & wait; done; exit $(cat $LIFE.exit)`

func (r *run) tellToExit(container, code string) {
	r.Helper()
	must(r, os.WriteFile(r.pod.File(container+".exit"), []byte(code), 0o600))
}

// slowServer is a Script whose /cgi-bin/stop reports as a hook does, and takes 3 s.
const slowServer = `mkdir -p /tmp/www/cgi-bin
printf '#!/bin/sh\necho hook >%s; sleep 3; echo hook-end >%s; echo; echo\n' $LIFE $LIFE >/tmp/www/cgi-bin/stop
chmod +x /tmp/www/cgi-bin/stop; httpd -p 8080 -h /tmp/www`

var httpHook = &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/cgi-bin/stop", Port: intstr.FromString("admin")}}

func adminPort(c *corev1.Container) {
	c.Ports = []corev1.ContainerPort{{Name: "admin", ContainerPort: 8080}}
}

func missingImage(c *corev1.Container) { c.Image = "localhost/missing:test" }

func (r *run) awaitStatus(what string, reached func(corev1.PodStatus) bool) corev1.PodStatus {
	r.Helper()
	status, err := r.pod.AwaitStatus(90*second, what, reached)
	must(r, err)
	return status
}

func job(policy corev1.RestartPolicy, sidecar node.Container) node.PodSpec {
	return node.PodSpec{
		Grace: 30, Annotations: annotated("stop-on-completion", "true"),
		Containers: containers{{Name: "app", Script: untilTold}, sidecar},
		Edit:       func(pod *corev1.Pod) { pod.Spec.RestartPolicy = policy },
	}
}

func completes(r *run) {
	r.pod.Mark()
	r.tellToExit("app", "0")
	if r.stock {
		r.at("app", node.Died)
		time.Sleep(8 * second)
		r.expect(r.count("istio-proxy", node.Term) == 0, "the sidecar runs on")
		return
	}
	r.awaitStatus("the pod to succeed", func(s corev1.PodStatus) bool { return s.Phase == corev1.PodSucceeded })
	r.expect(r.count("istio-proxy", node.Hook) == 1 && r.at("istio-proxy", node.HookEnd) <= r.at("istio-proxy", node.Term), "the hook runs once, before SIGTERM")
}

var sidecarScenarios = []scenario{
	{
		name: "StrandedSidecars", needsWatch: true, since: 29,
		pod: node.PodSpec{Grace: 14, Containers: containers{
			{Name: "first", Native: true}, {Name: "second", Native: true, Drain: second},
			{Name: "third", Native: true, Unstarted: true, Edit: missingImage}, {Name: "app", Unstarted: true},
		}},
		check: func(r *run) {
			must(r, r.pod.Delete())
			if r.stock && r.node.StrandsSidecars() {
				r.between("the first SIGTERM", r.at("second", node.Term), 14*second, 20*second)
				return
			}
			r.between("the first SIGTERM", r.at("second", node.Term), 0, 2*second+late)
			if r.follows("second", "first"); r.node.StrandsSidecars() {
				r.logged("stranded-sidecars")
			}
		},
	},
	{
		name: "MiddleSidecarDown", needsWatch: true, since: 29,
		pod: node.PodSpec{Grace: 14, Containers: containers{
			{Name: "first", Native: true}, {Name: "middle", Native: true, Script: untilTold},
			{Name: "last", Native: true, Drain: 3 * second}, {Name: "app"},
		}},
		check: func(r *run) {
			r.tellToExit("middle", "1")
			r.awaitStatus("the middle sidecar to back off", func(s corev1.PodStatus) bool {
				middle := s.InitContainerStatuses[1]
				return middle.RestartCount > 0 && middle.State.Running == nil
			})
			must(r, r.pod.Delete())
			switch {
			case r.stock && r.node.StrandsSidecars():
				r.between("the first one's SIGTERM", r.at("first", node.Term), 14*second, 20*second)
			case r.stock:
				r.overtakes("first", "last")
			default:
				r.follows("app", "last", "first")
				r.logged(map[bool]string{true: "stranded-sidecars", false: "native-order"}[r.node.StrandsSidecars()])
			}
		},
	},
	{
		name: "NativeSidecarNotAwaited", since: 29,
		pod: node.PodSpec{Grace: 30, Containers: containers{
			{Name: "logs", Native: true, PreStop: node.ExecHook(0)}, {Name: "app", Drain: second}, {Name: "istio-proxy"},
		}},
		check: func(r *run) {
			must(r, r.pod.Delete())
			r.between("the pod's end", r.at("logs", node.Died), second, 10*second)
			r.expect(r.at("logs", node.Term) > r.at("istio-proxy", node.Died) && r.count("logs", node.Hook) == 1, "the native sidecar is last, and its hook runs once")
		},
	},
	{
		name: "SleepHook", rule: "silent-hooks", needsWatch: true, since: 30,
		pod: node.PodSpec{Grace: 30, Containers: containers{
			{Name: "app", PreStop: node.SleepHook(4)}, {Name: "istio-proxy"},
		}},
		check: func(r *run) {
			inOrder("app", "istio-proxy")(r)
			r.between("the app's SIGTERM", r.at("app", node.Term), 4*second, 10*second)
		},
	},
	{
		name: "HTTPHook", needsWatch: true,
		pod: node.PodSpec{Grace: 30, Containers: containers{{Name: "app", Script: slowServer, PreStop: httpHook, Edit: adminPort}, {Name: "istio-proxy"}}},
		check: func(r *run) {
			inOrder("app", "istio-proxy")(r)
			r.expect(r.count("app", node.Hook) == 1, "the hook runs once")
		},
	},
	{
		name: "JobCompletes", rule: "stop-on-completion", needsWatch: true,
		pod: job(corev1.RestartPolicyNever, node.Container{Name: "istio-proxy", PreStop: node.ExecHook(second)}), check: completes,
	},
	{
		name: "JobRetries", rule: "stop-on-completion", needsWatch: true,
		pod: job(corev1.RestartPolicyOnFailure, node.Container{Name: "istio-proxy", Script: slowServer, PreStop: httpHook, Edit: adminPort}),
		check: func(r *run) {
			r.pod.Mark()
			r.tellToExit("app", "1")
			r.at("app", node.Started)
			r.expect(r.count("istio-proxy", node.Hook)+r.count("istio-proxy", node.Term) == 0, "a failure that is retried stops nothing")
			completes(r)
		},
	},
}
