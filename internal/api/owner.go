package api

import "strings"

// Owner is the controller that a pod's owner reference names.
type Owner struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	// Revision is that of the pod's template, for a StatefulSet's or a DaemonSet's pod.
	Revision string `json:"revision,omitempty"`
}

// Workload returns it as KIND/NAME.
func (o Owner) Workload() string { return strings.ToLower(o.Kind) + "/" + o.Name }

// The Details of a Cause that say why a pod was deleted or evicted.
const (
	ForRollout    = "rollout"
	ForScaleDown  = "scale-down"
	ForDrain      = "drain"
	ForAutoscaler = "autoscaler"
)
