package witness

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/journal"
)

// noteChanges takes in the changes of spec for which the kubelet restarts a container. It needs mu.
func (w *Witness) noteChanges(spec *podSpec, before map[string]*containerSpec) {
	for name, now := range spec.containers {
		was := before[name]
		if was == nil || !was.shown.running {
			continue
		}
		// The kubelet hears of a change when crishim does, and may have stopped the container already.
		pod, _ := w.env.Pods.PodOf(was.shown.id)
		c, known := pod.Container(was.shown.id)
		if !known {
			continue
		}
		s := w.subject(pod, c)
		if was.image != now.image {
			w.explain(s, journal.Record{Code: journal.CauseImageChange})
		}
		if was.size != now.size && s.size == 0 {
			s.size = was.size
		}
		if s.stopping {
			w.noteResize(s)
		}
	}
}

// noteResize explains a stop by a resize, once the kubelet has taken that on. It may put one off
// for hours or for good, and it may be undone meanwhile. It needs mu.
func (w *Witness) noteResize(s subject) (resized bool) {
	if s.spec == nil || s.size == 0 || s.size == s.spec.size || w.specs[s.pod.UID].resizePending || s.certain || s.pod.Deleted() {
		return false
	}
	w.explain(s, journal.Record{Code: journal.CauseResize})
	return true
}

func resizePending(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodResizePending && c.Status == corev1.ConditionTrue
	})
}

// restartAction returns that of the first restart rule that an exit code matches, if there is one.
func (c *containerSpec) restartAction(exitCode int32) corev1.ContainerRestartRuleAction {
	if c == nil {
		return ""
	}
	for _, rule := range c.restartRules {
		if on := rule.ExitCodes; on != nil && slices.Contains(on.Values, exitCode) == (on.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn) {
			return rule.Action
		}
	}
	return ""
}

// noteRestartRule follows the exit of a container by itself. The kubelet acts on the same status,
// and by the rule RestartAllContainers it then stops the others, with no hook and no grace. It needs mu.
func (w *Witness) noteRestartRule(s subject, exitCode int32) {
	action := s.spec.restartAction(exitCode)
	if s.restartsByRule = action != ""; action != corev1.ContainerRestartRuleActionRestartAllContainers || s.pod.Deleted() {
		return
	}
	w.eachRunning(s.pod, func(other subject) {
		if other.ID != s.ID && !other.stopping {
			other.restartsByRule = true
			w.explain(other, journal.Record{Code: journal.CauseRestartAll, WaitedFor: s.Name, ExitCode: &exitCode})
		}
	})
}
