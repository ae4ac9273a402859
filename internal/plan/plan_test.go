package plan

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/manifest"
	"github.com/crishim/crishim/internal/stop/dryrun"
	"github.com/crishim/crishim/internal/stop/machine"
)

type fataler interface{ Fatal(...any) }

func read(t fataler, configText, text string) (manifest.File, Options) {
	cfg, err := config.Parse([]byte(configText), machine.Rules)
	if err != nil {
		t.Fatal(err)
	}
	file, err := manifest.Read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return file, Options{Config: cfg}
}

func planOf(t *testing.T, configText, text string) api.Plan {
	file, options := read(t, configText, text)
	return Make([]Input{{"web.yaml", file}}, options)
}

// pod has its annotations on line 3, and its spec on line 4.
func pod(annotations, spec string) string {
	return fmt.Sprintf("kind: Pod\nmetadata:\n  annotations: {%s}\nspec: {%s}\n", annotations, spec)
}

func hook(script string) string {
	return fmt.Sprintf("lifecycle: {preStop: {exec: {command: [sh, -c, %q]}}}", script)
}

const (
	meshed   = "containers: [{name: app}, {name: istio-proxy}]"
	alone    = "containers: [{name: app}]"
	shipLast = "crishim.io/stop-order: ship"
)

// TestTimes has for each container those that it waits for, its earliest and latest SIGTERM, and its SIGKILL.
func TestTimes(t *testing.T) {
	for name, test := range map[string]struct{ config, manifest, want string }{
		"one container":           {"", pod("", alone), "app [] 0 0 30"},
		"a known sidecar":         {"", pod("", meshed), "app [] 0 0 30, istio-proxy [app] 0 28 58"},
		"with a hard grace":       {"rules: {overtime: off}", pod("", meshed), "app [] 0 0 30, istio-proxy [app] 0 28 30"},
		"only observed":           {"mode: observe", pod("", meshed), "app [] 0 0 30, istio-proxy [] 0 0 30"},
		"opted out":               {"", pod("crishim.io/mode: observe", meshed), "app [] 0 0 30, istio-proxy [] 0 0 30"},
		"by its namespace's mode": {"{mode: observe, namespaces: {default: {mode: enforce}}}", pod("", meshed), "app [] 0 0 30, istio-proxy [app] 0 28 58"},
		"a ceiling":               {"grace: {max: 10s}", pod("", alone), "app [] 0 0 10"},
		"an injected sidecar":     {"", pod(`sidecar.istio.io/inject: "true"`, alone), "app [] 0 0 30, istio-proxy [app] 0 28 58"},
		"a sleep":                 {"", pod("", "containers: [{name: app, lifecycle: {preStop: {sleep: {seconds: 9}}}}]"), "app [] 9 9 30"},
		"a hook that may hang":    {"", pod("", "containers: [{name: app, "+hook("sleep 4; quit")+"}]"), "app [] 4 30 32"},
		"a hook that is held":     {"", pod(shipLast, "containers: [{name: ship, "+hook("flush")+"}, {name: app}]"), "app [] 0 0 30, ship [app] held 0 45 58"},
		"a drain":                 {"", pod(`crishim.io/drain: "true"`, alone), "app [] drains 5 15 45"},
		"native sidecars": {
			"", pod("", "initContainers: [{name: a, restartPolicy: Always}, {name: setup}, {name: b, restartPolicy: Always}], "+alone),
			"app [] 0 0 30, b [app] 0 30 32, a [app b] 0 30 32",
		},
		"the longest grace": {"", pod("", "terminationGracePeriodSeconds: 9223372036854775807, "+alone), "app [] 0 0 9223285636"},
	} {
		var got []string
		for _, c := range planOf(t, test.config, test.manifest).Workloads[0].Containers {
			holds := map[bool]string{true: " held"}[c.HookHeld] + map[bool]string{true: " drains"}[c.Drains]
			got = append(got, fmt.Sprintf("%s %v%s %.0f %.0f %.0f", c.Name, c.After, holds, c.SigtermFromSeconds, c.SigtermBySeconds, c.KilledBySeconds))
		}
		if strings.Join(got, ", ") != test.want {
			t.Errorf("%s: %q, not %s", name, got, test.want)
		}
	}
}

