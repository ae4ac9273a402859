//go:build e2e && linux

package e2e

import (
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
)

func annotated(key, value string) map[string]string {
	return map[string]string{"crishim.io/" + key: value}
}

// inOrder deletes the pod, and expects its containers to stop one after another.
func inOrder(names ...string) func(*run) {
	return func(r *run) {
		must(r, r.pod.Delete())
		if r.stock {
			r.overtakes(names[len(names)-1], names[0])
			return
		}
		r.follows(names...)
		r.drains(names[0])
	}
}

// untouched expects the sidecar to go first, with crishim as without.
func untouched(r *run) {
	must(r, r.pod.Delete())
	r.overtakes("istio-proxy", "app")
	r.drains("app")
}

var meshed = containers{{Name: "app", Drain: 3 * second}, {Name: "istio-proxy"}}

var orderScenarios = []scenario{
	{name: "KnownSidecar", rule: "stop-order", pod: node.PodSpec{Grace: 30, Containers: meshed}, check: inOrder("app", "istio-proxy")},
	{
		name: "Stages", rule: "stop-order",
		pod: node.PodSpec{Grace: 30, Annotations: annotated("stop-order", " DB, ship + Agent, "), Containers: containers{
			{Name: "istio-proxy"}, {Name: "agent"}, {Name: "ship", Drain: second}, {Name: "db", Drain: second}, {Name: "app", Drain: 2 * second},
		}},
		check: func(r *run) {
			if inOrder("app", "db", "ship", "istio-proxy")(r); !r.stock {
				r.follows("db", "agent")
			}
		},
	},
	{
		name: "ExecHook", rule: "stop-order",
		pod:   node.PodSpec{Grace: 30, Containers: containers{{Name: "app", Drain: second, PreStop: node.ExecHook(3 * second)}, {Name: "istio-proxy"}}},
		check: inOrder("app", "istio-proxy"),
	},
	{
		name: "StopFirst", rule: "stop-order",
		pod:   node.PodSpec{Grace: 30, Annotations: annotated("stop-first", "daprd"), Containers: containers{{Name: "app"}, {Name: "daprd", Drain: 2 * second}}},
		check: inOrder("daprd", "app"),
	},
	{
		name: "HoldEndsAtTheReserve", rule: "stop-order",
		pod: node.PodSpec{Grace: 8, Annotations: annotated("stop-order", "istio-proxy"), Containers: containers{
			{Name: "app", Drain: node.Ignores}, {Name: "istio-proxy", Drain: node.Ignores},
		}},
		check: func(r *run) {
			must(r, r.pod.Delete())
			if r.stock {
				r.between("the sidecar's SIGTERM", r.at("istio-proxy", node.Term)-r.at("app", node.Term), -late, late)
			} else {
				r.between("the sidecar's SIGTERM", r.at("istio-proxy", node.Term), 6*second, r.at("app", node.Term)+6*second+late)
			}
			r.diesAtGrace("app", 8*second)
			r.about("the sidecar's own grace", r.at("istio-proxy", node.Died)-r.at("istio-proxy", node.Term), 8*second)
		},
	},
	{
		name: "LivenessRestart",
		pod:  node.PodSpec{Grace: 30, Containers: containers{{Name: "app"}, {Name: "istio-proxy", Edit: failsOnceSick}}},
		check: func(r *run) {
			r.pod.Mark()
			must(r, os.WriteFile(r.pod.File("sick"), nil, 0o600))
			r.at("istio-proxy", node.Started)
			r.expect(r.count("app", node.Term)+r.count("app", node.Died) == 0, "the app is left alone")
			if !r.stock {
				held := r.records(func(record journal.Record) bool { return record.Event == journal.Held })
				r.expect(len(held) == 1 && held[0].HeldSeconds < 1, "the stop is held only briefly: %+v", held)
			}
			must(r, r.pod.Delete())
		},
	},
	{
		name: "CrictlStop", pod: node.PodSpec{Grace: 30, Containers: meshed, Edit: neverRestart},
		check: func(r *run) {
			id := r.containerIDs("--name", "istio-proxy")[0]
			r.pod.Mark()
			r.crictl("stop", "--timeout", "30", id[:13])
			r.between("the stop", r.at("istio-proxy", node.Term), 0, second+late)
			time.Sleep(second)
			r.expect(r.count("app", node.Term) == 0, "the app is left alone")
		},
	},
	{
		name: "CrictlStopp", pod: node.PodSpec{Grace: 30, Containers: meshed, Edit: neverRestart},
		check: func(r *run) {
			id := r.crictl("pods", "-q", "--name", "^crictlstopp$")
			r.pod.Mark()
			r.crictl("stopp", id)
			r.between("the kill", r.at("app", node.Died), 0, second+late)
			r.expect(r.count("app", node.Term) == 0, "there is no SIGTERM")
		},
	},
	{name: "OrderNone", pod: node.PodSpec{Grace: 30, Annotations: annotated("stop-order", "None"), Containers: meshed}, check: untouched},
	{
		name: "BadAnnotation", rule: "annotation",
		pod: node.PodSpec{Grace: 30, Annotations: annotated("stop-order", "db;\x1b[31m"), Containers: meshed},
		check: func(r *run) {
			if untouched(r); !r.stock {
				r.expect(len(r.records(journal.Filter{Rule: "annotation"}.Match)) == 1, "it is logged once")
				r.hasEvent("BadAnnotation")
			}
		},
	},
	{
		name: "Observe", rule: "stop-order", pod: node.PodSpec{Grace: 30, Annotations: annotated("mode", "observe"), Containers: meshed},
		check: func(r *run) {
			if untouched(r); !r.stock {
				acted := r.records(func(record journal.Record) bool { return record.Intervened() && !record.Observed })
				r.expect(len(acted) == 0, "nothing is enforced: %+v", acted)
			}
		},
	},
}

func neverRestart(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever }

// diesAtGrace checks a death against the delete, for early, and against the
// SIGTERM, for late: the kubelet may take its time over that.
func (r *run) diesAtGrace(container string, grace time.Duration) {
	r.Helper()
	r.between(container+"'s death", r.at(container, node.Died), grace, r.at(container, node.Term)+grace+late)
}

// failsOnceSick adds a liveness probe that fails once the pod has the file "sick".
func failsOnceSick(c *corev1.Container) {
	c.LivenessProbe = &corev1.Probe{PeriodSeconds: 2, FailureThreshold: 1, TimeoutSeconds: 20, ProbeHandler: corev1.ProbeHandler{
		Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "! rm /life/sick"}},
	}}
}
