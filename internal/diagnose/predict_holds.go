package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/stop/dryrun"
	"github.com/crishim/crishim/internal/stop/machine"
)

// closeCall is how near its deadline a predicted exit may come before it counts
// as a kill. No two endings take quite the same time.
const closeCall = 500 * time.Millisecond

// dryRun ends the pod again with the holds that were only observed. Each container
// takes as long as it was seen to. It returns nil if no hold was observed.
func (d *diagnosis) dryRun() map[string]dryrun.Course {
	if !d.e.Ended || !slices.ContainsFunc(d.final, func(r *run) bool { return r.wouldHold || !r.wouldDrain.IsZero() }) {
		return nil
	}
	deletion := dryrun.Deletion{
		At: d.e.Start, GraceSeconds: d.e.GraceSeconds, KubeletLag: d.lag(), Takes: map[string]dryrun.Takes{},
		Pod:    pods.Pod{Annotations: map[string]string{}},
		Config: &config.Config{Mode: config.Enforce, Rules: map[string]config.Mode{}, Reserves: map[string]time.Duration{}},
	}
	if d.hardGrace {
		deletion.Config.Rules[machine.Overtime] = config.Off
	}
	if !slices.ContainsFunc(d.final, func(r *run) bool { return !r.wouldTakeOver.IsZero() }) {
		deletion.Config.Rules[machine.LateKubelet] = config.Off
	}
	stages := map[int][]string{}
	for _, r := range slices.SortedStableFunc(slices.Values(d.final), func(a, b *run) int { return cmp.Compare(b.place(), a.place()) }) {
		if !r.stopped() || r.Role == api.Ephemeral {
			continue
		}
		d.addContainer(&deletion, r)
		if r.Role != api.Native && r.place() > 0 {
			stages[r.place()] = append(stages[r.place()], r.Container)
		}
	}
	deletion.Pod.Annotations[order.StopOrder] = inOrder(stages).String()
	d.addDrain(&deletion)
	return deletion.Run()
}

// place is 0 for a container that waits for no other, and grows along the pod's order.
func (r *run) place() int {
	if r.awaits == nil && r.wouldHold && r.Sidecar { // an early crishim did not record for whom a container waits
		return 1
	}
	return len(r.awaits)
}

func inOrder(byPlace map[int][]string) (stages order.Stages) {
	for _, place := range slices.Sorted(maps.Keys(byPlace)) {
		stages = append(stages, byPlace[place])
	}
	return stages
}

// lag is how long after the first sign of the ending the kubelet began to count the grace.
func (d *diagnosis) lag() time.Duration {
	var first time.Time
	for _, r := range d.final {
		first = grace.Earliest(first, r.asked())
		if !r.Deadline.IsZero() { // a sleep or an HTTP hook makes no call
			first = grace.Earliest(first, r.offered().Add(-d.e.Grace()))
		}
	}
	return max(first.Sub(d.e.Start), 0)
}

func (d *diagnosis) addContainer(deletion *dryrun.Deletion, r *run) {
	c := pods.Container{ID: r.Container, Name: r.Container, State: cri.ContainerState_CONTAINER_RUNNING, Grace: d.e.GraceSeconds}
	signalled := cmp.Or(r.Term, r.Exit) // its hook may have ended it
	takes := dryrun.Takes{Exit: r.Exit.Sub(signalled)}
	switch {
	case r.hookKind == "exec" || r.holdsHook:
		c.PreStop, c.ExecHook = &corev1.LifecycleHandler{Exec: &corev1.ExecAction{}}, order.OnlyWaits
		if takes.Hook = grace.Earliest(r.HookEnded, signalled).Sub(r.asked()); r.holdsHook {
			c.ExecHook = order.Acts
		}
	case r.hookKind != "" && r.Role != api.Native:
		c.PreStop, takes.Hook = &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{}}, signalled.Sub(deletion.At)-deletion.KubeletLag
	}
	if r.Killed {
		takes.Exit = dryrun.Forever
	}
	if reserve := cmp.Or(r.stopReserve, r.reserve); reserve > 0 {
		deletion.Config.Reserves[c.Name] = reserve
	}
	if limit := r.wouldKill.Sub(deletion.At); limit > 0 && r.wouldKillBy != machine.LateKubelet { // any hard limit does to a hold what grace.max does
		deletion.Config.GraceMax = min(cmp.Or(deletion.Config.GraceMax, limit), limit)
	}
	pod := &deletion.Pod
	if pod.Containers, deletion.Takes[c.Name] = append(pod.Containers, c), takes; r.Role == api.Native {
		pod.API.Native = append(pod.API.Native, c.Name)
	} else {
		pod.API.Regular = append(pod.API.Regular, c.Name)
	}
}

