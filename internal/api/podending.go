package api

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GroupVersion is that of crishim's objects.
const GroupVersion = "crishim.io/v1alpha1"

// PodEnding is one ending, as an object in its pod's namespace.
type PodEnding struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	// Problem is the kind of the gravest finding, or "none".
	Problem string `json:"problem"`
	Ending  Ending `json:"ending"`
	// Logs is the pod's kept logs, if it asked to publish them.
	Logs json.RawMessage `json:"logs,omitempty"`
}
