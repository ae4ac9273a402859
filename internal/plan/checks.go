package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/stop/machine"
)

// member is a container that runs when its pod is deleted.
type member struct {
	api.PlannedContainer
	spec corev1.Container
	// path leads to it from the pod.
	path []any
}

// containerChecks are asked of each member. says is empty where all is well.
var containerChecks = []struct {
	kind string
	hint bool
	// field is the part of the container that it is about.
	field []any
	says  func(*subject, member) string
}{
	{"sleep-too-long", false, []any{"lifecycle", "preStop"}, sleepsPastTheGrace},
	{"little-time-left", true, []any{"lifecycle", "preStop"}, sleepsThroughTheGrace},
	{"shell", true, []any{"command"}, runsAShell},
	{"never-held", true, nil, isNeverHeld},
	{"outlives-app", true, nil, outlivesApp},
}

func (s *subject) check() (problems []api.Problem) {
	add := func(kind string, hint bool, line int, text string) {
		place := s.planned.Place
		place.Line = line
		problems = append(problems, api.Problem{Place: place, Workload: s.planned.Workload, Kind: kind, Hint: hint, Text: text})
	}
	for _, stray := range s.Stray {
		if s.misplaced(stray.Key, strings.HasSuffix(stray.Where, "labels")) {
			add("misplaced-annotation", false, stray.Line(), fmt.Sprintf("%.80s does nothing in %s: crishim reads only %s", stray.Key, stray.Where, s.TemplatePath("metadata", "annotations")))
		}
	}
	texts := s.problems.InText
	if len(s.planned.Containers) == 0 {
		add("no-containers", true, s.Line(), "it has no containers, so only the spelling of its annotations is checked. If it is a patch, give the manifest that it makes")
	} else {
		texts = slices.Concat(texts, s.problems.WithPod)
	}
	for _, text := range texts {
		add("bad-annotation", false, s.LineOf("metadata", "annotations", s.keyIn(text)), text+s.injectionNote(text))
	}
	if s.planned.GraceSeconds == 0 {
		add("no-grace", true, s.LineOf("spec", "terminationGracePeriodSeconds"), "with a grace of 0 each delete is forced: the pod's successor may start while it still runs")
	}
	if s.completes() && s.Pod.Spec.RestartPolicy != corev1.RestartPolicyNever && s.Pod.Spec.RestartPolicy != corev1.RestartPolicyOnFailure && len(s.planned.Containers) > 0 {
		add("never-completes", true, s.LineOf("metadata", "annotations", pods.StopOnCompletion), pods.StopOnCompletion+" does nothing where the app is always restarted")
	}
	for _, m := range s.members() {
		for _, row := range containerChecks {
			if text := row.says(s, m); text != "" {
				add(row.kind, row.hint, s.LineOf(slices.Concat(m.path, row.field)...), text)
			}
		}
	}
	return problems
}

func (s *subject) members() (members []member) {
	for field, list := range map[string][]corev1.Container{"containers": s.Pod.Spec.Containers, "initContainers": s.Pod.Spec.InitContainers} {
		for i, spec := range list {
			if j := slices.IndexFunc(s.planned.Containers, func(c api.PlannedContainer) bool { return c.Name == spec.Name }); j >= 0 {
				members = append(members, member{s.planned.Containers[j], spec, []any{"spec", field, i}})
			}
		}
	}
	slices.SortFunc(members, func(a, b member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

// misplaced allows a key that the pod has too, as charts put the same annotations on everything.
func (s *subject) misplaced(key string, isLabel bool) bool {
	_, onPod := s.Pod.Annotations[key]
	return !onPod && (ours(key) || (!isLabel && (nearlyOurs(key) || len(pods.Misspelt(slices.Values([]string{key}))) > 0)))
}

// keyIn returns the annotation that a complaint is about: the first that it names.
func (s *subject) keyIn(complaint string) (found string) {
	first := len(complaint)
	for key := range s.Pod.Annotations {
		meant := ours(key) || slices.Contains(s.pod.Misspelt, key)
		if at := strings.Index(complaint, key); meant && at >= 0 && (at < first || (at == first && len(key) > len(found))) {
			first, found = at, key
		}
	}
	return found
}

func (s *subject) injectionNote(complaint string) string {
	for _, row := range injectors {
		if _, has := s.pod.Container(row.container); !has && slices.Contains(s.problems.WithPod, complaint) && strings.Contains(complaint, row.container) {
			return "; if a webhook adds it, pass --inject " + row.container
		}
	}
	return ""
}

func (s *subject) completes() bool {
	asks, _ := s.pod.Asks(pods.StopOnCompletion, false)
	return asks
}

// limit is the pod's grace, or grace.max where that is less, and its name.
func (s *subject) limit() (time.Duration, string) {
	if ceiling := api.Seconds(s.planned.GraceMaxSeconds); ceiling > 0 {
		return ceiling, "grace.max of " + display.Span(ceiling)
	}
	limit := grace.Duration(s.planned.GraceSeconds)
	return limit, "grace of " + display.Span(limit)
}

func sleepsPastTheGrace(s *subject, m member) string {
	limit, name := s.limit()
	if sleep := api.Seconds(m.HookSleepSeconds); sleep > limit {
		return fmt.Sprintf("%s's preStop hook sleeps %s, which is longer than the %s, so it is always cut short", m.Name, display.Span(sleep), name)
	}
	return ""
}

func sleepsThroughTheGrace(s *subject, m member) string {
	limit, name := s.limit()
	if sleep := api.Seconds(m.HookSleepSeconds); sleep > 0 && sleep <= limit && limit-sleep <= grace.Minimum {
		return fmt.Sprintf("%s's preStop hook sleeps %s of the %s, which leaves it 2 s to stop", m.Name, display.Span(sleep), name)
	}
	return ""
}

func runsAShell(s *subject, m member) string {
	notFirst := s.Pod.Spec.ShareProcessNamespace != nil && *s.Pod.Spec.ShareProcessNamespace
	if !keepsShell(m.spec) || notFirst || (s.settings.DeliverSigterm && s.enforces(machine.DeliverSigterm)) {
		return ""
	}
	return fmt.Sprintf(`%s's command is a shell, which drops SIGTERM if it stays PID 1: start the program with exec, or annotate the pod with %s: "true"`, m.Name, pods.DeliverSigterm)
}

func isNeverHeld(s *subject, m member) string {
	if len(s.before(m.Name)) == 0 || m.After != nil || !s.enforces(machine.StopOrder) {
		return ""
	}
	_, name := s.limit()
	return fmt.Sprintf("%s should stop after %s, but the %s leaves no time to hold it: raise that, or give it a small reserve in %s",
		m.Name, strings.Join(s.before(m.Name), " and "), name, pods.Reserve)
}

func outlivesApp(s *subject, m member) string {
	policy := s.Pod.Spec.RestartPolicy
	if (policy != corev1.RestartPolicyNever && policy != corev1.RestartPolicyOnFailure) || m.Role == api.Native || !s.settings.Plan.Follower(m.Name) || len(s.before(m.Name)) == 0 || s.completes() {
		return ""
	}
	return fmt.Sprintf(`the sidecar %s may keep the pod alive once the app has finished: make it a native sidecar, or annotate the pod with %s: "true"`, m.Name, pods.StopOnCompletion)
}
