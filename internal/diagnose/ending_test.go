package diagnose_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/diagnose"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/render"
)

// Parts of scripts.
const (
	deleteBegins = `
		0 cause - code: pod-delete, asked: 30, count: 1
		0 profile app role: regular, restartPolicy: Always, grace: 30, mode: enforce
		0.3 forwarded app sent: 30, deadline: 30.3`
	tornDown = `
		31 teardown - code: teardown-began
		31.1 teardown - code: teardown-done`
	killedInTheEnd = `
		30.4 exited app exitCode: 137` + tornDown
	hooked = `
		0 cause - code: pod-delete, asked: 30, count: 1
		0 profile app role: regular, restartPolicy: Always, grace: 30, handler: exec
		0 hook-began app`
	heldShip = `
		0 profile ship sidecar: true, role: regular, grace: 30, mode: enforce
		20 exited app exitCode: 0
		20 held ship sent: 30, heldSeconds: 20, deadline: 50, overtimeSeconds: 20, rule: stop-order, code: awaited-exit, waitedFor: app`
	cleanDelete = deleteBegins + `
		2 exited app exitCode: 0` + tornDown
)

type words = []string

// TestNothingUntrueIsSaid has what a real node cannot be made to do, or not in a few seconds.
func TestNothingUntrueIsSaid(t *testing.T) {
	for name, test := range map[string]struct {
		script string
		// want has the cause, its certainty and the outcome of each ending.
		want         string
		says, spares words
	}{
		"a whole record of a clean end": {cleanDelete, "deleted known clean", words{"Nothing went wrong", "of a grace of 30 s"}, words{"30.3"}},
		"a grace with no delete on record": {`
			0 profile app grace: 30
			0 hook-began app
			0.3 hook-ended app code: hook-finished
			0.3 forwarded app sent: 30, deadline: 30.3` + killedInTheEnd,
			"unknown unknown killed", words{"of a grace of 30 s", "--kubeconfig"}, nil},
		"a killed pod whose first lines are gone":   {killedInTheEnd, "unknown unknown troubled", words{"why is unknown", "rotated away"}, words{"crashed"}},
		"the same, by an early crishim":             {"30 exited app exitCode: 137\n31 forwarded -", "unknown unknown troubled", words{"why is unknown"}, words{"crashed"}},
		"a clean exit whose first lines are gone":   {"30 exited app exitCode: 0" + tornDown, "unknown unknown unknown", words{"Whether all went well is unknown"}, nil},
		"an early crishim's teardown that fails":    {"0 deleted - asked: 30" + strings.Repeat("\n1 forwarded -", 9), "deleted known stuck", words{"probably keeps failing"}, nil},
		"a teardown that hangs":                     {deleteBegins + "\n1 exited app exitCode: 0\n2 teardown - code: teardown-began", "deleted known stuck", words{"no answer from the runtime"}, nil},
		"a log that ends before the pod":            {deleteBegins, "deleted known unknown", words{"does not have every container's exit"}, nil},
		"an HTTP hook, whose result does not show":  {strings.Replace(cleanDelete, "grace: 30", "grace: 30, handler: httpGet", 1), "deleted known unknown", words{"HTTP preStop hook"}, nil},
		"a delete that a restarted crishim repeats": {deleteBegins + "\n9 deleted - asked: 30\n9 cause - code: pod-delete, asked: 30" + killedInTheEnd, "deleted known killed", words{"Seconds: 60"}, words{"another delete"}},
		"an exit that a restarted crishim repeats":  {cleanDelete + "\n900 forwarded -\n2 exited app exitCode: 0\n901 teardown - code: teardown-done", "deleted known clean", nil, nil},
		"a reboot": {"0 exited app exitCode: 255, code: exit-lost", "node-restarted probably running", nil, words{"crashed"}},
		"the teardown that follows a reboot": {`
			0 exited app exitCode: 255, code: exit-lost
			0 exited ship exitCode: 255, code: exit-lost
			49 teardown - code: teardown-began
			49 forwarded -
			60 teardown - code: teardown-done`,
			"node-restarted probably troubled", nil, words{"ended is unknown", "Restarts", "rotated"}},
		"an end long after a lost container": {`
			0 exited ship exitCode: 255, code: exit-lost
			900 forwarded app sent: 30, deadline: 930
			901 exited app exitCode: 0
			902 forwarded -
			903 teardown - code: teardown-done`,
			"unknown unknown troubled", nil, nil},
		"SIGKILL from elsewhere, with a memory limit": {"0 exited app exitCode: 137, limitBytes: 1048576\n1 profile app code: exited-unasked", "out-of-memory probably running", words{"1Mi"}, nil},
		"a PID 1 that cannot hear": {
			deleteBegins + "\n1 unheard app program: sh" + killedInTheEnd,
			"deleted known killed", words{"PID 1, sh, could not hear", "deliver-sigterm"}, words{"ignored", "terminationGrace"}},
		"requests after SIGTERM":     {cleanDelete + "\n31 traffic - count: 12", "deleted known troubled", words{"12 requests arrived", "crishim.io/drain"}, nil},
		"requests that were refused": {cleanDelete + "\n31 traffic - count: 12, code: requests-lost", "deleted known troubled", words{"At least 12 requests arrived", "refused", "crishim.io/drain"}, nil},
		"a request that was cut":     {cleanDelete + "\n31 traffic - cut: 1, code: requests-lost", "deleted known troubled", words{"At least 1 connection", "crishim.io/drain"}, nil},
		"an exit that crishim learned of late": {deleteBegins + `
			0 profile ship sidecar: true
			28 held ship sent: 2, heldSeconds: 28, deadline: 30, rule: stop-order, code: reserve-reached, waitedFor: app, reason: "waited for app, which still runs"
			26 exited app exitCode: 0
			29 exited ship exitCode: 0` + tornDown,
			"deleted known clean", words{"until it learned of app's exit 2 s earlier"}, words{"still run"}},
		"a native sidecar that goes first": {deleteBegins + `
			0 profile proxy sidecar: true, role: native
			28 forwarded proxy sent: 2, deadline: 30
			28.1 exited proxy exitCode: 0` + killedInTheEnd,
			"deleted known killed", words{"The sidecar proxy exited"}, words{"crishim.io/"}},
		"a step of the clock": {deleteBegins + `
			7205 clock-stepped - stepSeconds: 7200
			7230.4 exited app exitCode: 137
			7231 teardown - code: teardown-began
			7231 teardown - code: teardown-done`,
			"deleted known killed", words{"took 30.4 s of a grace of 30 s", "Seconds: 60"}, nil},
		"a step forward that is not on record": {
			"0 forwarded app sent: 30, deadline: 30\n3604 exited app exitCode: 0\n3605 forwarded -",
			"unknown unknown unknown", words{"clock was probably set"}, words{"terminationGrace"}},
		"a step back that is not on record": {
			"0 deleted - asked: 30\n0 forwarded app sent: 30, deadline: 30\n-3570 exited app exitCode: 137\n-3569 forwarded -",
			"deleted known killed", words{"clock was probably set", "Seconds: 60"}, nil},
		"an eviction that the API learns of late": {`
			0 profile app role: regular, restartPolicy: Always, grace: 30
			0 cause app code: liveness-failed, handler: httpGet, inferred: true
			0 forwarded app sent: 2, deadline: 2
			2.1 exited app exitCode: 137
			3 teardown - code: teardown-began
			3 teardown - code: teardown-done
			45 cause - code: node-eviction, resource: memory`,
			"evicted-by-node known killed", words{"low on memory"}, words{"liveness", "terminationGrace"}},
		"an eviction whose reason the kubelet drops": {`
			0 profile app role: regular, restartPolicy: Always, grace: 30
			0 cause app code: liveness-failed, handler: httpGet, inferred: true
			0 forwarded app sent: 2, deadline: 2
			0.1 exited app exitCode: 0
			1 teardown - code: teardown-began
			1 teardown - code: teardown-done
			2 cause - code: node-eviction, resource: storage-limit, inferred: true`,
			"evicted-by-node probably troubled", words{"probably evicted", "storage limits", "write less"}, words{"liveness", "status said so"}},
		"a delete of a pod that had just finished": {`
			20 exited app exitCode: 0
			21 profile app code: exited-unasked, role: regular, restartPolicy: Never
			21 profile proxy role: native
			21 forwarded proxy sent: 30, deadline: 51
			22 exited proxy exitCode: 143` + tornDown + `
			32 cause - code: pod-delete, asked: 30`,
			"finished known clean", nil, words{"Restarts"}},
		"a delete that the watch shows late": {`
			0 profile app role: regular, restartPolicy: Always
			0 forwarded app sent: 30, deadline: 30` + killedInTheEnd + `
			50 cause - code: pod-delete, asked: 30`,
			"deleted probably killed", words{"only after the pod had been stopped"}, nil},
		"a hook that crishim ran, and a late kubelet asked for again": {`
			0 cause - code: pod-delete, asked: 30
			0 profile app handler: exec
			23 originated app method: PreStop, rule: late-kubelet
			24 hook-ended app code: hook-failed, exitCode: 7
			24 originated app method: StopContainer, rule: late-kubelet, sent: 6, deadline: 30
			29 hook-began app
			29 hook-ended app code: hook-outlived
			25 exited app exitCode: 0` + tornDown,
			"deleted known troubled", words{"hook failed with exit code 7"}, words{"still running", "80%"}},
		"a crash just before the stop": {`
			-9 exited app#1 exitCode: 3
			-9 profile app#1 code: exited-unasked` + deleteBegins + `
			0.1 exited app exitCode: 3` + tornDown,
			"deleted known troubled", words{"app crashed, with exit code 3 (2 times)"}, words{"probably"}},
		"stop-on-completion, only observed": {`
			0 exited app exitCode: 0
			0 profile app code: exited-unasked, role: regular, restartPolicy: Never, mode: observe
			0 profile proxy role: regular, sidecar: true, mode: observe
			1 ending - code: completed
			1 originated proxy observed: true, method: StopContainer, rule: stop-on-completion, sent: 30`,
			"finished known stuck", words{"keeps the pod alive", "would gain"}, nil},
		"a failed probe where nothing restarts": {`
			0 profile app role: regular, restartPolicy: Never
			0 cause app code: liveness-failed, handler: exec, count: 3
			0 forwarded app sent: 30, deadline: 30
			30.1 exited app exitCode: 137` + tornDown,
			"liveness-probe known killed", words{"timed out"}, nil},
		"a crash loop that ends with no watch": {`
			20 exited app#1 exitCode: 1
			20 profile app#1 code: exited-unasked
			29 exited app#2 exitCode: 1
			29 profile app#2 code: exited-unasked` + tornDown,
			"unknown unknown troubled", words{"app crashed, with exit code 1 (2 times)"}, nil},
		"a static pod that came back, by an early crishim": {`
			0 forwarded app#1 sent: 30, deadline: 30
			1 forwarded -
			0.5 exited app#1 exitCode: 0
			60 forwarded app#2 sent: 30, deadline: 90
			91 forwarded -
			90.1 exited app#2 exitCode: 137`,
			"unknown unknown unknown, unknown unknown killed", nil, words{"Restarts"}},
		"SIGKILL from elsewhere, with no limit": {"0 exited app exitCode: 137\n1 profile app code: exited-unasked", "unknown unknown running", words{"kernel's log"}, words{"crashed"}},
		"SIGTERM from elsewhere":                {"0 exited app exitCode: 143\n1 profile app code: exited-unasked", "unknown unknown running", words{"SIGTERM"}, words{"crashed"}},
		"a hook that ends only with its container": {hooked + `
			28 forwarded app sent: 2, deadline: 30
			28.1 hook-ended app code: hook-outlived
			28.2 exited app exitCode: 0` + tornDown,
			"deleted known troubled", words{"still running after 28 s"}, nil},
		"a hook that a hold got cut short": {deleteBegins + `
			0 profile ship sidecar: true, handler: exec, hardGrace: true
			20 held ship method: ExecSync, heldSeconds: 20, rule: stop-order, code: reserve-reached
			20 hook-began ship
			25 exited app exitCode: 0
			30 forwarded ship sent: 2, deadline: 32
			30.5 exited ship exitCode: 0
			30.5 warning ship code: hook-cut-after-hold, heldSeconds: 20, deadline: 32, reason: "crishim held it back"` + tornDown,
			"deleted known troubled", words{"crishim had held it for 20 s", `crishim.io/reserve: "ship=`}, words{"a timeout of its own"}},
		"a pod that ran past its grace": {deleteBegins + heldShip + `
			36 exited ship exitCode: 0
			36 overran ship code: held-for-order, waitedFor: app, overranSeconds: 6, overtimeSeconds: 20, deadline: 30
			37 teardown - code: teardown-done`,
			"deleted known clean", words{"ran 6 s past its grace, because crishim gave ship back the 20 s that it had waited for app", "Seconds: 60"}, words{"began to count", "reserve:"}},
		"a kill after a hold whose time was given back": {deleteBegins + heldShip + `
			50.1 exited ship exitCode: 137
			50.1 overran ship code: held-for-order, waitedFor: app, overranSeconds: 20.1, overtimeSeconds: 20, deadline: 30
			51 teardown - code: teardown-done`,
			"deleted known killed", words{"ship had not exited 30.1 s after its SIGTERM", "20.1 s past its grace"}, words{"crishim had held", "crishim.io/reserve", "had gone before"}},
		"a late kubelet's sleep, after crishim has waited it out": {`
			0 cause - code: pod-delete, asked: 30
			0 profile app handler: sleep, grace: 30
			6 originated app method: StopContainer, rule: late-kubelet, sent: 27, deadline: 33
			7.8 hook-began app code: sleep-hook
			10.8 hook-ended app code: sleep-hook
			10.8 forwarded app sent: 27
			7.9 exited app exitCode: 0` + tornDown,
			"deleted known clean", nil, words{"still running"}},
		"a late kubelet, and a grace that began late": {`
			0 cause - code: pod-delete, asked: 30
			0 profile app grace: 30
			10 forwarded app sent: 30, deadline: 40
			33 exited app exitCode: 0
			41 teardown - code: teardown-done`,
			"deleted known clean", words{"took 33 s of a grace of 30 s, which began to count 10 s late", "=o      |"}, nil},
		"a restart that ended with SIGKILL": {`
			-90 cause app#0 code: image-changed
			-90 profile app#0 role: regular
			-90 forwarded app#0 sent: 30, deadline: -60
			-59.9 exited app#0 exitCode: 137` + cleanDelete,
			"deleted known troubled", words{"app was killed when it was restarted"}, nil},
		"a restart whose hook failed": {`
			-90 cause app#0 code: image-changed
			-90 hook-began app#0
			-90 hook-ended app#0 code: hook-failed, exitCode: 7
			-90 forwarded app#0 sent: 30, deadline: -60
			-89 exited app#0 exitCode: 0` + cleanDelete,
			"deleted known troubled", words{"hook failed with exit code 7"}, nil},
		"restarts that have been rotated away": {strings.Replace(cleanDelete, "exitCode: 0", "exitCode: 0, attempt: 8", 1), "deleted known unknown", words{"lacks 8 earlier deaths"}, nil},
		"restarts in an earlier sandbox": {`
			-90 cause - code: sandbox-lost
			-90 profile app#0 role: regular
			-90 forwarded app#0 sent: 30, deadline: -60
			-89 exited app#0 exitCode: 0
			-88 teardown - code: teardown-done` + strings.Replace(cleanDelete, "exitCode: 0", "exitCode: 0, attempt: 1", 1),
			"sandbox-lost known troubled, deleted known clean", nil, nil},
		"a resize that was put off, and then a failed probe": {`
			-9000 cause app code: resized
			0 profile app role: regular
			0 cause app code: liveness-failed, handler: exec, count: 3
			0 forwarded app sent: 30, deadline: 30
			1 exited app exitCode: 0`,
			"liveness-probe known running", nil, words{"resized"}},
		"a resize that was put off, and then a stop": {`
			-9000 cause app code: resized
			0 profile app role: regular
			0 forwarded app sent: 30, deadline: 30
			1 exited app exitCode: 0`,
			"spec-changed probably running", words{"2h30m0s before"}, nil},
		"a removal that is put off again and again": {deleteBegins + `
			0 profile ship role: regular
			0 forwarded ship sent: 30, deadline: 30
			1 exited app exitCode: 0
			1 exited ship exitCode: 0` + strings.Repeat(`
			2 answered app method: RemoveContainer, rule: exit-status
			2 answered ship method: RemoveContainer, rule: exit-status`, 2) + tornDown,
			"deleted known clean", nil, words{"for app [exit-status]\n  - Answered"}},
		"a kill after a hook that crishim ran": {`
			0 cause - code: pod-delete, asked: 30
			0 profile app handler: exec, grace: 30
			0.3 originated app method: PreStop, rule: hung-poststart
			5.3 hook-ended app code: hook-finished
			5.3 originated app method: StopContainer, rule: hung-poststart, sent: 25, heldSeconds: 5, deadline: 30, code: awaited-hook` + killedInTheEnd,
			"deleted known killed", words{"Make it exit on SIGTERM"}, words{"crishim had held", "crishim.io/reserve"}},
		"an observed wait for a proxy's drain command, which has no length": {
			cleanDelete + "\n0 held app sent: 30, observed: true, rule: stop-order, code: awaited-proxy-drain",
			"deleted known clean", words{"Would have held app's SIGTERM for a moment"}, words{"for 0 s"}},
		"a kill after a long hook that was held for a moment": {deleteBegins + `
			0 profile ship sidecar: true, handler: exec
			0.5 held ship method: ExecSync, heldSeconds: 0.2, rule: stop-order, code: awaited-exit, waitedFor: app
			0.5 hook-began ship
			0.5 exited app exitCode: 0
			8.5 hook-ended ship code: hook-finished
			8.5 forwarded ship sent: 22, deadline: 30.5
			30.6 exited ship exitCode: 137` + tornDown,
			"deleted known killed", words{"ship had not exited"}, words{"crishim had held", "crishim.io/reserve"}},
		"a sandbox that is stopped early in the grace": {deleteBegins + `
			2.5 teardown - code: teardown-began
			2.6 exited app exitCode: 137
			2.8 teardown - code: teardown-done`,
			"deleted known killed", words{"with its sandbox", "27.7 s before its deadline"}, words{"Make it exit", "terminationGrace"}},
		"a delete that follows a lost sandbox before its exit is read": {`
			86390 cause - code: sandbox-lost
			86390 profile app#0 role: regular
			86390 forwarded app#0 sent: 30, deadline: 86420
			86394 teardown - code: teardown-done
			86395 cause - code: pod-delete, asked: 30
			86396 teardown - code: teardown-done`,
			"sandbox-lost known troubled, deleted known clean", words{"It has no exit of app"}, words{"still ending"}},
		"a negative timeout, with no ceiling": {`
			0 profile app grace: 30
			0 changed app method: StopContainer, rule: clamp-grace, limitedBy: clamp-grace, asked: -5, sent: 1, deadline: 1
			1.1 exited app exitCode: 137
			3 teardown - code: teardown-done`,
			"unknown unknown killed", nil, words{"grace.max"}},
		"a crash, whose kept log the plugin cannot print": {
			"0 exited app exitCode: 3\n1 profile app code: exited-unasked, asks: [keep-logs]", "crashed known running", words{"crishim explain --logs on its node"}, nil},
		"an init container that finishes": {"0 exited setup exitCode: 0\n0 profile setup code: exited-unasked, role: init, restartPolicy: Always", "finished known running", nil, words{"Restarts", "meant to run on"}},
	} {
		t.Run(name, func(t *testing.T) {
			endings := read(t, script(t, "web", zero, test.script), diagnose.Options{Now: zero.Add(24 * time.Hour)})
			var got []string
			for _, e := range endings {
				got = append(got, fmt.Sprint(e.Cause.Code, " ", e.Cause.Certainty, " ", e.Outcome))
			}
			if strings.Join(got, ", ") != test.want {
				t.Errorf("the endings are %q, not %q\n%s", got, test.want, told(endings))
			}
			if !strings.HasSuffix(test.want, "clean") {
				test.spares = append(test.spares, "Nothing went wrong")
			}
			expectWords(t, told(endings), test.says, test.spares)
		})
	}
}

