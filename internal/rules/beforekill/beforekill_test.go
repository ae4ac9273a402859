package beforekill_test

import (
	"context"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/keptlogs"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

const s = time.Second

// asks has a command that takes a second, and prints "hunter2". The runtime reports it as "hook".
func asks(container string) map[string]string {
	return map[string]string{pods.BeforeKillPrefix + container: `["hunter2", "1s"]`}
}

func TestTheCommandComesBeforeTheKillThatIsEnforced(t *testing.T) {
	stubborn := []mem.Container{{Name: "app", Drain: mem.Ignores}}
	for name, test := range map[string]struct {
		config string
		pod    mem.Pod
		// cutTo is the grace of a second delete, 2 s after the first.
		cutTo int64
		want  rig.Times
	}{
		"the pod's grace":   {pod: mem.Pod{Containers: stubborn}, want: rig.Times{"app hook": 25 * s, "app died": 30 * s}},
		"a short grace":     {pod: mem.Pod{Grace: 4, Containers: stubborn}, want: rig.Times{"app hook": 2 * s, "app died": 4 * s}},
		"a ceiling":         {config: "grace: {max: 20s}", pod: mem.Pod{Containers: stubborn}, want: rig.Times{"app hook": 15 * s, "app died": 20 * s}},
		"a shortened grace": {pod: mem.Pod{Containers: stubborn}, cutTo: 12, want: rig.Times{"app hook": 7 * s, "app died": 12 * s}},
		"a shortened grace that is only observed": {
			config: "rules: {shortened-grace: observe}", pod: mem.Pod{Containers: stubborn}, cutTo: 12, want: rig.Times{"app hook": 25 * s, "app died": 30 * s},
		},
		"overtime": {
			pod:  mem.Pod{Annotations: map[string]string{"crishim.io/stop-order": "app"}, Containers: append(stubborn, mem.Container{Name: "first", Drain: 10 * s})},
			want: rig.Times{"app term": 10 * s, "app hook": 35 * s, "app died": 40 * s},
		},
		"an exit in time": {pod: mem.Pod{Containers: []mem.Container{{Name: "app", Drain: 24 * s}}}, want: rig.Times{"app hook": rig.Never}},
		"observe mode":    {config: "mode: observe", pod: mem.Pod{Containers: stubborn}, want: rig.Times{"app hook": rig.Never, "app died": 30 * s}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, test.config, func(r *rig.Rig) {
				annotations := asks("app")
				maps.Copy(annotations, test.pod.Annotations)
				test.pod.Name, test.pod.Annotations = "web", annotations
				pod := r.Pod(test.pod)
				r.Sight(pod, pods.Object{}, pod.Grace)
				go r.Kubelet.Kill(r.Context(), pod) //nolint:errcheck // the times tell
				if r.Until(2 * s); test.cutTo > 0 {
					r.Sight(pod, pods.Object{}, test.cutTo)
				}
				r.Until(time.Minute)
				r.Expect(test.want)
				entries, err := keptlogs.In(r.Options.StateDir).Of(pod.UID)
				if kept := len(entries) == 1 && entries[0].Dump.Output == "hunter2"; err != nil || kept != (test.want["app hook"] != rig.Never) {
					r.Errorf("kept %+v, %v", entries, err)
				}
				if strings.Contains(r.CallLog.String()+r.Stderr.String(), "hunter2") {
					r.Error("the command is in a log")
				}
			})
		})
	}
}

func TestACommandThatHangsPutsNoKillOff(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(mem.Pod{Name: "web", Annotations: asks("app"), Containers: []mem.Container{{Name: "app", Drain: mem.Ignores}}})
		r.Tamper("ExecSync", func(ctx context.Context, _ []byte, _ proxy.Next) proxy.Reply {
			<-ctx.Done()
			return proxy.Abandoned(ctx)
		})
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Until(32 * s)
		r.Expect(rig.Times{"app died": 30 * s})
		if entries, _ := keptlogs.In(r.Options.StateDir).Of(pod.UID); len(entries) != 1 || entries[0].Dump.Error == "" {
			r.Errorf("kept %+v", entries)
		}
	})
}

