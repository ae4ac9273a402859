package api

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Fleet is an object outside all namespaces with the health of one Helm release's nodes. Its name is NAMESPACE.RELEASE.
type Fleet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	// Updated is when the controller last wrote it, which it does at least once a minute.
	Updated time.Time `json:"updated"`
	// Stopped says why no further node is changed, and is empty while the rollout goes on.
	Stopped string      `json:"stopped,omitempty"`
	Nodes   []FleetNode `json:"nodes"`
	// Without counts the cluster's nodes that have no crishim.
	Without int `json:"without"`
}

// FleetNode is one node of a Fleet.
type FleetNode struct {
	Node string `json:"node"`
	// Version and Mode are the Node's labels.
	Version string `json:"version,omitempty"`
	Mode    string `json:"mode,omitempty"`
	// Install is empty for a node that has the release. Otherwise it says how far the node is.
	Install string `json:"install,omitempty"`
	Health
}

// Health is what a node's agent says of its proxy.
type Health struct {
	// Error is why nothing else is known.
	Error        string    `json:"error,omitempty"`
	Watch        string    `json:"watch,omitempty"`
	EndingPods   int       `json:"endingPods,omitempty"`
	Problems     []string  `json:"problems,omitempty"`
	PendingSince time.Time `json:"pendingSince,omitzero"`
}
