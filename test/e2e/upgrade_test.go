//go:build e2e && linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
)

// These steps of TestRestarts upgrade a node that is never idle.

// churn keeps pods coming and going until the returned function is called. They are Jobs' pods, whose
// restart policy is Never, so a start that fails stays failed. Every other one is deleted before it is done.
func (u unit) churn() (stop func()) {
	ctx, cancel := context.WithCancel(u.Context())
	var workers sync.WaitGroup
	for worker := range 2 {
		workers.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				if err := u.runJob(fmt.Sprintf("job-%d-%d", worker, i), (worker+i)%2 == 0); err != nil {
					u.Error(err)
					return
				}
			}
		})
	}
	stop = func() { cancel(); workers.Wait() }
	u.Cleanup(stop)
	return stop
}

func (u unit) runJob(name string, deleted bool) error {
	spec := node.PodSpec{Name: name, Grace: 30, Containers: containers{{Name: "app", Drain: second}, {Name: "istio-proxy"}}}
	if spec.Edit = func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever }; !deleted {
		spec.Containers = containers{{Name: "app", Script: "sleep 1; exit 0", PostStart: node.StartHook(0)}}
	}
	pod, err := u.node.Create(spec)
	if err != nil {
		return err
	}
	defer pod.Close()
	if !deleted {
		_, err := pod.AwaitStatus(time.Minute, "to succeed", func(s corev1.PodStatus) bool { return s.Phase == corev1.PodSucceeded })
		return errors.Join(err, pod.Delete())
	}
	if err := errors.Join(pod.AwaitStart(), pod.Delete(), pod.AwaitGone(time.Minute)); err != nil {
		return err
	}
	drained, signalled := pod.Times("app", node.Drained), pod.Times("istio-proxy", node.Term)
	if len(drained) != 1 || len(signalled) != 1 || signalled[0].Before(drained[0]) {
		return fmt.Errorf("%s lost its order: %s", name, &pod.Life)
	}
	return recordedOnce(pod)
}

// recordedOnce checks that one process, and only one, has put a deleted pod's ending on record.
func recordedOnce(pod *node.Pod) error {
	records, err := pod.Records()
	count := map[string]int{}
	for _, r := range records {
		if r.Event == journal.Exited || (r.Event == journal.Deleted && *r.Asked != 0) {
			count[string(r.Event)+" "+r.Container]++
		}
	}
	want := map[string]int{"deleted ": 1}
	for _, c := range pod.Spec.Containers {
		want["exited "+c.Name] = 1
	}
	if err == nil && fmt.Sprint(count) != fmt.Sprint(want) {
		err = fmt.Errorf("%s has the records %v", pod.Spec.Name, count)
	}
	return err
}

