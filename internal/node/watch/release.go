package watch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The ConfigMap of a Helm release has the nodes' configuration under ConfigKey.
// While it has PausedAnnotation, they observe whatever that says.
const (
	ConfigKey        = "config.yaml"
	PausedAnnotation = "crishim.io/paused"
)

const (
	// missingPause is how often a ConfigMap that is missing is asked for, to learn that its pod has gone too.
	missingPause = 4 * time.Second
	// unmountedPause keeps a node whose release is gone from filling the audit log.
	unmountedPause = 20 * time.Second
	// unmountedLimit is far more than it takes to replace the pod that mounts the ConfigMap.
	unmountedLimit = 5 * time.Minute
)

// Release names a Helm release, as NAMESPACE.NAME. A namespace has no dot.
type Release string

// Split returns its two parts.
func (r Release) Split() (namespace, name string) {
	namespace, name, _ = strings.Cut(strings.TrimSpace(string(r)), ".")
	return namespace, name
}

// Label is the value of ReleaseLabel, as the chart computes it too.
func (r Release) Label() string {
	text := strings.TrimSpace(string(r))
	if len(text) <= validation.LabelValueMaxLength {
		return text
	}
	return fmt.Sprintf("%.52s_%.5x", text, sha256.Sum256([]byte(text)))
}

// Follow calls saw with each version of the release's ConfigMap until ctx ends.
//
// A kubelet may read a ConfigMap only while a pod on its node mounts that, as the release's pod does. So a
// refusal shows that the release has left the node. left is called then: at once if the ConfigMap has gone
// too, and otherwise after unmountedLimit. Neither is called for a ConfigMap that is merely missing.
func (r Release) Follow(ctx context.Context, client *Client, saw func(*corev1.ConfigMap), left func()) {
	namespace, name := r.Split()
	var (
		missing      bool
		refusedSince time.Time
	)
	for ctx.Err() == nil {
		round, endRound := context.WithCancel(ctx)
		setMissing := func(is bool) {
			if missing = is; is { // a watch that is open would never be refused
				time.AfterFunc(missingPause, endRound)
			}
		}
		(&follower[*corev1.ConfigMap]{
			client: client, namespace: namespace, resource: "configmaps", field: "metadata.name", node: name + "-config",
			forbiddenPause: unmountedPause,
			newest:         true, // or a stale API server could undo a pause
			listed:         func(present map[string]bool) { setMissing(len(present) == 0) },
			saw: func(object *corev1.ConfigMap, gone bool) {
				if setMissing(gone); !gone {
					saw(object)
				}
			},
			health: func(err error) {
				switch {
				case !apierrors.IsForbidden(err):
					refusedSince = time.Time{}
				case missing || (!refusedSince.IsZero() && time.Since(refusedSince) >= unmountedLimit):
					left()
				case refusedSince.IsZero():
					refusedSince = time.Now()
				}
			},
		}).run(round)
		endRound()
	}
}
