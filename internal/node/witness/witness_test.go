package witness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/keptlogs"
	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/wire"
	mem "github.com/crishim/crishim/test/memruntime"
)

// secret is in all that pods and the runtime say, and must be in no record.
const secret = "hunter2"

// scene is a witness and a registry before the in-memory runtime, with one pod.
type scene struct {
	testing.TB
	*Witness
	runtime   *mem.Runtime
	kubelet   mem.Kubelet
	pod       *mem.Pod
	app       string
	object    *corev1.Pod
	host      fstest.MapFS
	processes fakeProcesses
	// replies stand in for the runtime's, by method.
	replies map[string]proxy.Reply

	recordsMu sync.Mutex
	records   []journal.Record
}

func newScene(t testing.TB, annotations map[string]string) *scene {
	s := &scene{TB: t, runtime: mem.New(), host: fstest.MapFS{}, replies: map[string]proxy.Reply{}}
	runtime := func(ctx context.Context, method string, request []byte) proxy.Reply {
		if reply, ok := s.replies[path.Base(method)]; ok {
			return reply
		}
		return s.runtime.Call(ctx, method, request)
	}
	breaker := proxy.NewBreaker("test", func(p proxy.Panic) { t.Errorf("%s\n%s", p.Cause, p.Stack) })
	registry, cfg := pods.NewRegistry(runtime, breaker, func(journal.Record) {}), config.Default()
	s.Witness = New(rules.Env{
		Pods: registry, Config: func() *config.Config { return cfg },
		Go: func(work func(context.Context)) { go work(context.Background()) },
		Record: func(r journal.Record) {
			if line, _ := json.Marshal(r); strings.Contains(string(line), secret) {
				t.Errorf("a secret is on record: %s", line)
			}
			s.recordsMu.Lock()
			defer s.recordsMu.Unlock()
			s.records = append(s.records, r)
		},
	}, t.TempDir(), func(context.Context, string, string) (Processes, error) { return &s.processes, nil })
	s.root = s.host
	layers := []proxy.Layer{{Breaker: breaker, Methods: calls.Methods(registry)}, {Breaker: breaker, Methods: s.Methods()}, registry.Layer()}
	s.kubelet = mem.NewKubelet(mem.Conn(func(ctx context.Context, method string, request []byte) proxy.Reply {
		return proxy.Chain(method, runtime, layers)(ctx, request)
	}))
	var err error
	if s.pod, err = s.kubelet.Run(t.Context(), mem.Pod{Name: "web", Annotations: annotations, Containers: []mem.Container{{Name: "app"}}}); err != nil {
		t.Fatal(err)
	}
	s.app = s.pod.IDs["app"]
	s.object = &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.pod.Namespace, Name: s.pod.Name, UID: types.UID(s.pod.UID)},
		Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "app", Image: secret}}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{{
			Name: "app", ContainerID: "containerd://" + s.app, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
		}}},
	}
	return s
}

func play(t *testing.T, annotations map[string]string, test func(*scene)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, annotations)
		synctest.Wait()
		test(s)
		synctest.Wait()
	})
}

func (s *scene) see(edit func(*corev1.Pod)) {
	edit(s.object)
	s.SawPod(s.object.DeepCopy(), false)
}

// exec runs a probe, or with a timeout of 0 a hook, times times.
func (s *scene) exec(command string, timeout int64, exitCode int32, times int) {
	s.replies["ExecSync"] = proxy.Answer(wire.Encode(&cri.ExecSyncResponse{Stderr: []byte(secret), ExitCode: exitCode}))
	for range times {
		_, _ = s.kubelet.ExecSync(s.Context(), &cri.ExecSyncRequest{ContainerId: s.app, Cmd: []string{command, secret}, Timeout: timeout})
	}
}

func (s *scene) stop() { s.stopWithin(30) }

func (s *scene) stopWithin(timeout int64) {
	_, _ = s.kubelet.StopContainer(s.Context(), &cri.StopContainerRequest{ContainerId: s.app, Timeout: timeout})
}

func (s *scene) poll() {
	time.Sleep(time.Second)
	_, _ = s.kubelet.ListPodSandbox(s.Context(), &cri.ListPodSandboxRequest{})
	_, _ = s.kubelet.PodSandboxStatus(s.Context(), &cri.PodSandboxStatusRequest{PodSandboxId: s.pod.Sandbox})
	_, _ = s.kubelet.ContainerStatus(s.Context(), &cri.ContainerStatusRequest{ContainerId: s.app})
	synctest.Wait()
}