// upgradeAtOnce installs a package beside a hook that hangs and endings of each kind, and then restarts under a churn of Jobs too.
func (u unit) upgradeAtOnce(deb string) {
	first, failed := u.awaitHealthy(), watchCalls(u.node)
	hung := started(u.T, u.node, node.PodSpec{Name: "hung", Grace: 1, Containers: containers{{Name: "app", PostStart: node.StartHook(time.Hour)}}}, false)
	native := started(u.T, u.node, node.PodSpec{Name: "native", Grace: 90, Containers: containers{{Name: "logs", Native: true}, {
		Name: "app", Script: `trap 'echo term >&3; until [ -e /life/upgraded ]; do sleep 0.2; done; echo drained >&3; exit' TERM`,
	}}}, false)
	hooked := started(u.T, u.node, node.PodSpec{Name: "hooked", Grace: 60, Containers: containers{{Name: "app", PreStop: node.ExecHook(10 * second)}, {Name: "istio-proxy"}}}, false)
	overtime := started(u.T, u.node, node.PodSpec{
		Name: "overtime", Grace: 13, Annotations: map[string]string{"crishim.io/reserve": "fluent-bit=2s"},
		Containers: containers{{Name: "app", Drain: 10 * second}, {Name: "fluent-bit", Drain: 6 * second}},
	}, false)
	later := started(u.T, u.node, node.PodSpec{Name: "later", Grace: 60, Containers: draining}, false)
	must(u, errors.Join(native.pod.Delete(), hooked.pod.Delete(), overtime.pod.Delete()))
	hung.at("app", node.PostStartHook)
	native.at("app", node.Term)
	hooked.at("app", node.Hook)
	overtime.at("app", node.Term)

	next := u.takesOver("dpkg -i "+deb, first)
	native.expect(native.count("app", node.Died) == 0, "the new process does not wait for the drain")
	if !slices.ContainsFunc(next.Finishing, func(old daemon.OldProcess) bool { return old.PID == first.PID }) || !strings.Contains(u.sh("crishim status"), "default/native") {
		u.Errorf("status does not show the old process and its pods: %+v", next)
	}
	// Not sooner: the package has systemd reload, and on cgroup v1 that may remove the empty cgroup that runc has just made.
	stopChurn := u.churn()
	time.Sleep(2 * second)
	must(u, errors.Join(os.WriteFile(native.pod.File("upgraded"), nil, 0o600), later.pod.Delete()))
	later.at("app", node.Term)
	u.takesOver("crishim restart", next)

	for _, r := range []*run{native, hooked, overtime, later} {
		must(u, r.pod.AwaitGone(time.Minute))
		r.drains("app")
		must(u, recordedOnce(r.pod))
	}
	for r, sidecar := range map[*run]string{native: "logs", hooked: "istio-proxy", overtime: "fluent-bit"} {
		// Only the order: the three end at about one time, on a node whose runtime the churn keeps busy.
		r.expect(r.at(sidecar, node.Term) >= r.at("app", node.Died), "%s outlives the app", sidecar)
		r.drains(sidecar)
	}
	hooked.expect(hooked.count("app", node.Hook) == 1 && hooked.at("app", node.HookEnd) <= hooked.at("app", node.Term), "the preStop hook runs once, to its end")
	later.unharmed()
	stopChurn()

	u.await("only the process with the hook to be left", func(s daemon.Status) bool { return len(s.Finishing) == 1 && s.Finishing[0].PID == first.PID })
	hung.expect(hung.count("app", node.PostStartHook) == 1 && hung.count("app", node.Died) == 0, "the hook that hangs is left alone")
	must(u, errors.Join(hung.pod.Delete(), hung.pod.AwaitGone(time.Minute)))
	u.await("the first process to exit", func(s daemon.Status) bool { return len(s.Finishing) == 0 })
	if failed() != nil {
		u.Errorf("calls failed: %q", failed())
	}
}

// takesOver runs a command, after which a new process must be serving and be systemd's.
func (u unit) takesOver(command string, old daemon.Status) daemon.Status {
	u.Helper()
	began := time.Now()
	u.sh(command)
	u.Logf("%.15s took %v", command, time.Since(began).Round(time.Millisecond))
	now, err := u.status()
	if err != nil || now.PID == old.PID || now.Pending != nil || now.Relay != "" || u.pid("crishim") != fmt.Sprint(now.PID) {
		u.Fatalf("no new process serves: %+v, %v", now, err)
	}
	return now
}

// upgradeFails has a new process that cannot serve, and then a program that cannot run, during one drain.
func (u unit) upgradeFails() {
	old, failed := u.awaitHealthy(), watchCalls(u.node)
	r := midDrain(u.T, u.node, false, func() {
		undo := u.override("ExecStart=\nExecStart=/usr/bin/crishim serve --no-such-flag")
		out, err := u.node.Run("crishim", "restart")
		if now, _ := u.status(); err == nil || !strings.Contains(out, "no-such-flag") || now.PID != old.PID || len(now.Problems) != 1 || u.pid("crishim") != fmt.Sprint(old.PID) {
			u.Errorf("the old process does not go on, or nothing says why: %s\n%+v", out, now)
		}
		undo()

		undo = u.override("ExecStart=\nExecStart=/bin/false")
		u.sh("timeout 2 crishim restart || [ $? = 124 ]")
		if now, err := u.status(); now.PID != old.PID {
			u.Errorf("the old process does not go on: %+v, %v", now, err)
		}
		undo()
	})
	r.unharmed()
	u.await("the mended program to take over", func(s daemon.Status) bool { return s.PID != old.PID && len(s.Problems) == 0 })
	if failed() != nil {
		u.Errorf("calls failed: %q", failed())
	}
}

// killBoth kills the new process, and then the old one, during a drain that the old one has.
func (u unit) killBoth() {
	old := u.awaitHealthy()
	midDrain(u.T, u.node, false, func() {
		killed := u.takesOver("crishim restart", old)
		u.sh(fmt.Sprint("kill -KILL ", killed.PID))
		u.await("a third process, which finds the first", func(s daemon.Status) bool {
			return s.PID != killed.PID && slices.ContainsFunc(s.Finishing, func(p daemon.OldProcess) bool { return p.PID == old.PID })
		})
		u.sh(fmt.Sprint("kill -KILL ", old.PID))
	}).unharmed()
}
