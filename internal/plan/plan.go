// Package plan says how the pods of a manifest would be stopped, and what is wrong with it.
// Each time in a plan comes from a dry run of the machine that stops real pods.
package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/manifest"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/stop/dryrun"
	"github.com/crishim/crishim/internal/stop/machine"
)

// Options is what manifests do not say.
type Options struct {
	Config *config.Config
	// Namespace is for the workloads that name none.
	Namespace string
	// Inject names containers that a webhook adds to every pod.
	Inject []string
}

// Input is one file, by the name under which it is shown.
type Input struct {
	Name string
	manifest.File
}

// Make plans each workload. Of what a cluster has printed, it leaves out what only repeats its controller.
func Make(inputs []Input, options Options) api.Plan {
	plan := api.Plan{Workloads: []api.PlannedWorkload{}, Problems: []api.Problem{}}
	uids, hasPod := map[string]bool{}, map[string]bool{}
	for _, in := range inputs {
		for _, w := range in.Workloads {
			uids[w.UID] = true
		}
	}
	for _, in := range inputs {
		var problems []api.Problem
		for _, fault := range in.Faults {
			problems = append(problems, api.Problem{Place: api.Place{File: in.Name, Line: fault.Line}, Kind: "invalid", Text: fault.Text})
		}
		for _, w := range in.Workloads {
			isPod := w.Kind == "Pod" // the first is planned too: it has what webhooks have added
			if w.Owner != "" && ((isPod && hasPod[w.Owner]) || (!isPod && uids[w.Owner])) {
				continue
			}
			hasPod[w.Owner] = hasPod[w.Owner] || isPod
			s := newSubject(in.Name, w, options)
			if len(w.Pod.Spec.Containers) > 0 {
				plan.Workloads = append(plan.Workloads, s.planned)
			}
			problems = append(problems, s.check()...)
		}
		slices.SortStableFunc(problems, func(a, b api.Problem) int { return cmp.Compare(a.Line, b.Line) })
		plan.Problems = append(plan.Problems, problems...)
	}
	return plan
}

// subject is one workload, as the node would know its pod.
type subject struct {
	manifest.Workload
	config   *config.Config
	pod      pods.Pod
	settings machine.Settings
	problems order.Problems
	planned  api.PlannedWorkload
}

func newSubject(file string, w manifest.Workload, options Options) *subject {
	s := &subject{Workload: w, config: options.Config}
	s.Pod.Namespace, s.Pod.Name = cmp.Or(w.Namespace, options.Namespace, "default"), w.Name
	s.planned = api.PlannedWorkload{
		Place: api.Place{File: file, Line: w.Line(), Source: w.Source}, Namespace: s.Pod.Namespace, Workload: strings.ToLower(w.Kind) + "/" + w.Name,
		GraceSeconds: grace.Clamp(*cmp.Or(w.Pod.Spec.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))),
	}
	injected := s.inject(options.Inject)
	s.pod = s.onNode()
	s.settings, s.problems = machine.SettingsFor(s.pod, s.config)
	s.planned.Mode = string(rules.ModeFor(s.config, machine.StopOrder, s.pod))
	if ceiling := s.settings.Ceiling; ceiling > 0 && ceiling < grace.Duration(s.planned.GraceSeconds) && s.enforces(machine.ClampGrace) {
		s.planned.GraceMaxSeconds = ceiling.Seconds()
	}
	if len(w.Pod.Spec.Containers) > 0 {
		s.run(injected)
	}
	return s
}

func (s *subject) enforces(rule string) bool {
	return rules.ModeFor(s.config, rule, s.pod) == config.Enforce
}

// deleted is when each dry run begins.
var deleted = time.Unix(0, 0)

func since(t time.Time) float64 { return journal.Seconds(t.Sub(deleted)) }

// runs returns the quickest ending, and the slowest ones: no container exits, requests never cease,
// and of the hooks whose length is unknown none, each one, or all never return.
func (s *subject) runs() (quickest map[string]dryrun.Course, all []map[string]dryrun.Course) {
	run := func(slow time.Duration, hangs func(container string) bool) map[string]dryrun.Course {
		d := dryrun.Deletion{
			Pod: s.pod, Config: s.config, At: deleted, GraceSeconds: s.planned.GraceSeconds,
			Takes: map[string]dryrun.Takes{}, RequestsFor: slow, ProxyDrains: true, // with which a proxy is held longest
		}
		for _, c := range s.pod.Containers {
			least, exact := sleepOf(c.PreStop)
			if !exact && hangs(c.Name) {
				least = dryrun.Forever
			}
			d.Takes[c.Name] = dryrun.Takes{Hook: least, Exit: slow}
		}
		return d.Run()
	}
	none := func(string) bool { return false }
	quickest = run(0, none)
	all = append(all, quickest, run(dryrun.Forever, none), run(dryrun.Forever, func(string) bool { return true }))
	for _, c := range s.pod.Containers {
		if _, exact := sleepOf(c.PreStop); !exact && c.Running() {
			all = append(all, run(dryrun.Forever, func(name string) bool { return name == c.Name }))
		}
	}
	return quickest, all
}

func (s *subject) run(injected []string) {
	quickest, all := s.runs()
	for _, c := range s.pod.Containers {
		if !c.Running() {
			continue
		}
		p := api.PlannedContainer{
			Name: c.Name, Role: api.Regular, Injected: slices.Contains(injected, c.Name), Hook: hookKind(c.PreStop), SigtermFromSeconds: since(quickest[c.Name].Term),
		}
		if least, _ := sleepOf(c.PreStop); least > 0 {
			p.HookSleepSeconds = journal.Seconds(least)
		}
		if s.settings.Plan.Native(c.Name) {
			p.Role = api.Native
		}
		for _, courses := range all {
			s.addCourse(&p, courses[c.Name])
		}
		p.Drains = p.Drains && p.After == nil // those that it waits for drain first
		s.planned.Containers, s.planned.LongestSeconds = append(s.planned.Containers, p), max(s.planned.LongestSeconds, p.KilledBySeconds)
	}
	slices.SortStableFunc(s.planned.Containers, func(a, b api.PlannedContainer) int {
		return cmp.Or(cmp.Compare(len(s.before(a.Name)), len(s.before(b.Name))), cmp.Compare(a.SigtermFromSeconds, b.SigtermFromSeconds))
	})
}

func (s *subject) addCourse(p *api.PlannedContainer, course dryrun.Course) {
	p.SigtermBySeconds, p.KilledBySeconds = max(p.SigtermBySeconds, since(course.Term)), max(p.KilledBySeconds, since(course.Exit))
	waits := p.Role == api.Native // for which the kubelet needs no hold
	for _, hold := range course.Holds {
		switch {
		case hold.Code == journal.SiblingCheck, hold.Code == journal.DeletionCheck, hold.Code == journal.AwaitedHook:
			continue
		case hold.Rule == machine.Drain:
			p.Drains = true
		case hold.WaitedFor != "":
			waits = true
		}
		p.HookHeld = p.HookHeld || hold.Method != "StopContainer"
	}
	if waits {
		p.After = s.before(p.Name)
	}
}

// before names the running containers that come before one in the pod's order, or in the kubelet's.
func (s *subject) before(name string) (names []string) {
	natives := s.pod.API.Native
	place := slices.Index(natives, name)
	for _, other := range s.pod.Containers {
		if other.Running() && (s.settings.Plan.Before(other.Name, name) || (place >= 0 && !slices.Contains(natives[:place+1], other.Name))) {
			names = append(names, other.Name)
		}
	}
	return names
}
