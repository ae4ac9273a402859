package install

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/crishim/crishim/internal/apiwatch"
)

// Turns lets only a few of a fleet's nodes install at once. A DaemonSet cannot:
// its maxUnavailable paces updates, and its first pods all start together.
//
// A turn is a ConfigMap that its pod owns. A pod that fails keeps its turn, so
// that a bad release stops spreading.
type Turns struct {
	Client *apiwatch.Client
	// Name is the start of the ConfigMaps' names, of which there are at most Count.
	Name  string
	Count int
	// These identify the pod that wants a turn.
	Namespace, Pod, UID string
}

// Take waits for a turn, runs work, and gives the turn up if that succeeds.
func (t Turns) Take(ctx context.Context, work func() error) error {
	for {
		for i := range t.Count {
			name := fmt.Sprintf("%s-turn-%d", t.Name, i)
			won, err := t.try(ctx, name)
			if err != nil {
				return err
			}
			if won {
				if err := work(); err != nil {
					return err
				}
				return t.giveUp(ctx, name)
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5*time.Second + rand.N(10*time.Second)): //nolint:gosec // jitter
		}
	}
}

func (t Turns) try(ctx context.Context, name string) (won bool, err error) {
	client, err := t.Client.REST()
	if err != nil {
		return false, err
	}
	var turn corev1.ConfigMap
	switch err := client.Get().Namespace(t.Namespace).Resource("configmaps").Name(name).Do(ctx).Into(&turn); {
	case err == nil && turn.Data["uid"] == t.UID:
		return false, fmt.Errorf("this pod's earlier try failed, and it keeps %s so that the rollout stops; delete the pod to try again", name)
	case !apierrors.IsNotFound(err):
		return false, err
	}
	err = client.Post().Namespace(t.Namespace).Resource("configmaps").Body(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: t.Pod, UID: types.UID(t.UID)}},
		},
		Data: map[string]string{"pod": t.Pod, "uid": t.UID},
	}).Do(ctx).Error()
	if apierrors.IsAlreadyExists(err) {
		return false, nil
	}
	return err == nil, err
}

func (t Turns) giveUp(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return await(ctx, "the API server to delete "+name, func() bool {
		client, err := t.Client.REST()
		if err == nil {
			err = client.Delete().Namespace(t.Namespace).Resource("configmaps").Name(name).Do(ctx).Error()
		}
		return err == nil || apierrors.IsNotFound(err)
	})
}
