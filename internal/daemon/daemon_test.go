package daemon_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

const s = time.Second

var meshed = mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app", Drain: 3 * s}, {Name: "istio-proxy"}}}

func TestAHeldCallIsOneLineAndPollingIsOnlyDebug(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Must(r.Kubelet.Kill(r.Context(), r.Pod(meshed)))
		r.Stop()
		var info []map[string]any
		for line := range strings.Lines(r.Stderr.String()) {
			var fields map[string]any
			if r.Must(json.Unmarshal([]byte(line), &fields)); fields["level"] != "debug" && fields["code"] != "proxy-drain-failed" {
				info = append(info, fields)
			}
		}
		if len(info) != 1 {
			r.Fatalf("logged %v", info)
		}
		for key, want := range map[string]any{
			"msg": "held", "method": "StopContainer", "pod": "web", "container": "istio-proxy", "rule": "stop-order", "asked": 30.0, "sent": 30.0, "heldSeconds": 3.0,
		} {
			if info[0][key] != want {
				r.Errorf("%s is %v, want %v", key, info[0][key], want)
			}
		}
	})
}

func TestNoSecretIsWrittenAnywhere(t *testing.T) {
	const secret = "hunter2"
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(mem.Pod{Name: "web", Annotations: map[string]string{"token": secret}, Containers: []mem.Container{{
			Name: "app", Drain: mem.Ignores, PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{secret, "1s"}}},
			Edit: func(c *cri.ContainerConfig) { c.Args, c.Envs = []string{secret}, []*cri.KeyValue{{Key: secret}} },
		}}})
		r.Tamper("StopContainer", func(context.Context, []byte, proxy.Next) proxy.Reply {
			return proxy.Reply{Err: status.Error(codes.Unknown, secret)}
		})
		r.Sight(pod, pods.Object{}, 30)
		_, err := r.Kubelet.PullImage(r.Context(), &cri.PullImageRequest{Auth: &cri.AuthConfig{Password: secret}, SandboxConfig: pod.Config})
		r.Until(6 * s)
		r.Stop()
		saved, readErr := os.ReadFile(filepath.Join(r.Options.StateDir, "deadlines.json"))
		r.Must(readErr)
		if r.Expect(rig.Times{"app hook": 3 * s}); err == nil || r.Records(journal.Failed) == nil {
			r.Error("the secrets did not pass the rules")
		}
		for _, written := range []string{r.Stderr.String(), r.CallLog.String(), string(saved)} {
			if strings.Contains(written, secret) || !strings.Contains(written, "web") {
				r.Errorf("wrote %s", written)
			}
		}
	})
}

func TestObserveChangesNoByteDelaysNoCallAndMakesNone(t *testing.T) {
	rig.Run(t, "{mode: observe, grace: {max: 2s}}", func(r *rig.Rig) {
		pod := r.Pod(mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app", Drain: mem.Ignores}, {Name: "istio-proxy"}}})
		r.Tamper("StopContainer", func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
			id, _ := wire.ID(request)
			if !bytes.Equal(request, wire.Encode(&cri.StopContainerRequest{ContainerId: id, Timeout: 30})) {
				r.Errorf("sent %q", request)
			}
			return next(ctx, request)
		})
		r.Sight(pod, pods.Object{}, 0)
		go func() {
			time.Sleep(s)
			_, _ = r.Kubelet.Run(r.Context(), mem.Pod{Name: "web", UID: "successor", Containers: []mem.Container{{Name: "next"}}})
		}()
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		failures := r.Kubelet.Clean(r.Context(), pod)
		r.Expect(rig.Times{"istio-proxy term": 0, "next start": s, "app died": 30 * s})
		if r.Calls("StopContainer") != 2 || failures != 2 {
			r.Errorf("%d stops, and %d of the 2 repeated removals failed", r.Calls("StopContainer"), failures)
		}
		for _, rule := range []string{"force-delete", "admission", "remove-once"} {
			if !strings.Contains(r.CallLog.String(), `"`+rule+`","observed":true`) {
				r.Errorf("no record of %s", rule)
			}
		}
	})
}

func TestBlockedLogsBlockNoCall(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Stop()
		unreadLog, log := io.Pipe()
		defer unreadLog.Close()
		unreadCalls, calls := io.Pipe()
		defer unreadCalls.Close()
		r.Options.Log, r.Options.CallLog = log, calls
		r.Start()
		pod := r.Pod(meshed)
		for range journal.QueueLines + 2 {
			r.Call(r.Context(), cri.RuntimeService_StopContainer_FullMethodName, []byte("\xff"))
		}
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		if r.Expect(rig.Times{"istio-proxy term": 3 * s}); r.Daemon().Status(r.Context()).DroppedLines == 0 {
			r.Error("no line was dropped")
		}
	})
}

