package store

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/api"
)

const (
	// showsFor is how long after an ending the cluster's state is taken to show why.
	showsFor = 5 * time.Minute
	// sameMoment allows for timestamps in whole seconds, two machines' clocks, and a controller's delay.
	sameMoment = 3 * time.Second
)

// nodeAutoscalers names each by the taint with which it empties a node.
var nodeAutoscalers = map[string]string{
	"ToBeDeletedByClusterAutoscaler": "the cluster autoscaler", "karpenter.sh/disrupted": "Karpenter", "karpenter.sh/disruption": "Karpenter",
}

// reason is what a deletion was for: in a word, in words that follow "The pod was deleted", and what shows it.
type reason struct{ detail, words, evidence string }

func explained(cause api.Cause) bool {
	return slices.Contains([]string{api.ForRollout, api.ForScaleDown, api.ForDrain, api.ForAutoscaler}, cause.Detail)
}

// explainDeletion adds to an ending's cause what the deletion was for, where the cluster shows that.
func (s *Store) explainDeletion(ctx context.Context, it *item) {
	e := it.Ending
	if explained(e.Cause) || e.Cause.Certainty != api.Known || time.Since(e.End) > showsFor {
		return
	}
	var why reason
	verb := "deleted"
	switch {
	case e.Cause.Code == api.EvictedByAPI:
		why, verb = whyEvicted(s.node(e.Node)), "evicted"
	case e.Cause.Code == api.Deleted && e.Owner != nil && (e.Cut == nil || e.Cut.GraceSeconds > 0): // no controller forces a delete
		why = s.objects.whyDeleted(ctx, e, it.since)
	}
	if why.detail != "" {
		e.Cause.Detail, e.Cause.Text, e.Cause.Evidence = why.detail, "The pod was "+verb+" "+why.words, e.Cause.Evidence+", and "+why.evidence
	}
}

func whyEvicted(node *corev1.Node) reason {
	if node == nil {
		return reason{}
	}
	for _, taint := range node.Spec.Taints {
		if name := nodeAutoscalers[taint.Key]; name != "" {
			return reason{api.ForAutoscaler, "as " + name + " emptied its node", "the node had the taint " + taint.Key}
		}
	}
	if node.Spec.Unschedulable {
		return reason{api.ForDrain, "in a drain of its node", "the node was cordoned"}
	}
	return reason{}
}

// whyDeleted takes an object that cannot be read for one that shows nothing.
func (o *objects) whyDeleted(ctx context.Context, e *api.Ending, since time.Time) reason {
	owner, _ := o.get(ctx, e.Namespace, *e.Owner, since)
	ref, workload, revision := *e.Owner, owner, e.Owner.Revision
	if ref.Kind == "ReplicaSet" && owner.owner != nil && owner.owner.Kind == "Deployment" {
		ref, revision = *owner.owner, owner.revision
		workload, _ = o.get(ctx, e.Namespace, ref, since)
	}
	// A change that came after the delete did not cause it.
	changedBefore := workload.changed.Before(e.Start.Add(sameMoment))
	if revision != "" && workload.revision != "" && revision != workload.revision && workload.rolls && changedBefore {
		return reason{api.ForRollout, "in a rollout of " + ref.Workload(), ref.Workload() + " had a newer template than the pod"}
	}
	var evidence string
	switch ordinal, _ := strconv.Atoi(e.Pod[strings.LastIndexByte(e.Pod, '-')+1:]); {
	case ref.Kind == "StatefulSet" && owner.revision != "" && ordinal >= owner.endOrdinal:
		evidence = "the pod's number was beyond its replicas"
	case e.Owner.Kind == "ReplicaSet" && owner.changed.Sub(e.Start).Abs() <= sameMoment && (revision == workload.revision || ref.Kind == "ReplicaSet"):
		evidence = "its ReplicaSet was resized at that moment"
	default:
		return reason{}
	}
	if workload.autoscaled {
		return reason{api.ForAutoscaler, "as a HorizontalPodAutoscaler scaled " + ref.Workload() + " down", evidence}
	}
	return reason{api.ForScaleDown, "in a scale-down of " + ref.Workload(), evidence}
}
