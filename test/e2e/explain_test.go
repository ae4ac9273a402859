//go:build e2e && linux

package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
)

// causeScenario does one thing to a pod, and says what explain must then tell.
type causeScenario struct {
	name string
	// since is the oldest minor version of the kubelet that has the pod's features.
	since int
	pod   node.PodSpec
	do    func(*run)
	want  told
	// then goes on from there.
	then func(*run)
}

// told is what explain -o json must have. A zero field may be anything, but for certainty, which must then be known.
type told struct {
	cause     api.CauseCode
	certainty api.Certainty
	detail    string
	exitCode  int32
	limit     int64
	outcome   api.Outcome
	stuck     api.StuckOn
	restarts  int
	// findings has the kinds of all that are not hints, in any order.
	findings []string
	// says and spares are about the text for a person.
	says, spares []string
}

const anyCertainty api.Certainty = "any"

func (want told) check(e api.Ending) error {
	var problems []error
	same := func(what string, got, want any, set bool) {
		if set && fmt.Sprint(got) != fmt.Sprint(want) {
			problems = append(problems, fmt.Errorf("%s is %v, not %v", what, got, want))
		}
	}
	kinds := []string{}
	for _, f := range e.Findings {
		if !f.Hint {
			kinds = append(kinds, f.Kind)
		}
	}
	same("the cause", e.Cause.Code, want.cause, true)
	same("its certainty", e.Cause.Certainty, cmp.Or(want.certainty, api.Known), want.certainty != anyCertainty)
	same("its detail", e.Cause.Detail, want.detail, want.detail != "")
	same("its exit code", *cmp.Or(e.Cause.ExitCode, new(int32)), want.exitCode, want.exitCode != 0)
	same("its limit", e.Cause.LimitBytes, want.limit, want.limit != 0)
	same("the outcome", e.Outcome, want.outcome, true)
	same("what it is stuck on", cmp.Or(e.Stuck, &api.Stuck{}).On, want.stuck, true)
	same("the restarts", min(e.Restarts, want.restarts), want.restarts, true)
	same("the findings", slices.Sorted(slices.Values(kinds)), slices.Sorted(slices.Values(want.findings)), true)
	return errors.Join(problems...)
}

func (want told) checkSaid(text string) error {
	for _, words := range want.says {
		if !strings.Contains(text, words) {
			return fmt.Errorf("it does not say %q", words)
		}
	}
	return nil
}

// explain runs the command on the node's log.
func (r *run) explain(args ...string) (string, error) {
	out, err := exec.Command(tools.Bin("crishim"), append([]string{"explain", "--state-dir", r.node.File("state")}, args...)...).CombinedOutput()
	return string(out), err
}

// explains waits until explain tells what is wanted of a pod.
func (r *run) explains(pod string, want told) {
	r.Helper()
	var text string
	err := node.Await(60*second, "explain to tell what happened", func() error {
		time.Sleep(second)
		out, err := r.explain(pod, "-o", "json")
		if err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		var e api.Ending
		must(r, json.Unmarshal([]byte(out), &e))
		text, _ = r.explain(pod, "--logs")
		return errors.Join(want.check(e), want.checkSaid(text)) // kept logs are written in the background, after the exit's record
	})
	r.Log(text)
	must(r, err)
	for _, words := range want.spares {
		r.expect(!strings.Contains(text, words), "it does not say %q", words)
	}
	r.expect(strings.Contains(text, "Nothing went wrong") == (want.outcome == api.Clean), "it says that nothing went wrong only of a clean ending")
}

// restartKubelet restarts it with an edited configuration.
func restartKubelet(t *testing.T, n *node.Node, edit func(config string) string) {
	t.Helper()
	must(t, os.WriteFile(n.File("kubelet.yaml"), []byte(edit(n.Read("kubelet.yaml"))), 0o600))
	must(t, n.Kubelet.Restart(syscall.SIGTERM, 0))
}

// failingNetwork fails the teardown of a pod's network while there is a file of the pod's name in a folder.
const failingNetwork = `#!/bin/sh
pod=${CNI_ARGS#*K8S_POD_NAME=}
if [ "$CNI_COMMAND" = DEL ] && [ -e "%[1]s/${pod%%%%;*}" ]; then
  echo '{"cniVersion": "1.0.0", "code": 999, "msg": "the test says no"}'
  exit 1
fi
exec %[1]s/bridge
`

