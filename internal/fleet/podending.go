// Package fleet is what crishim keeps in the API server of how pods ended: PodEndings, EndingSummaries
// and Events. In the folders below, the agent sends them, the controller writes them, and the plugin reads them.
package fleet

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/crishim/crishim/internal/api"
)

// These bound what is stored. The last three come to under 10,000, since the API server keeps an Event for an hour.
const (
	PerWorkload   = 5
	Lifetime      = 7 * 24 * time.Hour
	MaxPodEndings = 4400
	MaxSummaries  = 1500
	EventsAnHour  = 4000
)

// The resources of crishim's objects.
const (
	PodEndings = "podendings"
	Summaries  = "endingsummaries"
	Fleets     = "fleets"
)

const (
	// workloadLabel has what the names of a workload's objects start with.
	workloadLabel = "crishim.io/workload"
	// SummedLabel marks a PodEnding that its workload's summary counts. Those that agents wrote by themselves lack it.
	SummedLabel = "crishim.io/summed"
	// endAnnotation repeats the ending's time, so that a sweep needs only metadata.
	endAnnotation = "crishim.io/end"
	noProblem     = "none"
)

func newPodEnding(e api.Ending, name, resourceVersion string) *api.PodEnding {
	return &api.PodEnding{
		TypeMeta: metav1.TypeMeta{APIVersion: api.GroupVersion, Kind: "PodEnding"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: e.Namespace, Name: name, ResourceVersion: resourceVersion,
			Labels:      map[string]string{workloadLabel: stem(e.Workload), SummedLabel: "true"},
			Annotations: map[string]string{endAnnotation: e.End.UTC().Format(time.RFC3339)},
		},
		Problem: problemOf(e), Ending: e,
	}
}

// SummaryName is that of a workload's EndingSummary.
func SummaryName(workload string) string { return stem(workload) }

// Seal fills in the kind, name and time of a summary that is to be stored.
func Seal(object *api.EndingSummary, namespace string) {
	object.TypeMeta = metav1.TypeMeta{APIVersion: api.GroupVersion, Kind: "EndingSummary"}
	object.Namespace, object.Name, object.ManagedFields = namespace, SummaryName(object.Summary.Workload), nil
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, endAnnotation, object.Summary.Latest.End.UTC().Format(time.RFC3339))
}

// EndOf returns when the latest ending in an object was over.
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