// addDrain has a drain last as long as it was observed to, or as long as it may if requests came late.
func (d *diagnosis) addDrain(deletion *dryrun.Deletion) {
	drain := &deletion.Config.Drain
	for _, r := range d.final {
		if !r.wouldDrain.IsZero() {
			drain.Floor, deletion.Pod.Annotations[pods.Drain] = max(drain.Floor, r.wouldDrain.Sub(deletion.At)), "true"
		}
	}
	drain.Max = max(drain.Floor, d.e.Grace()/2)
	for _, c := range d.allChanges() {
		if c.observed && c.code == journal.DrainLimit {
			drain.Max = drain.Floor
		}
	}
	if d.e.LateRequests+d.e.CutRequests > 0 {
		deletion.RequestsFor = dryrun.Forever
	}
}

// need is the time that a container took to stop, with its hook where a hold keeps that back too.
func (r *run) need() time.Duration { return r.Exit.Sub(r.release(r.HookBegan, r.Term)) }

func (r *run) release(hookBegan, term time.Time) time.Time {
	if r.holdsHook || r.Term.IsZero() {
		return grace.Earliest(hookBegan, term)
	}
	return term
}

// timeLeft is the time that enforcing leaves for its need.
func (r *run) timeLeft(course dryrun.Course) time.Duration {
	if r.holdsHook && !course.HookEnded.IsZero() { // its stop may have waited again
		return course.HookEnded.Sub(course.HookBegan) + course.Deadline.Sub(course.Term)
	}
	return course.Deadline.Sub(r.release(course.HookBegan, course.Term))
}

// leftTooLittle reports whether holds take time from a container, and leave it less than it needs.
func (r *run) leftTooLittle(course dryrun.Course) bool {
	deadline := course.Deadline
	for _, hold := range course.Holds { // the runtime's is later, as far as a timeout in whole seconds happens to round
		deadline = grace.Earliest(deadline, hold.Deadline)
	}
	switch {
	case len(course.Holds) == 0 && r.Role != api.Native:
		return false
	case course.Killed, course.HookCut() && !r.hookOverran():
		return true
	}
	return r.Deadline.Sub(r.Term)-deadline.Sub(course.Term) > time.Second && deadline.Sub(course.Exit) < closeCall
}

// servesLonger is how much less of its ending another container spends without this one.
func (r *run) servesLonger(other *run, enforced map[string]dryrun.Course) time.Duration {
	return other.Exit.Sub(r.Exit) - max(enforced[other.Container].Exit.Sub(enforced[r.Container].Exit), 0)
}

// pastGrace is by how much holds would have made the pod outlast its grace.
func (d *diagnosis) pastGrace(courses map[string]dryrun.Course) (past time.Duration) {
	for _, course := range courses {
		past = max(past, course.Exit.Sub(grace.Latest(d.e.End, d.e.Start.Add(d.lag()).Add(d.e.Grace()))))
	}
	return past
}

// addReserves finds the reserves that leave a container the time that it needs.
func (d *diagnosis) addReserves(r *run, p *api.Prediction) {
	if p.Reserves == nil {
		p.Reserves, p.PodReserves = map[string]int64{}, d.podReserves
	}
	if r.Role != api.Native {
		p.Reserves[r.Container] = max(p.Reserves[r.Container], reserveFor(r.need()))
		return
	}
	// The kubelet stops a native sidecar after the others, so their reserves must have room for it.
	var natives time.Duration
	for _, other := range d.final {
		if other.Role == api.Native && other.stopped() {
			natives += other.need()
		}
	}
	for _, other := range d.final {
		if other.Role != api.Native && (other.awaits != nil || !other.wouldDrain.IsZero()) && other.stopped() {
			p.Reserves[other.Container] = max(p.Reserves[other.Container], reserveFor(other.need()+natives))
		}
	}
}