// prepareCauses gives a node real programs, static pods, a graceful shutdown and a network that can fail.
func prepareCauses(t *testing.T, n *node.Node) *logind {
	must(t, errors.Join(os.Mkdir(n.File("static"), 0o700), os.Mkdir(n.File("network"), 0o700)))
	must(t, os.WriteFile(n.File("network/plugin"), fmt.Appendf(nil, failingNetwork, n.File("network")), 0o700))
	// The mount is the node's alone.
	_, err := n.Run("sh", "-c", `cp "$1" "$2/bridge" && mount --bind "$2/plugin" "$1"`, "sh", tools.Bin("bridge"), n.File("network"))
	must(t, err)

	must(t, errors.Join(n.ImportServer(), programs.Install(n)))

	bus := serveLogind(t, n.File("bus"))
	n.Kubelet.Args = append([]string{"env", "DBUS_SYSTEM_BUS_ADDRESS=unix:path=" + n.File("bus")}, n.Kubelet.Args...)
	restartKubelet(t, n, func(config string) string {
		// Without singleProcessOOMKill, cgroup v2 kills a whole container.
		return config + "staticPodPath: " + n.File("static") + "\nshutdownGracePeriod: 10s\nsingleProcessOOMKill: true\n"
	})
	return bus
}

// TestCauses compares what explain says with what was done to a pod.
func TestCauses(t *testing.T) {
	n := startNode(t, node.Options{Name: "causes", Versions: newest(), Crishim: true, Watch: true})
	bus := prepareCauses(t, n)
	t.Run("pods", func(t *testing.T) {
		shareCauses(t, n, slices.Concat(stuckCauses, hiddenCauses, forecasts, containerCauses, podCauses))
	})
	t.Run("evidence", func(t *testing.T) { shareCauses(t, n, evidenceCauses) })
	t.Run("report", func(t *testing.T) {
		if *only == "" {
			checkReport(t, n)
		}
	})
	for _, round := range nodeCauses(bus) {
		t.Run("node", func(t *testing.T) { shareCauses(t, n, round) })
	}
}

func shareCauses(t *testing.T, n *node.Node, all []causeScenario) {
	for _, s := range all {
		if !kubeletAtLeast(n, s.since) || !regexp.MustCompile(*only).MatchString(s.name) {
			continue
		}
		s.pod.Name, s.pod.Grace = strings.ToLower(s.name), cmp.Or(s.pod.Grace, 30)
		if s.pod.Containers == nil {
			s.pod.Containers = containers{{Name: "app"}}
		}
		pod := create(t, n, s.pod)
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			r := newRun(t, n, pod, false)
			if must(t, pod.AwaitStart()); s.do != nil {
				s.do(r)
			}
			if r.explains("default/"+s.pod.Name, s.want); s.then != nil {
				s.then(r)
			}
			_ = pod.DeleteWith(1) // so that it restarts no more; it may be gone
		})
	}
}

func checkReport(t *testing.T, n *node.Node) {
	out, err := exec.Command(tools.Bin("crishim"), "report", "--state-dir", n.File("state"), "-o", "json").Output()
	must(t, err)
	var workloads []api.Workload
	must(t, json.Unmarshal(out, &workloads))
	for name, advice := range map[string]string{
		"pod/crash": "explain --logs", "pod/outofmemory": "memory limit", "pod/liveness": "failureThreshold", "cronjob/nightly": "stop-on-completion",
	} {
		i := slices.IndexFunc(workloads, func(w api.Workload) bool { return w.Name == name })
		if i < 0 || !strings.Contains(strings.Join(workloads[i].Advice, "\n"), advice) {
			t.Errorf("the report has no advice on %s for %s:\n%s", advice, name, out)
		}
	}
	if log := n.Read("state/calls.jsonl") + n.Read("crishim.log"); strings.Contains(log, secretWord) {
		t.Errorf("a pod's output is in crishim's logs")
	}
}