// expect compares the records of one event, in brief.
func (s *scene) expect(event journal.Event, want ...string) {
	s.Helper()
	synctest.Wait()
	var got []string
	for _, r := range s.records {
		if r.Event != event {
			continue
		}
		words := slices.Concat([]string{string(r.Code), r.Handler, string(r.Resource)}, r.Finalizers)
		if r.ExitCode != nil {
			words = append(words, fmt.Sprint("exit=", *r.ExitCode))
		}
		if r.Count+r.LimitBytes > 0 {
			words = append(words, fmt.Sprint(r.Count+r.LimitBytes))
		}
		if r.Inferred {
			words = append(words, "inferred")
		}
		got = append(got, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
	}
	if !slices.Equal(got, want) {
		s.Errorf("%s: got %q, want %q", event, got, want)
	}
}

func execProbe(command string) *corev1.Probe {
	return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{command, secret}}}, FailureThreshold: 3}
}

func TestWhyAContainerIsStoppedAlone(t *testing.T) {
	tcp := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{}}}
	probes := func(s *scene, startup, liveness *corev1.Probe) {
		s.see(func(pod *corev1.Pod) {
			pod.Spec.Containers[0].StartupProbe, pod.Spec.Containers[0].LivenessProbe = startup, liveness
		})
	}
	for name, test := range map[string]struct {
		before func(*scene)
		want   []string
	}{
		"a liveness probe": {func(s *scene) { probes(s, nil, execProbe("live")); s.exec("live", 1, 2, 3) }, []string{"liveness-failed exec exit=2 3"}},
		"too few failures": {func(s *scene) { probes(s, nil, execProbe("live")); s.exec("live", 1, 2, 1) }, []string{"liveness-failed exec exit=2 1 inferred"}},
		"a probe that has recovered": {
			func(s *scene) { probes(s, nil, execProbe("live")); s.exec("live", 1, 2, 2); s.exec("live", 1, 0, 1) }, nil,
		},
		"only a readiness probe": {func(s *scene) { probes(s, nil, execProbe("live")); s.exec("ready", 1, 2, 5) }, nil},
		"a startup probe":        {func(s *scene) { probes(s, execProbe("up"), tcp); s.exec("up", 1, 1, 3) }, []string{"startup-failed exec exit=1 3"}},
		"a silent probe after the start": {
			func(s *scene) {
				s.object.Status.ContainerStatuses[0].Started = new(true)
				probes(s, execProbe("up"), tcp)
			},
			[]string{"liveness-failed tcpSocket inferred"},
		},
		"a probe, with no watch": {func(s *scene) { s.exec("any", 1, 1, 3) }, []string{"probe-failed exec exit=1 3 inferred"}},
		"a postStart hook":       {func(s *scene) { s.exec("hook", 0, 5, 1) }, []string{"post-start-failed exec exit=5"}},
		"a person's exec":        {func(s *scene) { time.Sleep(time.Minute); s.exec("ls", 0, 5, 1) }, nil},
		"a failed probe, after a resize that the kubelet put off": {
			func(s *scene) {
				app := &s.object.Spec.Containers[0]
				app.ResizePolicy = []corev1.ContainerResizePolicy{{ResourceName: corev1.ResourceMemory, RestartPolicy: corev1.RestartContainer}}
				probes(s, nil, execProbe("live"))
				s.see(func(*corev1.Pod) {
					app.Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Ti")}
				})
				s.exec("live", 1, 2, 3)
			}, []string{"liveness-failed exec exit=2 3"},
		},
		"one command for two probes, and a watch that is behind": {
			func(s *scene) {
				s.object.Status.ContainerStatuses[0].ContainerID = "containerd://earlier"
				probes(s, execProbe("ok"), execProbe("ok"))
				s.exec("ok", 1, 0, 1)
				s.exec("ok", 1, 2, 3)
			}, []string{"liveness-failed exec exit=2 3"},
		},
		"a new image": {
			func(s *scene) {
				probes(s, nil, tcp)
				s.see(func(pod *corev1.Pod) { pod.Spec.Containers[0].Image += ":2" })
			}, []string{"image-changed"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, nil, func(s *scene) {
				test.before(s)
				s.stop()
				s.stop()
				s.poll()
				s.expect(journal.Cause, test.want...)
				s.expect(journal.Profile, "")
			})
		})
	}
}

