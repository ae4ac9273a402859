//go:build e2e && linux

package e2e

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/test/node"
)

var startScenarios = []scenario{
	{
		name: "DeletedDuringPull", rule: "cancel-pull", needsWatch: true,
		check: func(r *run) {
			var registry node.Pod
			reference, err := r.node.SlowRegistry(&registry.Life)
			must(r, err)
			r.pod = create(r, r.node, node.PodSpec{Name: "pulling", Grace: 30, Containers: containers{{Name: "app", Edit: func(c *corev1.Container) {
				c.Image, c.ImagePullPolicy = reference, corev1.PullAlways
			}}}})
			_, err = registry.Await("registry", "pull", 60*second)
			must(r, err)
			must(r, r.pod.Delete())
			must(r, r.pod.AwaitGone(60*second))
			cancelled, starts := len(registry.Times("registry", "cancelled")), r.count("app", node.Started)
			r.Logf("gone after %v: %d pulls cancelled, %d containers started", time.Since(r.pod.Zero()), cancelled, starts)
			if r.stock {
				r.expect(cancelled == 0 && starts == 1, "the pull runs on, and the container starts")
			} else {
				r.expect(cancelled == 1 && starts == 0, "the pull is cancelled, and nothing starts")
			}
		},
	},
	{
		name: "Successor", needsWatch: true, pod: node.PodSpec{Grace: 14, Containers: stubborn},
		check: func(r *run) {
			must(r, r.pod.Delete())
			r.at("app", node.Term)
			forced := time.Since(r.pod.Zero())
			must(r, r.pod.DeleteWith(0))
			next := &run{T: r.T, node: r.node, pod: create(r, r.node, r.pod.Spec)}
			start, err := next.pod.Await("app", node.Started, 60*second)
			must(r, err)
			began, died := start.Sub(r.pod.Zero()), r.at("app", node.Died)
			r.Logf("forced at %v, the old pod died at %v, its successor began at %v", forced, died, began)
			if r.stock {
				r.expect(began < died, "the two pods run side by side")
				return
			}
			r.between("the successor's start", began, died, forced+5*second+late)
			next.logged("admission")
		},
	},
}
