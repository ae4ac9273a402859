package admission_test

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

func TestWhatANewPodWaitsFor(t *testing.T) {
	const s = time.Second
	exitsAt := func(at time.Duration) func(*rig.Rig, *mem.Pod) {
		return func(r *rig.Rig, old *mem.Pod) { time.AfterFunc(at, func() { r.Runtime.Exit(old.IDs["old"], 0) }) }
	}
	deleted := func(grace int64) func(*rig.Rig, *mem.Pod) {
		return func(r *rig.Rig, old *mem.Pod) {
			r.Sight(old, pods.Object{}, grace)
			r.Until(50 * time.Millisecond) // so that no poll falls on the instant of the kill
		}
	}
	runs := func(*rig.Rig, *mem.Pod) {}
	for name, test := range map[string]struct {
		config, name, uid string
		old               func(*rig.Rig, *mem.Pod)
		deadline, starts  time.Duration
		held              int
	}{
		"an earlier pod of its name":      {name: "db-0", old: exitsAt(4950 * time.Millisecond), starts: 5 * s, held: 1},
		"no more than 30 s":               {name: "db-0", old: runs, starts: 30 * s, held: 1},
		"no more than half its deadline":  {name: "db-0", old: runs, deadline: 10 * s, starts: 5 * s, held: 1},
		"a force-deleted pod of any name": {name: "other", old: deleted(0), starts: 2050 * time.Millisecond, held: 1},
		"not a gracefully deleted one":    {name: "other", old: deleted(30), starts: 50 * time.Millisecond},
		"not its own earlier sandbox":     {name: "db-0", uid: "old", old: runs},
		"not a finished pod": {name: "db-0", old: func(r *rig.Rig, old *mem.Pod) {
			r.Must(r.Kubelet.Kill(r.Context(), old))
			r.Mark()
		}},
		"not for ever for one that cannot be killed": {config: "rules: {force-delete: off}", name: "other", old: func(r *rig.Rig, old *mem.Pod) {
			r.Sight(old, pods.Object{}, 0)
			r.Until(31 * s)
			r.Mark()
		}},
		"not for one that asked to be left alone": {name: "other", old: func(r *rig.Rig, old *mem.Pod) {
			old.Annotations = map[string]string{pods.Mode: "observe"}
			r.Sight(old, pods.Object{}, 0)
		}},
		"nothing when observing": {config: "mode: observe", name: "db-0", old: runs, held: 1},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, test.config, func(r *rig.Rig) {
				test.old(r, r.Pod(mem.Pod{Name: "db-0", UID: "old", Containers: []mem.Container{{Name: "old", Drain: mem.Ignores}}}))
				ctx, cancel := context.WithTimeout(r.Context(), cmp.Or(test.deadline, 4*time.Minute))
				defer cancel()
				_, err := r.Kubelet.Run(ctx, mem.Pod{Name: test.name, UID: test.uid, Containers: []mem.Container{{Name: "new"}}})
				r.Must(err)
				r.Expect(rig.Times{"new start": test.starts})
				if held := r.Records(journal.Held); len(held) != test.held {
					r.Errorf("on record: %+v, want %d", held, test.held)
				}
			})
		})
	}
}

func TestAForceDeleteDuringAStartHoldsToo(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		old := mem.Pod{Namespace: "default", Name: "old", UID: "old", Containers: []mem.Container{{Name: "old", Drain: mem.Ignores}}}
		r.Tamper("StartContainer", func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
			r.Tamper("StartContainer", nil)
			r.Sight(&old, pods.Object{}, 0)
			return next(ctx, request)
		})
		_, err := r.Kubelet.Run(r.Context(), old)
		r.Must(err)
		r.Until(50 * time.Millisecond)
		_, err = r.Kubelet.Run(r.Context(), mem.Pod{Name: "new", Containers: []mem.Container{{Name: "new"}}})
		r.Must(err)
		r.Expect(rig.Times{"old died": 2 * time.Second, "new start": 2050 * time.Millisecond})
	})
}