func TestWhyTheNodeFailsAPod(t *testing.T) {
	for want, says := range map[string][2]string{
		"node-eviction memory":                       {"Evicted", "The node was low on resource: memory. Container " + secret + " was using 1Gi"},
		"node-eviction empty-dir-limit 1048576":      {"Evicted", `Usage of EmptyDir volume "` + secret + `" exceeds the limit "1Mi". `},
		"node-eviction container-storage-limit 5000": {"Evicted", `Container app exceeded its local ephemeral storage limit "5k". `},
		"node-eviction pod-storage-limit 2048":       {"Evicted", "Pod ephemeral local storage usage exceeds the total limit of containers 2Ki. "},
		"node-eviction":                              {"Evicted", secret},
		"node-shutdown":                              {"Terminated"},
		"rejected":                                   {secret},
	} {
		play(t, nil, func(s *scene) {
			s.see(func(*corev1.Pod) {})
			for range 2 {
				s.see(func(pod *corev1.Pod) {
					pod.Status.Phase, pod.Status.Reason, pod.Status.Message = corev1.PodFailed, says[0], says[1]
				})
			}
			s.see(func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
			s.expect(journal.Cause, want)
		})
	}
}

func TestAPodThatEndsAsSucceededKeepsItsCauseInACondition(t *testing.T) {
	for want, message := range map[string]string{
		"kubelet-preempts":     "Pod was preempted by Kubelet to accommodate a critical pod.",
		"node-shutdown":        "Pod was terminated in response to imminent node shutdown.",
		"node-eviction memory": "The node was low on resource: memory. Container preempted was using 1Gi",
	} {
		play(t, nil, func(s *scene) {
			s.see(func(*corev1.Pod) {})
			s.see(func(pod *corev1.Pod) {
				pod.Status.Phase = corev1.PodSucceeded
				pod.Status.Conditions = []corev1.PodCondition{{
					Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: corev1.PodReasonTerminationByKubelet, Message: message,
				}}
			})
			s.expect(journal.Cause, want)
		})
	}
}

func TestAnEvictionForStorageIsInferredWhereTheKubeletDropsItsReason(t *testing.T) {
	size := resource.MustParse("1Mi")
	volume := func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: &size}}}}
	}
	for name, c := range map[string]struct {
		edit    func(*corev1.Pod)
		timeout int64
		evicted journal.Resource
	}{
		"a volume's limit": {volume, 2, journal.EmptyDirSize},
		"a container's limit": {func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceEphemeralStorage: size}
		}, 2, journal.AnyStorage},
		"no limit":                        {func(*corev1.Pod) {}, 2, ""},
		"its whole grace, as if rejected": {volume, 30, ""},
		"it finished by itself":           {volume, 0, ""},
		"a delete":                        {func(pod *corev1.Pod) { volume(pod); pod.DeletionTimestamp = new(metav1.Now()) }, 2, ""},
		"a probe with a short grace": {func(pod *corev1.Pod) {
			volume(pod)
			pod.Spec.RestartPolicy = corev1.RestartPolicyNever
			pod.Spec.Containers[0].LivenessProbe = &corev1.Probe{
				ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{}}, TerminationGracePeriodSeconds: new(int64(2)),
			}
		}, 2, ""},
	} {
		play(t, nil, func(s *scene) {
			if s.see(c.edit); c.timeout > 0 {
				s.stopWithin(c.timeout)
			}
			s.see(func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
			var evicted journal.Resource
			for _, r := range s.records {
				if r.Code == journal.CauseNodeEviction && r.Inferred {
					evicted += r.Resource
				}
			}
			if evicted != c.evicted {
				t.Errorf("%s: evicted for %q, want %q", name, evicted, c.evicted)
			}
		})
	}
}

func TestAnExitIsUnaskedOnlyIfAStopWouldHaveBeenSeen(t *testing.T) {
	for watched, want := range map[bool][]string{true: {"exited-unasked"}, false: nil} {
		play(t, nil, func(s *scene) {
			if s.runtime.Exit(s.app, 137); !watched {
				s.began = time.Now().Add(time.Millisecond)
			}
			s.poll()
			s.expect(journal.Profile, want...)
		})
	}
}

func TestAPodThatDrainsHasItsAppsReserveOnRecord(t *testing.T) {
	play(t, map[string]string{"crishim.io/drain": "true", pods.Reserve: "app=25s"}, func(s *scene) {
		if s.stop(); s.records[0].ReserveSeconds != 25 {
			t.Errorf("the profile is %+v", s.records[0])
		}
	})
}

func TestAnOldFailureIsNoNews(t *testing.T) {
	play(t, nil, func(s *scene) {
		s.see(func(pod *corev1.Pod) { pod.Status.Phase, pod.Status.Reason = corev1.PodFailed, "Evicted" })
		s.expect(journal.Cause)
	})
}