func TestWhatIsNotRunGetsOneWarning(t *testing.T) {
	for want, test := range map[string]struct{ first, later map[string]string }{
		"Write a command as a list": {first: map[string]string{pods.BeforeKillPrefix + "app": "hunter2 1s"}},
		"has no container":          {first: asks("ap")},
		"was not created with it":   {later: asks("app")},
	} {
		rig.Run(t, "", func(r *rig.Rig) {
			pod := r.Pod(mem.Pod{Name: "web", Annotations: test.first, Containers: []mem.Container{{Name: "app", Drain: mem.Ignores}}})
			if test.later != nil {
				pod.Annotations = test.later
			}
			r.Sight(pod, pods.Object{}, pod.Grace)
			r.Must(r.Kubelet.Kill(r.Context(), pod))
			r.Expect(rig.Times{"app hook": rig.Never, "app died": 30 * s})
			if warnings := r.Records(journal.Warning); len(warnings) != 1 || !strings.Contains(warnings[0].Reason, want) {
				r.Errorf("want %q, got %+v", want, warnings)
			}
		})
	}
}

func TestADumpOutlastsARestartOfCrishim(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(mem.Pod{Name: "web", Annotations: asks("app"), Containers: []mem.Container{{Name: "app", Drain: mem.Ignores}}})
		go r.StopContainer(r.Context(), pod.IDs["app"], 30) //nolint:errcheck // it fails with crishim
		r.Until(10 * s)
		r.Stop()
		r.Start()
		go r.StopContainer(r.Context(), pod.IDs["app"], 20) //nolint:errcheck // the times tell
		r.Until(time.Minute)
		r.Expect(rig.Times{"app hook": 25 * s, "app died": 30 * s})
	})
}

func TestASignalSparesAProgramThatExitsInItsLastSecond(t *testing.T) {
	for drain, signalled := range map[time.Duration]bool{29*s + 700*time.Millisecond: false, mem.Ignores: true} {
		rig.Run(t, "", func(r *rig.Rig) {
			annotations := map[string]string{pods.BeforeKillPrefix + "app": "SIGQUIT"}
			pod := r.Pod(mem.Pod{Name: "web", Annotations: annotations, Containers: []mem.Container{{Name: "app", Drain: drain}}})
			r.Must(r.Kubelet.Kill(r.Context(), pod))
			r.Until(time.Minute)
			if acts := r.Records(journal.Originated); (len(acts) == 1 && acts[0].Code == journal.SentBeforeKillSignal) != signalled {
				r.Errorf("with a drain of %v: %+v", drain, acts)
			}
		})
	}
}

func TestOutputIsPublishedOnlyIfThePodAsksAndTheNodeAllows(t *testing.T) {
	for _, test := range []struct {
		keepLogs, config string
		published        int
	}{{"publish", "", 2}, {"publish", "allowPublishing: false", 0}, {"true", "", 0}, {"", "keepLogs: true", 0}} {
		rig.Run(t, test.config, func(r *rig.Rig) {
			annotations := asks("app")
			annotations[pods.KeepLogs] = test.keepLogs
			pod := r.Pod(mem.Pod{Name: "web", Annotations: annotations, Containers: []mem.Container{{Name: "app", Drain: mem.Ignores}}})
			r.Sight(pod, pods.Object{}, pod.Grace)
			go r.Kubelet.Kill(r.Context(), pod) //nolint:errcheck // what is kept tells
			r.Until(time.Minute)
			kept, _ := keptlogs.In(r.Options.StateDir).Of(pod.UID)
			if published, err := keptlogs.Published(r.Options.StateDir).Of(pod.UID); err != nil || len(kept) != 2 || len(published) != test.published {
				r.Errorf("%+v: of the dump and the log, it kept %+v and published %+v: %v", test, kept, published, err)
			}
		})
	}
}