// TestProblems has the line and kind of each, and a ? after a hint.
func TestProblems(t *testing.T) {
	deployment := func(own, templates string) string {
		return "kind: Deployment\nmetadata: {" + own + "}\nspec:\n  template:\n    metadata: {" + templates + "}\n    spec: {" + alone + "}"
	}
	const drains = `{crishim.io/drain: "true"}`
	for name, test := range map[string]struct{ config, manifest, want, says string }{
		"all is well":                       {manifest: pod(shipLast+", before-kill.crishim.io/app: SIGQUIT, example.io/x: z", "containers: [{name: app}, {name: ship}]")},
		"a misspelt key":                    {manifest: pod("crishim.io/stop-ordr: app", alone), want: "3 bad-annotation", says: `did you mean "crishim.io/stop-order"`},
		"a misspelt domain":                 {manifest: pod(`crisihm.io/drain: "true"`, alone), want: "3 bad-annotation", says: `did you mean "crishim.io/drain"`},
		"no such container":                 {manifest: pod(shipLast, alone), want: "3 bad-annotation", says: "no container ship"},
		"no such container to dump":         {manifest: pod("before-kill.crishim.io/ap: SIGQUIT", alone), want: "3 bad-annotation", says: `no container "ap"`},
		"a bad signal":                      {manifest: pod("before-kill.crishim.io/app: SIGQIUT", alone), want: "3 bad-annotation", says: "SIGQUIT"},
		"a sidecar that is injected":        {manifest: pod("crishim.io/reserve: istio-proxy=9s", alone), want: "3 bad-annotation", says: "--inject istio-proxy"},
		"a value with no quotes":            {manifest: pod("crishim.io/drain: true", alone), want: "3 invalid", says: "in quotes"},
		"on the workload":                   {manifest: deployment("annotations: "+drains, ""), want: "2 misplaced-annotation", says: "spec.template.metadata.annotations"},
		"on both":                           {manifest: deployment("annotations: "+drains, "annotations: "+drains)},
		"as a label":                        {manifest: deployment("", "labels: "+drains), want: "5 misplaced-annotation"},
		"a patch":                           {manifest: pod(shipLast+", crishim.io/drian: x", ""), want: "1 no-containers? 3 bad-annotation"},
		"a long sleep action":               {manifest: pod("", "containers: [{name: app, lifecycle: {preStop: {sleep: {seconds: 31}}}}]"), want: "4 sleep-too-long"},
		"a long sleep in a script":          {manifest: pod("", "containers: [{name: app, "+hook("quit && sleep 1m")+"}]"), want: "4 sleep-too-long", says: "60 s"},
		"a sleep with no end":               {manifest: pod("", "containers: [{name: app, "+hook("sleep infinity")+"}]"), want: "4 sleep-too-long"},
		"a program's name that is no sleep": {manifest: pod("", "containers: [{name: app, lifecycle: {preStop: {exec: {command: [sleep 99]}}}}]")},
		"a sleep past grace.max":            {config: "grace: {max: 10s}", manifest: pod("", "containers: [{name: app, "+hook("sleep 15")+"}]"), want: "4 sleep-too-long", says: "grace.max"},
		"a sleep as long":                   {manifest: pod("", "containers: [{name: app, "+hook("sleep 30")+"}]"), want: "4 little-time-left?"},
		"a shell":                           {manifest: pod("", "containers: [{name: app, command: [/bin/sh, -ec], args: [npm start]}]"), want: "4 shell?"},
		"a shell that gives way":            {manifest: pod("", "containers: [{name: app, command: [bash, -c, 'cd /app && exec node .']}]")},
		"a shell that only redirects": {
			manifest: pod("", "containers: [{name: app, command: [bash, -c, 'exec 2>&1; node . # exec later']}]"), want: "4 shell?",
		},
		"a shell, with delivery":   {manifest: pod(`crishim.io/deliver-sigterm: "true"`, "containers: [{name: app, command: [sh, run.sh]}]")},
		"no time to hold":          {manifest: pod("", "terminationGracePeriodSeconds: 5, "+meshed), want: "4 never-held?"},
		"no grace":                 {manifest: pod("", "terminationGracePeriodSeconds: 0, "+alone), want: "4 no-grace?"},
		"a job with a sidecar":     {manifest: pod("", "restartPolicy: Never, "+meshed), want: "4 outlives-app?"},
		"the same, as advised":     {manifest: pod(`crishim.io/stop-on-completion: "true"`, "restartPolicy: Never, "+meshed)},
		"a pod that never is done": {manifest: pod(`crishim.io/stop-on-completion: "true"`, meshed), want: "3 never-completes?"},
	} {
		var got []string
		problems := planOf(t, test.config, test.manifest).Problems
		for _, p := range problems {
			got = append(got, fmt.Sprint(p.Line, " ", p.Kind, map[bool]string{true: "?"}[p.Hint]))
		}
		if strings.Join(got, " ") != test.want || !strings.Contains(fmt.Sprint(problems), test.says) {
			t.Errorf("%s: %+v, not %s", name, problems, test.want)
		}
	}
}

