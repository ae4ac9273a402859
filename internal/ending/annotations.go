package ending

import (
	"fmt"
	"slices"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/pods"
	"github.com/crishim/crishim/internal/rule"
)

// PlanFor returns a pod's stop order, and all that is wrong with its annotations.
func PlanFor(pod pods.Pod, known order.Stages) (order.Plan, []string) {
	names := slices.Concat(pod.API.Regular, pod.API.Native)
	for _, c := range pod.Containers {
		names = append(names, c.Name)
	}
	plan, problems := order.New(order.Pod{
		Annotations: pod.Annotations, Containers: names, Regular: pod.API.Regular, Native: pod.API.Native,
	}, known)

	if mode := rule.AskedMode(pod); mode != config.Enforce && mode != config.Observe {
		problems = append(problems, fmt.Sprintf("%s: %.64q is not a mode; this pod is only observed", pods.Mode, mode))
	}
	switch asks, valid := pod.Asks(pods.StopOnCompletion, false); {
	case !valid:
		problems = append(problems, pods.StopOnCompletion+`: the value is neither "true" nor "false"`)
	case asks && pod.API.Regular == nil:
		problems = append(problems, pods.StopOnCompletion+": this needs the API watch, which has not shown this pod")
	}
	return plan, problems
}