func TestThereIsNoVerdictWhileAnExitMayStillCome(t *testing.T) {
	log := script(t, "web", zero, deleteBegins+tornDown)
	for after, want := range map[time.Duration]struct {
		outcome api.Outcome
		says    words
	}{
		40 * time.Second: {api.UnderWay, words{"still ending", "exit of app yet"}},
		42 * time.Second: {api.Unproven, words{"It has no exit of app"}},
	} {
		endings := read(t, log, diagnose.Options{Now: zero.Add(after)})
		if expectWords(t, told(endings), want.says, nil); endings[0].Outcome != want.outcome {
			t.Errorf("after %v the outcome is %s, not %s", after, endings[0].Outcome, want.outcome)
		}
	}
}

func TestNoPartOfABadEndsRecordReadsAsClean(t *testing.T) {
	expectNoCleanPart(t, deleteBegins+killedInTheEnd)
	expectNoCleanPart(t, hooked+`
		1 hook-ended app code: hook-failed, exitCode: 7
		1 forwarded app sent: 29, deadline: 30
		2 exited app exitCode: 0`+tornDown)
}

func expectNoCleanPart(t *testing.T, whole string) {
	t.Helper()
	lines := slices.Collect(strings.Lines(script(t, "web", zero, whole)))
	for kept := range 1 << len(lines) {
		var log string
		for i, line := range lines {
			if kept>>i&1 == 1 {
				log += line
			}
		}
		if text := told(read(t, log, diagnose.Options{Now: zero.Add(time.Hour)})); strings.Contains(text, "Nothing went wrong") {
			t.Errorf("from\n%s\nit says\n%s", log, text)
		}
	}
}

func TestALongHistoryKeepsTheRestartsThatWereAskedFor(t *testing.T) {
	var text string
	for i := range 100 {
		text += fmt.Sprintf("\n%d exited app#%d exitCode: %d\n%[1]d profile app#%[2]d code: exited-unasked", 60*i, i, i+1)
	}
	log, at := script(t, "web", zero, text), zero.Add(30*time.Minute)
	var out strings.Builder
	render.Explain(display.NewPrinter(&out), read(t, log, diagnose.Options{Around: at})[0], at)
	expectWords(t, out.String(), words{"app crashed, with exit code 31, at", "Restarts, 20 of 100", "exit code 100 (100 times)"}, words{"exit 2 ", "exit 60 "})
	if e := read(t, log, diagnose.Options{Since: zero.Add(90 * time.Minute)})[0]; e.Restarts != 10 {
		t.Errorf("%d restarts in the last 10 minutes", e.Restarts)
	}
}