func TestOnlySleepsThatSurelyRunAreCounted(t *testing.T) {
	for script, want := range map[string]string{
		"sleep 5": "5s true", "sleep 1; /bin/sleep 0.5m\n": "31s true", "touch /stop && sleep 9 # sleep 99": "9s false", "sleep $WAIT": "0s false",
		"sleep 2; if busy; then\nsleep 99\nfi": "2s false", "until idle; do sleep 99; done": "0s false", "idle || exit 0; sleep 99": "0s false",
		"test -f /busy && sleep 99": "0s false", "[ -f /busy ] && sleep 99": "0s false", "ps | grep -q job && sleep 99": "0s false",
		"quit || true; sleep 9 || :": "9s false", "echo $(date) ${HOSTNAME}; sleep 9": "9s false", "sleep 9 & wait $!": "9s true", "sleep ${WAIT:-99}": "0s false",
		"sleep 99 &": "0s false", "timeout 5 sleep 99": "0s false", "echo 'a; sleep 99; b'": "0s false",
	} {
		if got := fmt.Sprint(sleepOf(&corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/bash", "-ec", script}}})); got != want {
			t.Errorf("%q: %s, not %s", script, got, want)
		}
	}
}

func TestWhatAClusterPrintsIsPlannedOnce(t *testing.T) {
	object := func(kind, uid, owner string) string {
		return fmt.Sprintf("- {kind: %s, metadata: {name: %s, uid: %[2]s, ownerReferences: [{uid: %q, controller: true}]}, spec: {%s, template: {spec: {%[4]s}}}}\n", kind, uid, owner, alone)
	}
	var names []string
	for _, w := range planOf(t, "", "kind: List\nitems:\n"+object("Pod", "p1", "r")+object("Pod", "p2", "r")+object("Deployment", "d", "")+object("ReplicaSet", "r", "d")).Workloads {
		names = append(names, w.Workload)
	}
	if fmt.Sprint(names) != "[pod/p1 deployment/d]" {
		t.Error(names)
	}
}

// TestNoEndingOutlastsItsPlan draws pods, and times of which the plan is never told.
func TestNoEndingOutlastsItsPlan(t *testing.T) {
	hooks := []string{"", hook("flush"), hook("sleep 3"), "lifecycle: {preStop: {sleep: {seconds: 4}}}", "lifecycle: {preStop: {httpGet: {port: 80}}}"}
	rapid.Check(t, func(t *rapid.T) {
		container := func(name string) string { return "name: " + name + ", " + rapid.SampledFrom(hooks).Draw(t, name) }
		file, options := read(t, rapid.SampledFrom([]string{"", "drain: true", "rules: {overtime: off}", "grace: {max: 45s}"}).Draw(t, "config"), pod(shipLast, fmt.Sprintf(
			"containers: [{%s}, {%s}, {%s}], initContainers: [{restartPolicy: Always, %s}]", container("app"), container("ship"), container("istio-proxy"), container("native"),
		)))
		s := newSubject("", file.Workloads[0], options)
		span := func(what string) time.Duration {
			return time.Duration(rapid.IntRange(0, 400).Draw(t, what)) * time.Second / 10
		}
		d := dryrun.Deletion{Pod: s.pod, Config: s.config, At: deleted, GraceSeconds: 30, Takes: map[string]dryrun.Takes{}, RequestsFor: span("requests")}
		d.ProxyDrains = rapid.Bool().Draw(t, "proxy drains")
		for _, c := range s.pod.Containers {
			takes, exact := sleepOf(c.PreStop)
			if !exact {
				takes += span("hook")
			}
			d.Takes[c.Name] = dryrun.Takes{Hook: takes, Exit: span("exit")}
		}
		for name, course := range d.Run() {
			const rounding = 1 // the kubelet counts in whole seconds
			if course.Exit.IsZero() || since(course.Exit) > s.planned.LongestSeconds+rounding {
				t.Fatalf("%s exits after %v s, and the plan is %+v", name, since(course.Exit), s.planned)
			}
		}
	})
}