func TestAReloadAppliesToEndingPodsAndABadFileKeepsTheOld(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Stop()
		r.Options.ConfigFile = filepath.Join(r.TempDir(), "config.yaml")
		r.Start()
		reload := func(at time.Duration, text string) []string {
			r.Until(at)
			r.Must(os.WriteFile(r.Options.ConfigFile, []byte(text), 0o600))
			r.Daemon().Reload()
			return r.Daemon().Status(r.Context()).Problems
		}
		pod := r.Pod(meshed)
		go r.Kubelet.Kill(r.Context(), pod) //nolint:errcheck // the times tell
		if problems := reload(s, "mode: obsreve"); len(problems) != 1 || !strings.Contains(problems[0], "line 1") {
			r.Errorf("problems: %q", problems)
		}
		if ending := r.Daemon().Status(r.Context()).Ending; len(ending) != 1 || ending[0].Containers[1].WaitsFor != "app to exit" {
			r.Errorf("ending: %+v", ending)
		}
		if problems := reload(2*s, "mode: observe"); len(problems) > 0 {
			r.Errorf("problems: %q", problems)
		}
		r.Until(4 * s)
		r.Expect(rig.Times{"istio-proxy term": 2 * s})
	})
}

func TestALayerThatKeepsPanickingSaysSoAndStopsStillPass(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		for _, layer := range r.Daemon().Layers() {
			for i := 0; i < proxy.MaxPanics && layer.Breaker.Name() == "terminate"; i++ {
				layer.Breaker.Do(func() { panic("a bug") })
			}
		}
		r.Must(r.Kubelet.Kill(r.Context(), r.Pod(meshed)))
		r.Expect(rig.Times{"istio-proxy term": 0, "app drained": 3 * s})
		problems, warnings := r.Daemon().Status(r.Context()).Problems, r.Records(journal.Warning)
		if len(problems) != 1 || !strings.Contains(warnings[len(warnings)-1].Reason, "is off until") {
			r.Errorf("problems %q, warnings %+v", problems, warnings)
		}
	})
}

func TestADiskThatFailsIsAProblem(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Stop()
		reader, broken := io.Pipe()
		r.Must(reader.Close())
		r.Options.CallLog, r.Options.StateDir = broken, os.DevNull
		r.Start()
		r.Must(r.Kubelet.Kill(r.Context(), r.Pod(meshed)))
		problems := strings.Join(r.Daemon().Status(r.Context()).Problems, "\n")
		if !strings.Contains(problems, "call log cannot be written") || !strings.Contains(problems, "deadlines cannot be saved") {
			r.Errorf("problems: %s", problems)
		}
	})
}

func TestAReloadOfAnEmptyFileKeepsTheOldAndDrainNeedsTheWatch(t *testing.T) {
	rig.Run(t, "mode: observe", func(r *rig.Rig) {
		r.Stop()
		r.Options.ConfigFile = filepath.Join(r.TempDir(), "config.yaml")
		r.Start()
		for _, step := range []struct{ text, problem string }{
			{"", "kept the old configuration"},
			{"{mode: observe, drain: true}", "needs the API watch"},
			{"{mode: observe, namespaces: {shop: {drain: true}}}", "needs the API watch"},
		} {
			r.Must(os.WriteFile(r.Options.ConfigFile, []byte(step.text), 0o600))
			r.Daemon().Reload()
			if s := r.Daemon().Status(r.Context()); s.Mode != "observe" || len(s.Problems) != 1 || !strings.Contains(s.Problems[0], step.problem) {
				r.Errorf("after %q, the mode is %s, and the problems are %q", step.text, s.Mode, s.Problems)
			}
		}
	})
}

func TestAReloadRefusesAFileThatWasCutOff(t *testing.T) {
	const cut = "mode: enforce\n"
	for _, end := range []string{"namespaces:\n  default:\n    mode: observe\n", "rules:\n  stop-order: off\n"} {
		rig.Run(t, "", func(r *rig.Rig) {
			r.Stop()
			r.Options.ConfigFile = filepath.Join(r.TempDir(), "config.yaml")
			r.Start()
			for _, step := range []struct {
				text, problem string
				sidecarTerm   time.Duration
			}{
				{cut + end, "", 0},
				{cut, "add a comment", 0},
				{cut, "seems to be cut off", 0},
				{cut + "# meant\n", "", 3 * s},
			} {
				r.Must(os.WriteFile(r.Options.ConfigFile, []byte(step.text), 0o600))
				r.Daemon().Reload()
				if problems := strings.Join(r.Daemon().Status(r.Context()).Problems, ""); !strings.Contains(problems, step.problem) || (problems == "") != (step.problem == "") {
					r.Errorf("after %q, the problems are %q", step.text, problems)
				}
				pod := r.Pod(meshed)
				go r.Kubelet.Kill(r.Context(), pod) //nolint:errcheck // the times tell
				<-r.Runtime.Exited(pod.IDs["istio-proxy"])
				if got := r.Now().Truncate(s); got != step.sidecarTerm {
					r.Errorf("after %q, the sidecar stopped at %v", step.text, got)
				}
				r.Until(10 * s)
			}
		})
	}
}
