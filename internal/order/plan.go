// Package order decides which of a pod's containers must exit before another
// may be signalled. It is pure.
package order

import (
	"fmt"
	"slices"
	"time"
)

// The pod annotations that set an order.
const (
	StopOrder = "crishim.io/stop-order"
	StopFirst = "crishim.io/stop-first"
)

// Pod is what an order is made from.
type Pod struct {
	Annotations map[string]string
	// Containers names all that the pod is known to have.
	Containers []string
	// Regular and Native name the spec's containers and its native sidecars,
	// in the spec's order. Both are nil where the spec is not known.
	Regular, Native []string
	Traits          Traits
	// OwnReserves are the pod's and ConfiguredReserves the operator's, by container name.
	OwnReserves, ConfiguredReserves map[string]time.Duration
}

// Plan is one pod's order: those of stop-first, everything unnamed, those of
// stop-order, the known sidecars, and last the native sidecars in reverse. No
// annotation moves a native sidecar, because the kubelet withholds its stop
// until the regular containers are gone.
type Plan struct {
	pod                Pod
	off                bool
	first, last, known Stages
}

// Problems is what is wrong with a pod's annotations.
type Problems struct {
	// InText can be told from the annotations alone.
	InText []string
	// WithPod are true only if the pod's containers and its spec are known in full.
	WithPod []string
}

// New makes a pod's plan. A malformed annotation turns ordering off. A name that the pod lacks is passed over.
func New(pod Pod, known Stages) (plan Plan, problems Problems) {
	plan = Plan{pod: pod}
	for _, stage := range known {
		plan.known = append(plan.known, slices.DeleteFunc(slices.Clone(stage), func(name string) bool {
			return !slices.Contains(pod.Containers, name) || pod.Traits.isWorkload(name, pod.Regular)
		}))
	}
	read := func(annotation string) Stages {
		stages, err := Parse(pod.Annotations[annotation])
		if err != nil {
			plan.off = true
			problems.InText = append(problems.InText, fmt.Sprintf("%s: %v; this pod stops in no order", annotation, err))
		}
		if stages.isNone() {
			plan.off = plan.off || annotation == StopOrder
			return nil
		}
		missing := slices.DeleteFunc(slices.Concat(stages...), func(name string) bool {
			return slices.Contains(pod.Containers, name)
		})
		if len(missing) > 0 {
			problems.WithPod = append(problems.WithPod, fmt.Sprintf("%s: the pod has no container %s", annotation, Stages{missing}))
		}
		return stages
	}
	plan.first, plan.last = read(StopFirst), read(StopOrder)
	for _, name := range slices.Concat(plan.first...) {
		if plan.last.index(name) >= 0 {
			plan.off = true
			problems.InText = append(problems.InText, fmt.Sprintf("%s and %s both name %s; this pod stops in no order", StopFirst, StopOrder, name))
			break
		}
	}
	return plan, problems
}

// Before reports whether a must exit before b is signalled.
func (p Plan) Before(a, b string) bool {
	return !p.off && p.TakesPart(a) && p.TakesPart(b) && p.rank(a) < p.rank(b)
}

// Native reports whether the spec makes name a native sidecar.
func (p Plan) Native(name string) bool { return slices.Contains(p.pod.Native, name) }

// Follower reports whether name is a sidecar that should outlive the app.
func (p Plan) Follower(name string) bool { return p.rank(name) > 0 }

// Sidecar reports whether name is anything but the app.
func (p Plan) Sidecar(name string) bool { return p.rank(name) != 0 }

// Asked reports whether the pod itself has given name its place, by an
// annotation or as a native sidecar. Otherwise it waits only for its name.
func (p Plan) Asked(name string) bool {
	return !p.Follower(name) || p.Native(name) || p.last.index(name) >= 0
}

// Named reports whether name is a known sidecar's, or in the pod's stop-order.
func (p Plan) Named(name string) bool { return p.known.index(name) >= 0 || p.last.index(name) >= 0 }

// TakesPart leaves out plain init containers and ephemeral ones: a debug shell
// that ignores SIGTERM should hold nothing back.
func (p Plan) TakesPart(name string) bool {
	if p.pod.Regular == nil {
		return !debugger.MatchString(name)
	}
	return slices.Contains(p.pod.Regular, name) || p.Native(name)
}

// rank is negative before the app, 0 for the app and positive after it.
func (p Plan) rank(name string) int {
	if i := slices.Index(p.pod.Native, name); i >= 0 {
		return len(p.last) + len(p.known) + len(p.pod.Native) - i
	}
	if i := p.first.index(name); i >= 0 {
		return i - len(p.first)
	}
	if i := p.last.index(name); i >= 0 {
		return 1 + i
	}
	if i := p.known.index(name); i >= 0 {
		return 1 + len(p.last) + i
	}
	return 0
}
