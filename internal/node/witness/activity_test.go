package witness

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/kernel"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
	mem "github.com/crishim/crishim/test/memruntime"
)

type fakeProcesses struct {
	takes   time.Duration
	holders []api.Process
}

func (f *fakeProcesses) Activity(time.Duration) (kernel.Activity, error) {
	time.Sleep(f.takes)
	return kernel.Activity{Processes: []api.Process{{Name: "nc"}}, Count: 1}, nil
}

func (f *fakeProcesses) OutputHolders(_, _ time.Duration) ([]api.Process, error) {
	return f.holders, nil
}

func (*fakeProcesses) Refuses(int) (bool, error) { return false, nil }

func TestASlowLookDoesNotKeepAProbesStop(t *testing.T) {
	play(t, nil, func(s *scene) {
		s.processes.takes = time.Minute
		s.exec("live", 1, 1, 3)
		began := time.Now()
		s.Methods()[cri.RuntimeService_StopContainer_FullMethodName](s.Context(), wire.Encode(&cri.StopContainerRequest{ContainerId: s.app}),
			func(context.Context, []byte) proxy.Reply { return proxy.Reply{} })
		if waited := time.Since(began); waited != stopWaits {
			t.Errorf("the stop waited for %v", waited)
		}
		time.Sleep(time.Minute)
		s.expect(journal.Activity, "before-probe-stop 1")
	})
}

func TestTheLookBeforeAKillFollowsTheDeadline(t *testing.T) {
	for name, test := range map[string]struct{ moved, look time.Duration }{
		"it stays":   {30 * time.Second, 30*time.Second - deadlineLead},
		"later":      {45 * time.Second, 45*time.Second - deadlineLead},
		"earlier":    {8 * time.Second, 8*time.Second - deadlineLead},
		"to the now": {5 * time.Second, 5 * time.Second},
		"it is off":  {},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, nil, func(s *scene) {
				began := time.Now()
				s.env.Pods.SetKills(s.pod.Sandbox, map[string]time.Time{s.app: began.Add(30 * time.Second)})
				time.Sleep(5 * time.Second)
				if test.moved == 0 {
					s.env.Pods.SetKills(s.pod.Sandbox, nil)
					time.Sleep(time.Minute)
					s.expect(journal.Activity)
					return
				}
				s.env.Pods.SetKills(s.pod.Sandbox, map[string]time.Time{s.app: began.Add(test.moved)})
				time.Sleep(time.Minute)
				if s.expect(journal.Activity, "before-deadline 1"); s.records[0].Time.Sub(began) != test.look {
					t.Errorf("it looked after %v", s.records[0].Time.Sub(began))
				}
			})
		})
	}
}

func TestAProbeHangsOnlyIfSomethingHoldsItsOutput(t *testing.T) {
	for holds, want := range map[bool][]string{true: {"probe-hangs"}, false: nil} {
		play(t, nil, func(s *scene) {
			if holds {
				s.processes.holders = []api.Process{{Name: "sleep"}}
			}
			for range 2 {
				stop := s.watchForHang(s.app, []string{"live"}, time.Second)
				time.Sleep(2 * time.Minute)
				stop()
			}
			s.expect(journal.Activity, want...)
		})
	}
}

func TestOnlyAProbeThatIsSeenToFailCountsAsFailed(t *testing.T) {
	for name, test := range map[string]struct {
		watched  bool
		failures int
		deleted  bool
		want     bool
	}{
		"up to its threshold":               {true, 3, false, true},
		"once, so something else stops it":  {true, 1, false, false},
		"it may be a readiness probe":       {false, 3, false, false},
		"the delete shows after the stop's": {true, 3, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, nil, func(s *scene) {
				if test.watched {
					s.see(func(pod *corev1.Pod) { pod.Spec.Containers[0].LivenessProbe = execProbe("live") })
				}
				s.exec("live", 1, 1, test.failures)
				if s.stop(); test.deleted {
					s.env.Pods.SetSign(s.pod.Sandbox, "deleted")
				}
				if first, again := s.ProbeFailed(s.Context(), s.app), s.ProbeFailed(s.Context(), s.app); first != test.want || again {
					t.Errorf("it said %v, and then %v", first, again)
				}
			})
		})
	}
}

