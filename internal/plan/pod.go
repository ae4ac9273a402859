package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/node/watch"
	"github.com/crishim/crishim/internal/order"
)

// injectors has the labels and annotations by which a pod asks a webhook for a container.
var injectors = []struct{ key, value, container string }{
	{"sidecar.istio.io/inject", "true", "istio-proxy"},
	{"linkerd.io/inject", "enabled", "linkerd-proxy"},
	{"kuma.io/sidecar-injection", "enabled", "kuma-sidecar"},
	{"vault.hashicorp.com/agent-inject", "true", "vault-agent"},
	{"sidecar.opentelemetry.io/inject", "true", "otc-container"},
	{"dapr.io/enabled", "true", "daprd"},
}

// inject adds the containers that webhooks would, as regular ones, and returns their names.
func (s *subject) inject(names []string) (added []string) {
	if s.Kind == "Pod" && s.UID != "" { // it has been through its webhooks
		return nil
	}
	names = slices.Clone(names)
	for _, row := range injectors {
		switch cmp.Or(s.Pod.Labels[row.key], s.Pod.Annotations[row.key]) {
		case "false", "disabled":
			names = slices.DeleteFunc(names, func(name string) bool { return name == row.container })
		case row.value:
			names = append(names, row.container)
		}
	}
	spec := &s.Pod.Spec
	for _, name := range names {
		if !slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), func(c corev1.Container) bool { return c.Name == name }) {
			spec.Containers, added = append(slices.Clip(spec.Containers), corev1.Container{Name: name}), append(added, name)
		}
	}
	return added
}

// onNode is the pod as a node with the watch knows it, once it runs.
func (s *subject) onNode() pods.Pod {
	pod := pods.Pod{Namespace: s.Pod.Namespace, Name: s.Name, Workload: s.planned.Workload}.With(watch.ObjectOf(&s.Pod))
	if pod.API.Regular == nil {
		pod.API.Regular = []string{}
	}
	for _, key := range slices.Sorted(maps.Keys(s.Pod.Annotations)) {
		if nearlyOurs(key) && !slices.Contains(pod.Misspelt, key) {
			pod.Misspelt = append(pod.Misspelt, key)
		}
	}
	pod.Traits = order.ReadTraits(pod.Workload, func(key string) string { return s.Pod.Labels[key] }, func(key string) string { return s.Pod.Annotations[key] })
	for _, spec := range slices.Concat(s.Pod.Spec.Containers, s.Pod.Spec.InitContainers) {
		c := pods.Container{ID: spec.Name, Name: spec.Name, State: cri.ContainerState_CONTAINER_EXITED, FromKubelet: true, Grace: s.planned.GraceSeconds}
		if slices.Contains(pod.API.Regular, c.Name) || slices.Contains(pod.API.Native, c.Name) {
			c.State = cri.ContainerState_CONTAINER_RUNNING
		}
		if spec.Lifecycle != nil && hookKind(spec.Lifecycle.PreStop) != "" {
			if c.PreStop = spec.Lifecycle.PreStop; c.PreStop.Exec != nil {
				c.ExecHook = order.KindOfHook(c.PreStop.Exec.Command)
			}
		}
		if _, twice := pod.Container(c.ID); !twice {
			pod.Containers = append(pod.Containers, c)
		}
	}
	return pod
}

// ours reports whether a key is one of crishim's annotations.
func ours(key string) bool {
	return slices.Contains(pods.AnnotationKeys, key) || strings.HasPrefix(key, pods.BeforeKillPrefix)
}

// nearlyOurs reports whether a key has a slip in crishim's own name, which a node takes for another's annotation.
func nearlyOurs(key string) bool {
	domain, _, _ := strings.Cut(strings.ToLower(key), "/")
	near := func(own string) bool { return levenshtein.ComputeDistance(domain+"/", own) <= 2 }
	return !ours(key) && (near("crishim.io/") || near(pods.BeforeKillPrefix))
}
