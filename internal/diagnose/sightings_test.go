package diagnose_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/diagnose"
)

func TestWhatWasSeenInAContainerIsTold(t *testing.T) {
	const (
		waitsOnDatabase = `
			29.5 activity app code: before-deadline, count: 3, processes: [{name: nc, state: sleeping, connections: [{protocol: tcp, state: connected, peer: "192.0.2.1:5432", count: 1}]}]`
		signalAtDeadline = `
			29.8 originated app rule: before-kill, method: BeforeKillSignal, code: before-kill-signal, reason: SIGQUIT, deadline: 30.3`
		probeFails = `
			0 profile app role: regular, restartPolicy: Always, grace: 3600
			0 cause app code: liveness-failed, handler: exec, count: 3, exitCode: 1, asked: 2`
		initLosesChild = `
			0 exited setup exitCode: 0, code: oom-killed, reason: OOMKilled, limitBytes: 33554432
			0 profile setup code: exited-unasked, role: init, restartPolicy: Always`
		cannotStart = `
			0 exited app exitCode: 128, code: start-error, limitBytes: 33554432
			0 profile app code: exited-unasked, role: regular, restartPolicy: Always
			0 memory-volume app volume: cache, usedBytes: `
	)
	longHook := strings.ReplaceAll(hooked, "30", "120")
	for name, test := range map[string]struct {
		script string
		now    time.Duration
		// want has the cause, its certainty and the outcome.
		want         string
		says, spares words
	}{
		"a kill": {
			script: deleteBegins + waitsOnDatabase + killedInTheEnd, want: "deleted known killed",
			says: words{"just before its deadline", "nc", "connected to 192.0.2.1:5432", "2 more processes"},
		},
		"a process with a name that moves the cursor": {
			script: deleteBegins + strings.Replace(waitsOnDatabase, "name: nc", `name: "a\e[2J\nb"`, 1) + killedInTheEnd, want: "deleted known killed",
			says: words{"5432"}, spares: words{"\x1b", "\nb"},
		},
		"an exit in the last moment": {
			script: deleteBegins + waitsOnDatabase + signalAtDeadline + "\n30 exited app exitCode: 0" + tornDown, want: "deleted known clean", spares: words{"5432"},
		},
		"a signal that ends the program at its deadline": {
			script: deleteBegins + signalAtDeadline + "\n29.9 exited app exitCode: 2" + tornDown, want: "deleted known killed",
			says: words{"before-kill signal ended it", "SIGQUIT"}, spares: words{"SIGKILL, exit 2", "exited with code 2"},
		},
		"the same, at a deadline that a second delete had set": {
			script: deleteBegins + `
				1 deleted - asked: 6
				5.5 originated app rule: before-kill, method: BeforeKillSignal, code: before-kill-signal, reason: SIGQUIT, deadline: 6
				5.6 exited app exitCode: 2` + tornDown,
			want: "deleted known killed", says: words{"before-kill signal ended it"}, spares: words{"with its sandbox"},
		},
		"a signal that ends the program before its probe's stop": {
			script: probeFails + `
				0.1 originated app rule: before-kill, method: BeforeKillSignal, code: before-kill-signal, reason: SIGQUIT
				0.2 exited app exitCode: 2`,
			want: "liveness-probe known running", spares: words{"crashed", "exited with code 2"},
		},
		"a probe's own grace": {
			script: probeFails + "\n0 forwarded app sent: 2, deadline: 2\n2.1 exited app exitCode: 137", want: "liveness-probe known running",
			says: words{"livenessProbe has a terminationGracePeriodSeconds of 2, which replaces the pod's 3600"}, spares: words{"had been cut"},
		},
		"an init container's child": {script: initLosesChild, want: "child-out-of-memory known running", says: words{"1 process in setup for memory", "for failed"}},
		"the same, once the pod has ended": {
			script: initLosesChild + cleanDelete, want: "deleted known troubled", says: words{"1 process in setup for memory"},
		},
		"a full volume": {
			script: cannotStart + "33000000", want: "out-of-memory probably running",
			says: words{"volume cache take 31Mi", "sizeLimit"}, spares: words{"Raise its memory", "Check its command"},
		},
		"a volume that leaves room to start": {script: cannotStart + "17000000", want: "start-failed known running", spares: words{"cache"}},
		"a refused hook": {
			script: strings.Replace(cleanDelete, "grace: 30", "grace: 30, handler: httpGet", 1) + "\n0.3 hook-refused app port: 15000",
			want:   "deleted known troubled", says: words{"hook probably failed", "15000"}, spares: words{"whether app's HTTP"},
		},
		"a long hook within its grace":  {script: longHook, now: 110 * time.Second, want: "deleted known ending"},
		"a hook past its grace":         {script: longHook, now: 131 * time.Second, want: "deleted known stuck"},
		"a hook past a shortened grace": {script: longHook + "\n5 deleted - asked: 10", now: 21 * time.Second, want: "deleted known stuck"},
		"a kill for memory just before the deadline": {
			script: deleteBegins + "\n30.2 exited app exitCode: 137, code: oom-killed, limitBytes: 1048576" + tornDown, want: "deleted known troubled",
			says: words{"app ran out of memory"}, spares: words{"had not exited"},
		},
		"a kill at the deadline, long after a child's": {
			script: deleteBegins + "\n30.4 exited app exitCode: 137, code: oom-killed, limitBytes: 1048576" + tornDown, want: "deleted known killed",
			spares: words{"app ran out of memory"},
		},
		"a kill that ends the stop, before the runtime knows why": {
			script: deleteBegins + "\n5 exited app exitCode: 137, limitBytes: 1048576" + tornDown, want: "deleted known troubled",
			says: words{"probably ran out of memory as it stopped"},
		},
		"RestartAllContainers": {
			script: `
				0 exited watcher exitCode: 88
				0 profile watcher code: exited-unasked, role: regular, restartPolicy: Always
				0 cause app code: restart-all, waitedFor: watcher, exitCode: 88
				0.1 profile app role: regular, restartPolicy: Always, grace: 30, handler: exec
				0.1 forwarded app sent: 2, deadline: 2.1
				2.2 exited app exitCode: 137`,
			want: "restart-all-containers known running",
			says: words{"when watcher exited, with exit code 88", "whatever the pod's grace"}, spares: words{"terminationGracePeriodSeconds", "whether app's preStop"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if test.now == 0 {
				test.now = time.Hour
			}
			endings := read(t, script(t, "web", zero, test.script), diagnose.Options{Now: zero.Add(test.now)})
			if e := endings[0]; fmt.Sprint(e.Cause.Code, " ", e.Cause.Certainty, " ", e.Outcome) != test.want {
				t.Errorf("want %s:\n%s", test.want, told(endings))
			}
			expectWords(t, told(endings), test.says, test.spares)
		})
	}
}