func TestDeletingAMirrorPodIsNoCause(t *testing.T) {
	play(t, nil, func(s *scene) {
		s.see(func(pod *corev1.Pod) {
			pod.UID, pod.Annotations, pod.DeletionTimestamp = "mirror", map[string]string{corev1.MirrorPodAnnotationKey: s.pod.UID}, new(metav1.Now())
		})
		s.stop()
		if s.expect(journal.Cause); !s.records[0].Static || s.records[0].Role != journal.Regular {
			t.Errorf("the profile is %+v", s.records[0])
		}
	})
}

func TestADeletionAndItsFinalizers(t *testing.T) {
	play(t, nil, func(s *scene) {
		for range 2 {
			s.see(func(pod *corev1.Pod) { pod.DeletionTimestamp, pod.Finalizers = new(metav1.Now()), []string{"a/b"} })
		}
		s.SawPod(s.object, true)
		s.expect(journal.Cause, "pod-delete 1")
		s.expect(journal.Finalizers, "a/b", "")
	})
}

func TestATeardownThatKeepsFailingWritesALineAMinute(t *testing.T) {
	play(t, nil, func(s *scene) {
		s.replies["StopPodSandbox"] = proxy.Reply{Err: status.Error(codes.Unknown, "failed to destroy network for sandbox: "+secret)}
		for i := range 100 {
			if time.Sleep(time.Second); i == 90 {
				clear(s.replies)
			}
			_, _ = s.kubelet.StopPodSandbox(s.Context(), &cri.StopPodSandboxRequest{PodSandboxId: s.pod.Sandbox})
		}
		s.poll()
		s.expect(journal.Teardown, "teardown-began", "network-teardown-failed 1", "network-teardown-failed 61", "teardown-done 90")
		s.expect(journal.Cause) // it is not lost
	})
}

func TestAProcessKilledForMemoryIsAChildOnlyIfItsContainerLivesOn(t *testing.T) {
	for livesOn, want := range map[bool][]string{true: {"1"}, false: nil} {
		play(t, nil, func(s *scene) {
			s.host["proc/vmstat"] = &fstest.MapFile{Data: []byte("oom_kill 1\n")}
			s.host["sys/fs/cgroup/memory/"+s.app+"/memory.oom_control"] = &fstest.MapFile{Data: []byte("oom_kill 1\n")}
			if s.poll(); !livesOn {
				s.runtime.Exit(s.app, 137)
				delete(s.host, "sys/fs/cgroup/memory/"+s.app+"/memory.oom_control")
			}
			for range 3 {
				s.poll()
			}
			s.expect(journal.ChildKilled, want...)
		})
	}
}

func TestLogsAreKeptOnlyIfAskedForAndOfABadEnd(t *testing.T) {
	asks := map[string]string{pods.KeepLogs: "true"}
	for name, test := range map[string]struct {
		annotations map[string]string
		exitCode    int32
		kept        bool
	}{
		"killed":     {asks, 137, true},
		"terminated": {asks, 143, false},
		"not asked":  {nil, 137, false},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, test.annotations, func(s *scene) {
				log := filepath.Join(s.TempDir(), "0.log")
				if err := os.WriteFile(log, []byte(secret+"\n"), 0o600); err != nil {
					t.Fatal(err)
				}
				s.runs[s.app].logPath = log
				s.stop()
				synctest.Wait()
				_ = os.Remove(log) // as a quick kubelet does
				entries := s.exitsWith(test.exitCode, log)
				if kept := slices.ContainsFunc(entries, func(e keptlogs.Entry) bool { return slices.Contains(e.Lines, secret) }); kept != test.kept || len(entries) > 0 != kept {
					t.Errorf("kept %+v", entries)
				}
			})
		})
	}
}

// exitsWith shows the app as exited, and returns what is then kept.
func (s *scene) exitsWith(exitCode int32, log string) []keptlogs.Entry {
	s.replies["ContainerStatus"] = proxy.Answer(wire.Encode(&cri.ContainerStatusResponse{Status: &cri.ContainerStatus{
		Id: s.app, State: cri.ContainerState_CONTAINER_EXITED, ExitCode: exitCode, LogPath: log,
	}}))
	s.poll()
	entries, _ := s.kept.Of(s.pod.UID)
	return entries
}