func TestARepeatedProbeFailsInTheKubeletsWords(t *testing.T) {
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/hangs":
			<-r.Context().Done()
		case r.URL.Path == "/sick", !strings.HasPrefix(r.UserAgent(), "kube-probe/"):
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer web.Close()
	listen := func() (net.Listener, int32) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		return listener, int32(listener.Addr().(*net.TCPAddr).Port)
	}
	rpcListener, rpcPort := listen()
	rpc, services := grpc.NewServer(), health.NewServer()
	services.SetServingStatus("sick", healthpb.HealthCheckResponse_NOT_SERVING)
	healthpb.RegisterHealthServer(rpc, services)
	go rpc.Serve(rpcListener) //nolint:errcheck // it ends with Stop
	defer rpc.Stop()
	closed, closedPort := listen()
	_ = closed.Close()

	pod := &corev1.Pod{Status: corev1.PodStatus{PodIP: "127.0.0.1"}}
	c := &corev1.Container{Ports: []corev1.ContainerPort{{Name: "web", ContainerPort: int32(web.Listener.Addr().(*net.TCPAddr).Port)}}}
	get := func(path string) corev1.ProbeHandler {
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString("web")}}
	}
	for _, test := range []struct {
		handler corev1.ProbeHandler
		want    string
	}{
		{get("/well"), ""},
		{get("/sick"), "HTTP probe failed with statuscode: 503"},
		{get("/hangs"), "context deadline exceeded"},
		{corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromString("web")}}, ""},
		{corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(closedPort)}}, "connection refused"},
		{corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: rpcPort}}, ""},
		{corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: rpcPort, Service: new("sick")}}, `responded with "NOT_SERVING"`},
	} {
		p := &corev1.Probe{ProbeHandler: test.handler, TimeoutSeconds: 3}
		if strings.Contains(test.want, "deadline") {
			p.TimeoutSeconds = 1
		}
		if err := newNetworkProbe(pod, c, p).repeat(t.Context()); (err == nil) != (test.want == "") || (err != nil && !strings.Contains(err.Error(), test.want)) {
			t.Errorf("%v: got %v, want %q", &test.handler, err, test.want)
		}
	}
}

func TestAResizeIsTheCauseOnlyOnceTheKubeletTakesItOn(t *testing.T) {
	resize := func(memory string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(memory)}
		}
	}
	pending := func(is corev1.ConditionStatus) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodResizePending, Status: is}}
		}
	}
	const probe = "liveness-failed tcpSocket inferred"
	for name, test := range map[string]struct {
		before, after []func(*corev1.Pod)
		want          []string
	}{
		"at once":                    {before: []func(*corev1.Pod){resize("2Gi")}, want: []string{"resized"}},
		"the watch is behind":        {after: []func(*corev1.Pod){resize("2Gi"), func(*corev1.Pod) {}}, want: []string{probe, "resized"}},
		"put off, and a probe fails": {before: []func(*corev1.Pod){resize("1Ti"), pending("True")}, want: []string{probe}},
		"put off, and then done":     {before: []func(*corev1.Pod){resize("1Ti"), pending("True")}, after: []func(*corev1.Pod){pending("False")}, want: []string{probe, "resized"}},
		"undone":                     {before: []func(*corev1.Pod){resize("1Ti"), resize("1Gi")}, want: []string{probe}},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, nil, func(s *scene) {
				app := &s.object.Spec.Containers[0]
				app.ResizePolicy = []corev1.ContainerResizePolicy{{ResourceName: corev1.ResourceMemory, RestartPolicy: corev1.RestartContainer}}
				app.LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{}}}
				s.see(resize("1Gi"))
				for _, edit := range test.before {
					s.see(edit)
				}
				s.stop()
				for _, edit := range test.after {
					s.see(edit)
				}
				s.expect(journal.Cause, test.want...)
			})
		})
	}
}

func TestRestartAllContainersIsWhyTheOthersAreStopped(t *testing.T) {
	for exitCode, want := range map[int32]string{88: "restart-all exit=88", 1: "liveness-failed tcpSocket inferred"} {
		play(t, nil, func(s *scene) {
			if err := s.kubelet.Start(s.Context(), s.pod, mem.Container{Name: "watcher"}); err != nil {
				t.Fatal(err)
			}
			s.see(func(pod *corev1.Pod) {
				pod.Spec.Containers[0].LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{}}}
				pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "watcher", RestartPolicyRules: []corev1.ContainerRestartRule{{
					Action:    corev1.ContainerRestartRuleActionRestartAllContainers,
					ExitCodes: &corev1.ContainerRestartRuleOnExitCodes{Operator: corev1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{88}},
				}}})
			})
			s.runtime.Exit(s.pod.IDs["watcher"], exitCode)
			_, _ = s.kubelet.ContainerStatus(s.Context(), &cri.ContainerStatusRequest{ContainerId: s.pod.IDs["watcher"]})
			s.stop()
			s.expect(journal.Cause, want)
		})
	}
}

func TestADevicesTaintIsACauseOfItsOwn(t *testing.T) {
	play(t, nil, func(s *scene) {
		s.see(func(pod *corev1.Pod) {
			pod.DeletionTimestamp = new(metav1.Now())
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "DeletionByDeviceTaintManager"}}
		})
		s.expect(journal.Cause, "device-taint 1")
	})
}
