//go:build e2e && linux

package twin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
)

const (
	second = time.Second
	// patience is how long a pod is watched after it was due to end. Despair takes
	// its place for a pod that never ends without crishim.
	patience = 60 * second
	despair  = 12 * second
)

// step is something that is done to a pod.
type step func(*trial) error

// trial is one pod on one node.
type trial struct {
	*node.Pod
	node *node.Node
	// neighbour is where the clients of real programs are.
	neighbour *node.Neighbour
	ending    Ending
	// deleted says that the pod will leave the API server, and fails that it will stay as Failed.
	deleted, fails bool
	// hardLimit says that a second delete has set its deadline, so that no hold may put that off.
	hardLimit bool
	// neverEnds is the case's.
	neverEnds bool
	// fate starts with the harms that a step saw for itself.
	fate Fate
	// afterwards are steps for when the pod has ended.
	afterwards []step
	// others are pods that a step made.
	others []*node.Pod
}

func newTrial(n side, c podCase) *trial {
	t := &trial{node: n.Node, neighbour: n.neighbour, neverEnds: c.neverEnds, fate: Fate{}, ending: Ending{Containers: c.pod.Containers, Needs: c.needs, Programs: c.programs}}
	if c.needs == nil && slices.ContainsFunc(c.pod.Containers, func(c node.Container) bool { return c.Name == "app" }) {
		for _, other := range c.pod.Containers {
			if other.Name != "app" {
				t.ending.Needs = append(t.ending.Needs, Need{"app", other.Name})
			}
		}
	}
	return t
}

// another starts a second pod on the node.
func (t *trial) another(spec node.PodSpec) (*node.Pod, error) {
	pod, err := t.node.Create(spec)
	if err != nil {
		return nil, err
	}
	t.others = append(t.others, pod)
	return pod, pod.AwaitStart()
}

// run ends the pod, watches it and completes its fate.
func (t *trial) run(end step) error {
	if err := end(t); err != nil {
		return err
	}
	if t.Zero().IsZero() {
		return errors.New("nothing marked the start of the pod's end")
	}
	limit := max(0, time.Until(t.ending.Due)) + patience
	if t.neverEnds {
		limit = time.Until(t.ending.Due) + despair
	}
	switch over := node.Await(limit, "the pod's end", t.isOver) == nil; {
	case over && t.deleted:
		if t.ending.Programs {
			if err := errors.Join(t.readExitCodes(), t.Patch(`{"metadata": {"finalizers": null}}`)); err != nil {
				return err
			}
		}
		_ = t.AwaitGone(patience)
		t.ending.Gone = time.Now()
	case !over && !t.neverEnds:
		return fmt.Errorf("%w after %v: %v", t.isOver(), limit.Round(second), &t.Life)
	case over && t.fails:
		if err := t.readExitCodes(); err != nil {
			return err
		}
	}
	t.ending.Began, t.ending.Until, t.ending.Moments = t.Zero(), time.Now(), t.Moments()
	if err := t.readHolds(); err != nil {
		return err
	}
	maps.Copy(t.fate, t.ending.Fate())
	return steps(t.afterwards...)(t)
}

// readHolds finds the container that crishim held back for longest. Waiting
// for a container's own hook or workers takes none of its time.
func (t *trial) readHolds() error {
	if !t.node.Crishim || t.hardLimit {
		return nil
	}
	records, err := t.Records()
	held := map[string]time.Duration{}
	for _, r := range records {
		if r.Container != "" && !r.Observed && r.Intervened() && r.Code != journal.AwaitedHook && r.Code != journal.AwaitedWorkers {
			held[r.Container] += time.Duration(r.HeldSeconds * float64(second))
			t.ending.Held = max(t.ending.Held, held[r.Container])
		}
	}
	return err
}

func (t *trial) isOver() error {
	for _, c := range t.Spec.Containers {
		switch restarts := t.ending.Restarts; {
		case slices.Contains(restarts, c.Name) && len(t.Times(c.Name, node.Started)) == 0:
			return errors.New(c.Name + " has not started again")
		case restarts == nil && !c.Unstarted && len(t.Times(c.Name, node.Died)) == 0:
			return errors.New(c.Name + " runs")
		}
	}
	return nil
}

func (t *trial) readExitCodes() error {
	status, err := t.AwaitStatus(patience, "the pod's last status", func(s corev1.PodStatus) bool {
		runs := func(c corev1.ContainerStatus) bool { return c.State.Running != nil }
		return (s.Phase == corev1.PodFailed || s.Phase == corev1.PodSucceeded) && !slices.ContainsFunc(s.ContainerStatuses, runs)
	})
	t.ending.ExitCodes = map[string]int32{}
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		t.ending.ExitCodes[c.Name] = cmp.Or(c.State.Terminated, &corev1.ContainerStateTerminated{ExitCode: -1}).ExitCode
	}
	return err
}

// remove clears away whatever is left of the trial.
func (t *trial) remove() {
	for _, pod := range append(t.others, t.Pod) {
		if pod != nil {
			_ = pod.DeleteWith(1) // most are gone
			pod.Close()
		}
	}
}

// steps runs those that are not nil, up to the first error.
func steps(all ...step) step {
	return func(t *trial) error {
		for _, s := range all {
			if s == nil {
				continue
			}
			if err := s(t); err != nil {
				return err
			}
		}
		return nil
	}
}
