// Package fleet is what crishim keeps in the API server of how pods ended: PodEnding objects
// and Events. The agent, in a folder below, writes them, and the kubectl plugin reads them.
package fleet

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/crishim/crishim/internal/api"
)

// These bound what is stored.
const (
	PerWorkload = 5
	InAll       = 9000
	Lifetime    = 7 * 24 * time.Hour
)

const (
	// workloadLabel has what the names of a workload's objects start with.
	workloadLabel = "crishim.io/workload"
	// endAnnotation repeats the ending's time, so that a sweep needs only metadata.
	endAnnotation = "crishim.io/end"
	noProblem     = "none"
)

func newPodEnding(e api.Ending, name, resourceVersion string) *api.PodEnding {
	return &api.PodEnding{
		TypeMeta: metav1.TypeMeta{APIVersion: api.GroupVersion, Kind: "PodEnding"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: e.Namespace, Name: name, ResourceVersion: resourceVersion,
			Labels:      map[string]string{workloadLabel: stem(e.Workload)},
			Annotations: map[string]string{endAnnotation: e.End.UTC().Format(time.RFC3339)},
		},
		Problem: problemOf(e), Ending: e,
	}
}

// EndOf returns when the ending in an object was over.
func EndOf(object metav1.ObjectMeta) time.Time {
	if end, err := time.Parse(time.RFC3339, object.Annotations[endAnnotation]); err == nil {
		return end
	}
	return object.CreationTimestamp.Time
}

// WorthKeeping reports whether an ending went wrong, or crishim changed it or would have.
func WorthKeeping(e api.Ending) bool { return len(e.Problems) > 0 || e.Changed || e.WouldChange }

// Digest changes when there is news of an ending, and not as time passes, the clock is set or the kubelet clears the pod away.
func Digest(e api.Ending) string {
	facts := []any{e.Cause.Code, e.Cause.Certainty, e.Outcome, e.Restarts, e.LateRequests + e.CutRequests, e.Changed, e.WouldChange}
	for _, b := range e.Containers {
		facts = append(facts, b.ContainerID, b.Exit.IsZero())
	}
	if e.Overran != nil {
		facts = append(facts, e.Overran.Container)
	}
	for _, f := range e.Gravest() {
		facts = append(facts, f.Kind, f.Container, f.Count)
	}
	return api.Hash(facts...)
}

func problemOf(e api.Ending) string {
	if problems := e.Gravest(); len(problems) > 0 {
		return problems[0].Kind
	}
	return noProblem
}

// stem turns deployment/web into deployment.web: a valid name and label that no other workload has.
func stem(workload string) string { return api.ValidName(strings.Replace(workload, "/", ".", 1)) }
