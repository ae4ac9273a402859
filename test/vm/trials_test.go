//go:build e2e && linux

package vm

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/daemon"
)

// trial shows one rule or one cause with a pod.
type trial struct {
	// name is that of the rule or the cause, and of the pod. A second trial adds two dashes and a word.
	name string
	// alone is for one that disturbs the whole machine.
	alone bool
	do    func(m machine, pod string)
}

func (t trial) shows() string {
	subject, _, _ := strings.Cut(t.name, "--")
	return subject
}

// TestRulesAndCauses runs each on cgroup v2 under the systemd driver. The scenarios
// of test/e2e have their times, and the faults that show without crishim.
func TestRulesAndCauses(t *testing.T) {
	m := startMachine(t, "vm-trials", "12")
	m.coversAll()
	m.awaitBoot()
	m.healthy()
	m.start(newPod("resident", 5, server("app", ":")))
	m.usesCgroupV2()

	try := func(m machine, alone bool, trials []trial, check func(machine, trial)) {
		for _, trial := range trials {
			if trial.alone == alone {
				m.runTrial(trial, check)
			}
		}
	}
	m.run("Together", func(m machine) {
		try(m, false, causeTrials, hasCause)
		try(m, false, ruleTrials, hasRule)
	})
	m.run("Alone", func(m machine) {
		try(m, true, causeTrials, hasCause)
		try(m, true, ruleTrials, hasRule)
	})
}

func (m machine) runTrial(t trial, check func(machine, trial)) {
	m.run(t.name, func(m machine) {
		if !t.alone {
			m.Parallel()
		}
		defer m.finish(t.name)
		t.do(m, t.name)
		check(m, t)
	})
}

// finish frees the processor from a pod that would restart for ever, and keeps what a failure needs.
func (m machine) finish(pod string) {
	if m.Failed() {
		out, _ := m.try("cat /life/" + pod + "; crishim logs --pod " + pod + "; crishim explain " + pod)
		m.Log(out)
	}
	_ = m.deleteWith(pod, 1) // it may be gone
}

// coversAll checks the trials against the rules, and against the causes that the docs list.
func (m machine) coversAll() {
	page, err := os.ReadFile(filepath.Join(m.control.Tools.Checkout, "docs/causes.md"))
	m.must(err)
	_, table, _ := strings.Cut(string(page), "\n## Causes\n")
	table, _, _ = strings.Cut(table, "\n## ")
	var causes []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z-]+)` ").FindAllStringSubmatch(table, -1) {
		causes = append(causes, row[1])
	}
	// No real node can be made to show the race of stale-status.
	rules := slices.DeleteFunc(daemon.RuleNames(), func(rule string) bool { return rule == "stale-status" })
	same := func(want []string, trials []trial) {
		var got []string
		for _, trial := range trials {
			got = append(got, trial.shows())
		}
		slices.Sort(got)
		slices.Sort(want)
		if got = slices.Compact(got); !slices.Equal(got, want) {
			m.Errorf("there are trials for %q, and there should be for %q", got, want)
		}
	}
	same(causes, causeTrials)
	same(rules, ruleTrials)
}

func hasPhase(phase corev1.PodPhase) func(corev1.PodStatus) bool {
	return func(s corev1.PodStatus) bool { return s.Phase == phase }
}