// A pod that mounts the node's logs can put a link in its own log's place.
func TestALinkInALogsPlaceIsNotFollowed(t *testing.T) {
	for link, target := range map[string]string{"pod/app/0.log": "0.log", "pod/app": "."} {
		play(t, map[string]string{pods.KeepLogs: "true"}, func(s *scene) {
			logs, elsewhere := s.TempDir(), s.TempDir()
			link := filepath.Join(logs, link)
			if err := errors.Join(
				os.WriteFile(filepath.Join(elsewhere, "0.log"), []byte(secret+"\n"), 0o600),
				os.MkdirAll(filepath.Dir(link), 0o700), os.Symlink(filepath.Join(elsewhere, target), link),
			); err != nil {
				t.Fatal(err)
			}
			log := filepath.Join(logs, "pod/app/0.log")
			s.runs[s.app].logPath = log
			s.stop()
			synctest.Wait()
			if entries := s.exitsWith(137, log); len(entries) != 1 || entries[0].Lines != nil || entries[0].LogError == "" {
				t.Errorf("kept %+v", entries)
			}
		})
	}
}

func TestCrishimsOwnStopKeepsLogsAsTheKubeletsDoes(t *testing.T) {
	for exitCode, want := range map[int32]int{137: 1, 143: 0} {
		play(t, map[string]string{pods.KeepLogs: "true"}, func(s *scene) {
			log := filepath.Join(s.TempDir(), "0.log")
			if err := os.WriteFile(log, []byte(secret+"\n"), 0o600); err != nil {
				t.Fatal(err)
			}
			s.runs[s.app].logPath = log
			s.see(func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
			s.OwnHooks(proxy.NewBreaker("test", nil), s.runtime.Call)(s.Context(), cri.RuntimeService_StopContainer_FullMethodName,
				wire.Encode(&cri.StopContainerRequest{ContainerId: s.app, Timeout: 30}))
			if entries := s.exitsWith(exitCode, log); len(entries) != want {
				t.Errorf("after exit code %d it kept %+v", exitCode, entries)
			}
		})
	}
}

func TestTheOutputOfAHookThatCrishimRanIsKept(t *testing.T) {
	play(t, map[string]string{pods.KeepLogs: "true"}, func(s *scene) {
		hook := mem.ExecHook(time.Second)
		if err := s.kubelet.Start(s.Context(), s.pod, mem.Container{Name: "hooked", PreStop: hook}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		s.app = s.pod.IDs["hooked"]
		runtime := s.OwnHooks(proxy.NewBreaker("test", nil), func(context.Context, string, []byte) proxy.Reply {
			return proxy.Answer(wire.Encode(&cri.ExecSyncResponse{Stdout: []byte(secret), ExitCode: 1}))
		})
		runtime(calls.With(s.Context(), calls.Exec{Kind: calls.PreStop}), cri.RuntimeService_ExecSync_FullMethodName, wire.Encode(&cri.ExecSyncRequest{ContainerId: s.app, Cmd: hook.Exec.Command}))
		s.stop()
		s.poll()
		if entries, _ := s.kept.Of(s.pod.UID); len(entries) != 1 || entries[0].Outputs["preStop hook"] != secret {
			t.Errorf("kept %+v", entries)
		}
	})
}

func TestAnIdlePodWritesNothingAndOneThatIsGoneIsForgotten(t *testing.T) {
	play(t, nil, func(s *scene) {
		for range 100 {
			s.see(func(*corev1.Pod) {})
			s.exec("ready", 1, 1, 1)
			s.poll()
		}
		if len(s.records) > 0 {
			t.Errorf("wrote %+v", s.records)
		}
		_ = s.kubelet.Kill(s.Context(), s.pod)
		s.kubelet.Clean(s.Context(), s.pod)
		time.Sleep(keepSpec) // the watch missed its end
		s.poll()
		if len(s.runs)+len(s.teardowns)+len(s.specs) > 0 {
			t.Errorf("remembers %v, %v and %v", s.runs, s.teardowns, s.specs)
		}
	})
}

// BenchmarkIdle is what the witness adds to each call of an idle kubelet, and to each second.
func BenchmarkIdle(b *testing.B) {
	s := newScene(b, nil)
	s.root = os.DirFS("/")
	for method, request := range map[string][]byte{
		cri.RuntimeService_ContainerStatus_FullMethodName: wire.Encode(&cri.ContainerStatusRequest{ContainerId: s.app}),
		cri.RuntimeService_ExecSync_FullMethodName:        wire.Encode(&cri.ExecSyncRequest{ContainerId: s.app, Cmd: []string{"true"}, Timeout: 1}),
	} {
		reply, intercept := s.runtime.Call(b.Context(), method, request).Detached(), s.Methods()[method]
		b.Run(path.Base(method), func(b *testing.B) {
			for b.ReportAllocs(); b.Loop(); {
				intercept(b.Context(), request, func(context.Context, []byte) proxy.Reply { return reply })
			}
		})
	}
	b.Run("second", func(b *testing.B) {
		for b.ReportAllocs(); b.Loop(); {
			s.checkMemory()
		}
	})
}
