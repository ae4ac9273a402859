package store

import (
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/crishim/crishim/internal/fleet"
)

// refusedFor is how long a write is tried that a quota or a policy refuses.
const refusedFor = time.Hour

// finish takes the results of the writes for a line's first items, and how long the oldest has waited. It returns an error
// while another try could mend one of them. Otherwise the items are done with: written, or dropped if a write was refused.
func (s *Store) finish(of line, count int, waited time.Duration, results ...error) error {
	progress := fleet.Written
	for _, err := range results {
		if namespaceGone(err) || refused(err, waited) {
			progress = fleet.Dropped
		} else if err != nil {
			return err
		}
	}
	if progress == fleet.Dropped {
		s.log.Info("deliveries are dropped", "namespace", of.Namespace, "workload", of.Name, "reason", errors.Join(results...).Error())
	}
	s.inbox.finish(of, count, progress)
	return nil
}

func namespaceGone(err error) bool {
	var status apierrors.APIStatus
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) ||
		(apierrors.IsNotFound(err) && errors.As(err, &status) && status.Status().Details != nil && status.Status().Details.Kind == "namespaces")
}

// refused reports whether the same write is not worth another try. A webhook's refusal is a bad request, unless it says otherwise.
func refused(err error, waited time.Duration) bool {
	byPolicy := (apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)) && !namespaceGone(err)
	return apierrors.IsInvalid(err) || apierrors.IsRequestEntityTooLargeError(err) || (byPolicy && waited >= refusedFor)
}
