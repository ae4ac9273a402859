//go:build e2e && linux

package twin

import (
	"fmt"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/test/node"
)

// This file has the ways in which a pod is ended.

// grants sets the deadline, counted from the start of the pod's end.
func (t *trial) grants(seconds int64) {
	t.Mark()
	t.ending.NotBefore = t.Zero().Add(grace.Duration(seconds))
	if t.ending.Due = t.ending.NotBefore; grace.Duration(seconds) > patience {
		t.ending.Due = time.Time{} // not worth waiting for
	}
}

func (t *trial) write(file, text string) error {
	return os.WriteFile(t.File(file), []byte(text), 0o600)
}

func deleted(t *trial) error {
	t.deleted = true
	t.grants(t.Spec.Grace)
	return t.Delete()
}

func evicted(t *trial) error {
	t.deleted = true
	t.grants(t.Spec.Grace)
	return t.Evict()
}

func forced(t *trial) error {
	t.Mark()
	t.hardLimit = true
	t.deleted, t.ending.NotBefore, t.ending.Due = false, time.Now(), time.Now().Add(grace.Minimum)
	return t.DeleteWith(0)
}

// shortened deletes the pod again, and means it.
func shortened(seconds int64) step {
	return func(t *trial) error {
		t.hardLimit = true
		t.grants(seconds)
		return t.DeleteWith(seconds)
	}
}

// deletedAgainByKarpenter gives the time that is left from now, and counts on
// the kubelet to ignore it.
func deletedAgainByKarpenter(after time.Duration, seconds int64) step {
	return func(t *trial) error {
		time.Sleep(time.Until(t.Zero().Add(after)))
		return t.DeleteWith(seconds)
	}
}

func pastItsDeadline(t *trial) error {
	t.fails = true
	t.grants(t.Spec.Grace)
	return t.Patch(`{"spec": {"activeDeadlineSeconds": 1}}`)
}

// outOfStorage has the node evict a pod that was made withScratch.
func outOfStorage(t *trial) error {
	t.fails = true
	t.Mark()
	return t.write("fill", "")
}

// probeFails restarts containers that are probed.
func probeFails(containers ...string) step {
	return func(t *trial) (err error) {
		t.ending.Restarts = containers
		t.Mark()
		for i := 0; i < len(containers) && err == nil; i++ {
			err = t.write(containers[i]+".sick", "")
		}
		return err
	}
}

// newImage is kubectl set image.
func newImage(containers ...string) step {
	return func(t *trial) error {
		var changes []string
		for _, name := range containers {
			changes = append(changes, fmt.Sprintf(`{"name": %q, "image": %q}`, name, node.NextBusybox))
		}
		t.ending.Restarts = containers
		t.Mark()
		return t.Patch(`{"spec": {"containers": [` + strings.Join(changes, ",") + `]}}`)
	}
}

// jobFinishes has the app exit. Its sidecars need no longer than that to follow.
func jobFinishes(t *trial) error {
	t.Mark()
	t.ending.Due = t.Zero().Add(5 * second)
	return t.write("app.exit", "0")
}

// These steps come before an ending, or between two parts of one.

func reported(container, event string) step {
	return func(t *trial) error {
		_, err := t.Await(container, event, patience)
		return err
	}
}

func debugged(t *trial) error { return t.Debug() }

// middleSidecarCrashes leaves the second native sidecar in its back-off.
func middleSidecarCrashes(t *trial) error {
	if err := t.write("middle.exit", "1"); err != nil {
		return err
	}
	_, err := t.AwaitStatus(2*patience, "the middle sidecar to back off", func(s corev1.PodStatus) bool {
		return len(s.InitContainerStatuses) > 1 && s.InitContainerStatuses[1].RestartCount > 1 && s.InitContainerStatuses[1].State.Running == nil
	})
	return err
}

// pullsSlowly gives the app of beforeItsPull an image that takes 8 s to come.
func pullsSlowly(t *trial) error {
	reference, err := t.node.SlowRegistry(&t.Life)
	if err != nil {
		return err
	}
	if err := t.Patch(fmt.Sprintf(`{"spec": {"containers": [{"name": "app", "image": %q}]}}`, reference)); err != nil {
		return err
	}
	if err := t.write("pull", ""); err != nil {
		return err
	}
	return reported("registry", "pull")(t)
}

// succeeded makes a pod of the same name, as a StatefulSet does once the old one is gone.
func succeeded(t *trial) error {
	next, err := t.another(t.Spec)
	if err == nil {
		died := t.Times("app", node.Died)
		t.fate.Note("its successor runs beside it", len(died) == 0 || next.Starts("app")[0].Before(died[0]))
	}
	return err
}
