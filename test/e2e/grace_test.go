//go:build e2e && linux

package e2e

import (
	"context"
	"errors"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
)

var stubborn = containers{{Name: "app", Drain: node.Ignores}}

func overflows(r *run) {
	must(r, r.pod.Delete())
	if r.stock {
		r.between("the kill", r.at("app", node.Died), 0, 2*second+late)
		r.expect(r.count("app", node.Drained) == 0, "the app has no time to drain")
		return
	}
	r.drains("app")
	r.follows("app", "istio-proxy")
	must(r, r.pod.AwaitGone(30*second))
}

var graceScenarios = []scenario{
	{name: "GraceOverflowsRuntime", rule: "clamp-grace", pod: node.PodSpec{Grace: math.MaxInt64, Containers: meshed}, check: overflows},
	{name: "GraceOverflowsKubelet", rule: "huge-grace", pod: node.PodSpec{Grace: 9999999999, Containers: meshed}, check: overflows},
	{
		name: "NegativeTimeout", rule: "clamp-grace",
		pod: node.PodSpec{Grace: 30, Containers: containers{{Name: "app", Drain: node.Ignores}}, Edit: neverRestart},
		check: func(r *run) {
			id := r.containerIDs()[0]
			r.pod.Mark()
			r.crictl("stop", "--timeout=-5", id)
			r.at("app", node.Died)
			r.expect((r.count("app", node.Term) == 0) == r.stock, "there is a SIGTERM only with crishim")
		},
	},
	{
		name: "Ceiling", rule: "clamp-grace",
		pod: node.PodSpec{Namespace: "capped", Grace: 12, Containers: containers{{Name: "app", Drain: node.Ignores, PreStop: node.ExecHook(second)}}},
		check: func(r *run) {
			must(r, r.pod.Delete())
			if r.stock {
				r.between("the app's death", r.at("app", node.Died), 12*second, 16*second)
				return
			}
			r.between("the app's death", r.at("app", node.Died), 4*second, r.at("app", node.Hook)+4*second+late)
			r.hasEvent("GraceClamped")
		},
	},
}

// cutShort deletes the pod, deletes it again a second after a report, and
// expects the app to die at a time since the first delete.
func cutShort(after string, grace int64, dies func(again time.Duration) time.Duration) func(*run) {
	return func(r *run) {
		must(r, r.pod.Delete())
		r.at("app", after)
		time.Sleep(second)
		again := time.Since(r.pod.Zero())
		must(r, r.pod.DeleteWith(grace))
		if r.stock && after == node.Hook && r.oldKubelet() {
			r.about("the app's death", r.at("app", node.Died), 28*second)
			return
		} else if r.stock {
			r.between("the app's death", r.at("app", node.Died), 14*second, 20*second)
			return
		}
		r.between("the app's death", r.at("app", node.Died), dies(0), max(dies(again), r.at("app", node.Term)+2*second)+late)
		r.between("from SIGTERM to death", r.at("app", node.Died)-r.at("app", node.Term), 2*second-jitter, time.Hour)
		r.expect(r.count("app", node.Term) == 1, "there is one SIGTERM")
		r.hasEvent("DeadlineShortened")
		if !r.oldKubelet() {
			must(r, r.pod.AwaitGone(8*second))
		}
	}
}

// oldKubelet grants the whole grace again after a preStop hook, and is slow to
// delete a pod's object.
func (r *run) oldKubelet() bool { return !kubeletAtLeast(r.node, 28) }

func sixSeconds(time.Duration) time.Duration { return 6 * second }

var deadlineScenarios = []scenario{
	{name: "ShortenedGrace", rule: "shortened-grace", needsWatch: true, pod: node.PodSpec{Grace: 14, Containers: stubborn}, check: cutShort(node.Term, 6, sixSeconds)},
	{
		name: "ForceSecond", rule: "force-delete", needsWatch: true, pod: node.PodSpec{Grace: 14, Containers: stubborn},
		check: cutShort(node.Term, 0, func(again time.Duration) time.Duration { return again }),
	},
	{
		name: "ForceFirst", needsWatch: true, pod: node.PodSpec{Grace: 14, Containers: stubborn},
		check: func(r *run) {
			must(r, r.pod.DeleteWith(0))
			if r.stock && !kubeletAtLeast(r.node, 34) { // a newer one keeps this deadline by itself
				r.diesAtGrace("app", 14*second)
				return
			}
			r.about("the app's death", r.at("app", node.Died), 2*second)
			r.expect(r.count("app", node.Term) == 1, "there is one SIGTERM")
		},
	},
	{
		name: "HungPreStop", rule: "hung-prestop", needsWatch: true,
		pod:   node.PodSpec{Grace: 14, Containers: containers{{Name: "app", Drain: node.Ignores, PreStop: node.ExecHook(time.Hour)}}},
		check: cutShort(node.Hook, 6, sixSeconds),
	},
	{
		name: "HungPostStart", rule: "hung-poststart", needsWatch: true,
		pod: node.PodSpec{Grace: 6, Containers: containers{
			{Name: "app", Drain: node.Ignores, PostStart: node.StartHook(time.Hour), PreStop: node.ExecHook(second)}, {Name: "next", Unstarted: true},
		}},
		check: func(r *run) {
			_, err := r.pod.Await("app", node.PostStartHook, 30*second)
			must(r, err)
			must(r, r.pod.Delete())
			if r.stock {
				time.Sleep(12 * second)
				r.expect(r.count("app", node.Term)+r.count("app", node.Died) == 0, "no stop is ever sent")
				return
			}
			r.about("the app's death", r.at("app", node.Died), 6*second)
			r.expect(r.at("app", node.HookEnd) <= r.at("app", node.Term), "SIGTERM follows the preStop hook")
			must(r, r.pod.AwaitGone(30*second))
			r.expect(r.count("app", node.Hook) == 1 && r.count("next", node.Started) == 0, "the hook runs once, and nothing more starts")
		},
	},
	{
		name: "InsideGrace",
		pod:  node.PodSpec{Grace: 10, Containers: containers{{Name: "app", Drain: second, PreStop: node.ExecHook(8 * second)}}},
		check: func(r *run) {
			must(r, r.pod.Delete())
			r.drains("app")
			r.expect(r.count("app", node.HookEnd) == 1 && r.at("app", node.HookEnd) <= r.at("app", node.Term), "the hook has its time")
			if !r.stock && !r.oldKubelet() {
				acted := r.records(func(record journal.Record) bool { return record.Intervened() && record.Rule != "remove-once" })
				r.expect(len(acted) == 0, "crishim does nothing: %+v", acted)
			}
		},
	},
}

// hasEvent checks for a Kubernetes Event, if crishim has the watch.
func (r *run) hasEvent(reason string) {
	r.Helper()
	if !r.node.Watch {
		return
	}
	must(r, node.Await(10*second, "an Event "+reason, func() error {
		var events corev1.EventList
		err := r.node.API.Get().Namespace(r.pod.Object.Namespace).Resource("events").
			Param("fieldSelector", "reason="+reason+",involvedObject.uid="+string(r.pod.Object.UID)).Do(context.Background()).Into(&events)
		if err == nil && len(events.Items) == 0 {
			err = errors.New("there is none")
		}
		return err
	}))
}
