// Package fleet is what crishim keeps in the API server of how pods ended: PodEnding objects
// and Events. The agent, in a folder below, writes them, and the kubectl plugin reads them.
package fleet

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/story"
)

// These bound what is stored.
const (
	PerWorkload = 5
	InAll       = 9000
	Lifetime    = 7 * 24 * time.Hour
)

const (
	groupVersion = "crishim.io/v1alpha1"
	// workloadLabel has what the names of a workload's objects start with.
	workloadLabel = "crishim.io/workload"
	// endAnnotation repeats the ending's time, so that a sweep needs only metadata.
	endAnnotation = "crishim.io/end"
	noProblem     = "none"
)

// PodEnding is one ending, as an object in its pod's namespace.
type PodEnding struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	// Problem is the kind of the gravest finding, or "none".
	Problem string       `json:"problem"`
	Ending  story.Ending `json:"ending"`
}

func newPodEnding(e story.Ending, name, resourceVersion string) *PodEnding {
	return &PodEnding{
		TypeMeta: metav1.TypeMeta{APIVersion: groupVersion, Kind: "PodEnding"},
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
func WorthKeeping(e story.Ending) bool { return len(e.Problems) > 0 || e.Changed || e.WouldChange }

// Digest changes when there is news of an ending, and not as time passes, the clock is set or the kubelet clears the pod away.
func Digest(e story.Ending) string {
	facts := []any{e.Cause.Code, e.Cause.Certainty, e.Outcome, e.Restarts, e.LateRequests, e.Changed, e.WouldChange}
	for _, b := range e.Bars {
		facts = append(facts, b.ContainerID, b.Exit.IsZero())
	}
	for _, f := range Problems(e) {
		facts = append(facts, f.Kind, f.Container, f.Count)
	}
	return hash(facts...)
}

// harms are the kinds of finding that are crishim's doing.
var harms = []string{string(journal.KilledAfterHold), string(journal.HookCutAfterHold)}

// gravest has the kinds of finding that come before all others, in order.
var gravest = slices.Concat(harms, []string{
	string(story.OutOfMemory), string(story.ChildOutOfMem), "unheard", "killed-unwarned", "killed", "late-requests",
})

// IsHarm reports whether a finding is crishim's doing.
func IsHarm(f story.Finding) bool { return slices.Contains(harms, f.Kind) }

// Problems returns the findings that are more than hints, the gravest first.
func Problems(e story.Ending) []story.Finding {
	rank := func(f story.Finding) uint { return uint(slices.Index(gravest, f.Kind)) } // which puts -1 last
	problems := slices.DeleteFunc(slices.Clone(e.Findings), func(f story.Finding) bool { return f.Hint })
	slices.SortStableFunc(problems, func(a, b story.Finding) int { return cmp.Compare(rank(a), rank(b)) })
	return problems
}

func problemOf(e story.Ending) string {
	if problems := Problems(e); len(problems) > 0 {
		return problems[0].Kind
	}
	return noProblem
}

// stem turns deployment/web into deployment.web: a valid name and label that no other workload has.
func stem(workload string) string { return validName(strings.Replace(workload, "/", ".", 1)) }

func hash(values ...any) string {
	sum := fnv.New64a()
	_, _ = fmt.Fprintln(sum, values...)
	return fmt.Sprintf("%016x", sum.Sum64())
}
