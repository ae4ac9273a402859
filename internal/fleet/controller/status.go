package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/fleet/rollout"
	"github.com/crishim/crishim/internal/node/watch"
)

const (
	// The Fleet is written when it has changed, no more often than statusEvery, and else after statusLasts.
	statusEvery, statusLasts = 5 * time.Second, time.Minute
	// silentAfter is two of an idle agent's pauses, and a little more.
	silentAfter = 25 * time.Second
	// These bound what a node can put into the Fleet. All nodes together get maxText, so that the object stays under etcd's limit.
	maxProblems, maxProblem, maxText = 4, 300, 300 << 10
)

type heard struct {
	api.Health
	at time.Time
}

// statusWriter keeps the release's Fleet object, from which kubectl crishim status reads.
type statusWriter struct {
	Options
	client   fleet.Client
	cache    client.Reader
	progress func() *rollout.Progress
	log      logr.Logger

	mu    sync.Mutex
	heard map[string]heard
}

// hear is safe for concurrent use.
func (s *statusWriter) hear(node string, health api.Health) {
	cut := func(text string) string { return fmt.Sprintf("%.*s", maxProblem, text) }
	kept := api.Health{Error: cut(health.Error), Watch: fmt.Sprintf("%.8s", health.Watch), EndingPods: health.EndingPods, PendingSince: health.PendingSince}
	for _, problem := range health.Problems[:min(len(health.Problems), maxProblems)] {
		kept.Problems = append(kept.Problems, cut(problem))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard[node] = heard{kept, time.Now()}
}

// Start writes until ctx ends.
func (s *statusWriter) Start(ctx context.Context) error {
	var last api.Fleet
	began := time.Now()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		now, allHeard, err := s.gather(ctx)
		// A new leader does not call a node silent that has had no time to find it.
		early := !allHeard && time.Since(began) < silentAfter
		if now.Updated = last.Updated; err == nil && !early && (!reflect.DeepEqual(now, last) || time.Since(last.Updated) >= statusLasts) {
			now.Updated = time.Now()
			if err = s.write(ctx, now); err == nil {
				last = now
			}
		}
		if err != nil && ctx.Err() == nil {
			s.log.Error(err, "the Fleet cannot be written")
		}
	}, statusEvery)
	return nil
}

func (s *statusWriter) gather(ctx context.Context) (f api.Fleet, allHeard bool, err error) {
	var (
		nodes corev1.NodeList
		pods  corev1.PodList
	)
	err = errors.Join(s.cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy),
		s.cache.List(ctx, &pods, client.InNamespace(s.Namespace), client.MatchingLabels{rollout.NameLabel: rollout.AgentName}, client.UnsafeDisableDeepCopy))
	hasAgent := map[string]bool{}
	for _, pod := range pods.Items {
		hasAgent[pod.Spec.NodeName] = true
	}
	progress, label := cmp.Or(s.progress(), &rollout.Progress{}), s.release().Label()
	f, allHeard = api.Fleet{Stopped: progress.Stopped, Nodes: []api.FleetNode{}}, true
	slices.SortFunc(nodes.Items, func(a, b corev1.Node) int { return cmp.Compare(a.Name, b.Name) })

	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.heard, func(_ string, h heard) bool { return time.Since(h.at) >= silentAfter })
	text := 0
	for _, node := range nodes.Items {
		n := api.FleetNode{Node: node.Name, Version: node.Labels[watch.VersionLabel], Mode: node.Labels[watch.ModeLabel], Install: progress.Nodes[node.Name]}
		switch h, known := s.heard[node.Name]; {
		case hasAgent[node.Name] && known:
			n.Health = h.Health
		case hasAgent[node.Name]:
			n.Error, allHeard = "its agent is silent", false
		case node.Labels[watch.ReleaseLabel] == label:
			n.Error = "it has crishim, and no agent"
		default:
			if n.Version == "" {
				f.Without++
			}
			continue
		}
		if text += len(fmt.Sprint(n.Install, n.Error, n.Problems)); text > maxText {
			n.Install, n.Error = fmt.Sprintf("%.8s", n.Install), fmt.Sprintf("%.20s", n.Error)
			n.Problems = slices.Repeat([]string{"unhealthy"}, min(len(n.Problems), 1))
		}
		f.Nodes = append(f.Nodes, n)
	}
	return f, allHeard, err
}

func (s *statusWriter) release() watch.Release { return watch.Release(s.Namespace + "." + s.Release) }

// write has the controller's ClusterRole own the object, so that it goes with the release.
func (s *statusWriter) write(ctx context.Context, f api.Fleet) error {
	var old, role metav1.PartialObjectMetadata
	name := string(s.release())
	if err := fleet.Send(ctx, s.client.Own(http.MethodGet, "", fleet.Fleets).Name(name), nil, &old); client.IgnoreNotFound(err) != nil {
		return err
	}
	err := fleet.Send(ctx, s.client.At(http.MethodGet, "rbac.authorization.k8s.io/v1", "", "clusterroles").Name("crishim."+name+":controller"), nil, &role)
	if err != nil {
		return err
	}
	f.TypeMeta = metav1.TypeMeta{APIVersion: api.GroupVersion, Kind: "Fleet"}
	f.ObjectMeta = metav1.ObjectMeta{
		Name: name, ResourceVersion: old.ResourceVersion,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: role.APIVersion, Kind: role.Kind, Name: role.Name, UID: role.UID}},
	}
	return s.client.Store(ctx, fleet.Fleets, &f)
}
