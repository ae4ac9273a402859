package store

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
)

const (
	maxObjects = 4096
	// ownerLasts is how long an object's owner is taken to stay the same.
	ownerLasts = 10 * time.Minute
	// maxOwners ends a circle of references.
	maxOwners = 6
)

// readable has the API version of each kind of owner that the controller may read. Any other, such as an operator's, ends a chain of owners.
var readable = map[string]string{
	"ReplicaSet": "apps/v1", "Deployment": "apps/v1", "StatefulSet": "apps/v1", "DaemonSet": "apps/v1", "Job": "batch/v1", "CronJob": "batch/v1",
}

// object is what is remembered of a workload's object.
type object struct {
	read  time.Time
	found bool
	owner *api.Owner
	// revision is that of the pods which it wants, and rolls says that it replaces the others by itself.
	revision string
	rolls    bool
	// endOrdinal is the first that a StatefulSet does not want.
	endOrdinal int
	// changed is when its spec last did, and zero if it never has.
	changed time.Time
	// autoscaled says that a HorizontalPodAutoscaler has set its replicas.
	autoscaled bool
}

type objectKey struct{ namespace, kind, name string }

// objects reads the owners of pods as they are needed, since a watch would hold all of a cluster's. It is safe for concurrent use.
type objects struct {
	client fleet.Client
	known  *lru.Cache[objectKey, object]
}

func newObjects(client fleet.Client) *objects {
	known, _ := lru.New[objectKey, object](maxObjects) // it fails only for a size below 1
	return &objects{client, known}
}

// findWorkload follows the owners of an ending's pod to the top. If the
// first is gone, it keeps the workload that the node has read from the pod's labels.
func (o *objects) findWorkload(ctx context.Context, e *api.Ending) error {
	e.Through = nil
	var chain []string
	for owner := e.Owner; owner != nil && len(chain) < maxOwners; {
		found, err := o.get(ctx, e.Namespace, *owner, time.Now().Add(-ownerLasts))
		if err != nil {
			return fmt.Errorf("find the workload of %s: %w", e.Name(), err)
		}
		if !found.found && chain == nil && readable[owner.Kind] == owner.APIVersion {
			return nil
		}
		chain, owner = append(chain, owner.Workload()), found.owner
	}
	if last := len(chain) - 1; last >= 0 {
		e.Workload, e.Through = chain[last], chain[:last]
	}
	return nil
}

// get returns an object as it was at some time since another.
func (o *objects) get(ctx context.Context, namespace string, ref api.Owner, since time.Time) (object, error) {
	if version, ok := readable[ref.Kind]; !ok || version != ref.APIVersion || len(validation.IsDNS1123Subdomain(ref.Name)) > 0 {
		return object{}, nil
	}
	k := objectKey{namespace, ref.Kind, ref.Name}
	known, _ := o.known.Get(k)
	if !known.read.Before(since) {
		return known, nil
	}
	var whole wholeObject
	now := time.Now()
	switch err := fleet.Send(ctx, o.client.At(http.MethodGet, ref.APIVersion, namespace, strings.ToLower(ref.Kind)+"s").Name(ref.Name), nil, &whole); {
	case apierrors.IsNotFound(err): // its pods still belong to the owner that it had
		known = object{found: known.found, owner: known.owner}
	case err != nil:
		return object{}, err
	default:
		known = whole.essence()
	}
	known.read = now
	o.known.Add(k, known)
	return known, nil
}

// wholeObject has the fields that matter of all the readable kinds.
type wholeObject struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas       int
		Ordinals       struct{ Start int }
		UpdateStrategy struct{ Type string }
	}
	Status struct{ UpdateRevision string }
}

func (w *wholeObject) essence() object {
	o := object{
		found: true, endOrdinal: w.Spec.Ordinals.Start + w.Spec.Replicas, rolls: w.Spec.UpdateStrategy.Type != "OnDelete",
		// A ReplicaSet or Deployment has the first, a DaemonSet the second, and a StatefulSet the third.
		revision: w.Annotations["deployment.kubernetes.io/revision"] + w.Annotations["deprecated.daemonset.template.generation"] + w.Status.UpdateRevision,
	}
	if ref := metav1.GetControllerOfNoCopy(w); ref != nil {
		o.owner = &api.Owner{APIVersion: ref.APIVersion, Kind: ref.Kind, Name: ref.Name}
	}
	for _, fields := range w.ManagedFields {
		if fields.Subresource == "" && w.Generation > 1 && fields.Time != nil && fields.Time.After(o.changed) {
			o.changed = fields.Time.Time
		}
		o.autoscaled = o.autoscaled || (fields.Subresource == "scale" && fields.Manager == "kube-controller-manager")
	}
	return o
}
