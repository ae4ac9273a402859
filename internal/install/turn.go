package install

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/crishim/crishim/internal/node/watch"
)

const (
	// turnLimit is well over what an install and its rollback take. A turn that is
	// held for longer counts as a failure: its node may be down, perhaps by crishim's fault.
	turnLimit = 10 * time.Minute
	// A pod asks for a turn about every turnPause, and every stalledPause once the rollout has stopped.
	turnPause, stalledPause = 10 * time.Second, time.Minute
)

// Turns lets only a few of a fleet's nodes install at once. A DaemonSet cannot:
// its maxUnavailable paces updates, and its first pods all start together.
//
// A turn is a ConfigMap, NAME-turn-N, that its pod owns, and so it goes when the
// pod or the node does. A pod that fails trades its turn for a ConfigMap
// NAME-failed-N. When none of those is free it keeps the turn, so a bad release
// stops after AtOnce + MaxFailures nodes.
type Turns struct {
	Client watch.Connector
	// Name is the DaemonSet's, and the start of the ConfigMaps' names.
	Name                string
	AtOnce, MaxFailures int
	// These identify the pod that wants a turn.
	Namespace, Pod, UID, Node string
}

func (t Turns) turnNames() []string    { return t.names("turn", t.AtOnce) }
func (t Turns) failureNames() []string { return t.names("failed", t.MaxFailures) }

func (t Turns) names(kind string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%s-%s-%d", t.Name, kind, i))
	}
	return names
}

func heldBy(uid string) func(corev1.ConfigMap) bool {
	return func(held corev1.ConfigMap) bool { return held.Data["uid"] == uid }
}

// take waits for a turn, or until the pod is excused, and reports whether it had one already.
func (t Turns) take(ctx context.Context, excused func() bool, say func(string)) (had bool, err error) {
	claim := corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: t.Pod, UID: types.UID(t.UID)}}},
		Data:       map[string]string{"pod": t.Pod, "uid": t.UID, "node": t.Node},
	}
	for said := ""; !excused(); {
		held, free, err := t.read(ctx, t.turnNames())
		if had := slices.ContainsFunc(held, heldBy(t.UID)); had || err != nil {
			return had, err
		}
		for _, name := range free {
			if err := t.create(ctx, name, claim); !apierrors.IsAlreadyExists(err) {
				return false, err
			}
		}
		stuck, err := t.setAsideOverdue(ctx, held)
		if err != nil {
			return false, err
		}
		pause, news := turnPause, "waiting for a turn"
		if len(stuck) == t.AtOnce {
			pause, news = stalledPause, "the rollout has stopped, since too many nodes failed; see the pods "+strings.Join(stuck, ", ")
		}
		if news != said {
			said = news
			say(news)
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(pause/2 + rand.N(pause)): //nolint:gosec // jitter
		}
	}
	return false, nil
}

// setAsideOverdue returns the pods that are overdue and keep their turns all the same.
func (t Turns) setAsideOverdue(ctx context.Context, turns []corev1.ConfigMap) (stuck []string, err error) {
	for _, turn := range turns {
		if time.Since(turn.CreationTimestamp.Time) < turnLimit {
			continue
		}
		if freed, err := t.setAside(ctx, turn); err != nil {
			return nil, err
		} else if !freed {
			stuck = append(stuck, turn.Data["pod"])
		}
	}
	return stuck, nil
}

// setAside frees a turn if its pod can be counted among the failures. Several pods may try at once.
func (t Turns) setAside(ctx context.Context, turn corev1.ConfigMap) (freed bool, err error) {
	for {
		failures, free, err := t.read(ctx, t.failureNames())
		switch {
		case err != nil:
			return false, err
		case slices.ContainsFunc(failures, heldBy(turn.Data["uid"])):
			return true, t.remove(ctx, turn)
		case len(free) == 0:
			return false, nil
		}
		if err := t.create(ctx, free[0], turn); err == nil {
			return true, t.remove(ctx, turn)
		} else if !apierrors.IsAlreadyExists(err) {
			return false, err
		}
	}
}

// fail sets this pod's turn aside, if it has one and there is room.
func (t Turns) fail(ctx context.Context) error {
	held, _, err := t.read(ctx, t.turnNames())
	if i := slices.IndexFunc(held, heldBy(t.UID)); i >= 0 {
		_, err = t.setAside(ctx, held[i])
	}
	return err
}

// giveUp frees this pod's turn, or its place among the failures if it was slow enough to be put there.
func (t Turns) giveUp(ctx context.Context) error {
	held, _, err := t.read(ctx, slices.Concat(t.turnNames(), t.failureNames()))
	for _, one := range held {
		if heldBy(t.UID)(one) {
			err = errors.Join(err, t.remove(ctx, one))
		}
	}
	return err
}

// read returns those of the named ConfigMaps that exist, and the names of the others.
func (t Turns) read(ctx context.Context, names []string) (held []corev1.ConfigMap, free []string, err error) {
	client, err := t.Client.REST()
	if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		var one corev1.ConfigMap
		switch err := client.Get().Namespace(t.Namespace).Resource("configmaps").Name(name).Timeout(apiTimeout).Do(ctx).Into(&one); {
		case apierrors.IsNotFound(err):
			free = append(free, name)
		case err != nil:
			return nil, nil, fmt.Errorf("read the ConfigMap %s: %w", name, err)
		default:
			held = append(held, one)
		}
	}
	return held, free, nil
}

// create makes a ConfigMap with the owner and the data of another.
func (t Turns) create(ctx context.Context, name string, like corev1.ConfigMap) error {
	client, err := t.Client.REST()
	if err != nil {
		return err
	}
	return client.Post().Namespace(t.Namespace).Resource("configmaps").Body(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: like.OwnerReferences}, Data: like.Data,
	}).Timeout(apiTimeout).Do(ctx).Error()
}

// remove spares a ConfigMap that another pod has made under the same name since.
func (t Turns) remove(ctx context.Context, held corev1.ConfigMap) error {
	client, err := t.Client.REST()
	if err != nil {
		return err
	}
	err = client.Delete().Namespace(t.Namespace).Resource("configmaps").Name(held.Name).
		Body(metav1.NewPreconditionDeleteOptions(string(held.UID))).Timeout(apiTimeout).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
