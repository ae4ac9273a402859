package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// GroupVersion is that of a PodEnding.
const GroupVersion = "crishim.io/v1alpha1"

// PodEnding is one ending, as an object in its pod's namespace.
type PodEnding struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	// Problem is the kind of the gravest finding, or "none".
	Problem string `json:"problem"`
	Ending  Ending `json:"ending"`
}
