package runner_test

import (
	"bytes"
	"context"
	"math"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

func stubborn(hook ...time.Duration) mem.Pod {
	c := mem.Container{Name: "app", Drain: mem.Ignores}
	if len(hook) > 0 {
		c.PreStop = mem.ExecHook(hook[0])
	}
	return mem.Pod{Name: "web", Containers: containers{c}}
}

func TestTimeoutsAreClamped(t *testing.T) {
	for timeout, want := range map[int64]times{
		-5:            {"app term": 0, "app died": s},
		math.MinInt64: {"app term": 0, "app died": s},
		0:             {"app term": never, "app died": 0},
		math.MaxInt64: {"app term": 0, "app died": never},
		9223372037:    {"app term": 0, "app died": never},
	} {
		rig.Run(t, "", func(r *rig.Rig) {
			stop(r.Context(), r, r.Pod(stubborn()).IDs["app"], timeout)
			r.Until(time.Hour)
			r.Expect(want)
		})
	}
}

func TestARewrittenRequestKeepsItsUnknownFields(t *testing.T) {
	rig.Run(t, "grace: {max: 3s}", func(r *rig.Rig) {
		future := protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "from the future")
		r.Tamper("StopContainer", func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
			if !bytes.Contains(request, future) || wire.StopTimeout(request) != 3 {
				r.Errorf("the runtime got %q", request)
			}
			return next(ctx, request)
		})
		request := wire.Encode(&cri.StopContainerRequest{ContainerId: r.Pod(stubborn()).IDs["app"], Timeout: 30})
		r.Must(r.Call(r.Context(), cri.RuntimeService_StopContainer_FullMethodName, append(request, future...)).Err)
		r.Expect(times{"app died": 3 * s})
	})
}

func TestTheCeiling(t *testing.T) {
	const config = "grace: {max: 5s, namespaces: {db: none, ci: 1s}}"
	in := func(namespace string) mem.Pod { pod := stubborn(); pod.Namespace = namespace; return pod }
	for name, test := range map[string]struct {
		pod  mem.Pod
		want times
	}{
		"applies":                      {stubborn(), times{"app died": 5 * s}},
		"is lifted in one namespace":   {in("db"), times{"app died": 30 * s}},
		"is lowered in another":        {in("ci"), times{"app died": s}},
		"counts from the hook":         {stubborn(1500 * ms), times{"app term": 1500 * ms, "app died": 5 * s}},
		"leaves 2 s after a long hook": {stubborn(10 * s), times{"app term": 10 * s, "app died": 12 * s}},
		"cuts a hook short in a pod that is seen to end": {
			meshed(mem.Container{Drain: mem.Ignores, PreStop: mem.ExecHook(time.Hour)}), times{"app term": 3 * s, "istio-proxy term": 0, "app died": 5 * s},
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, config, func(r *rig.Rig) {
				r.Must(r.Kubelet.Kill(r.Context(), r.Pod(test.pod)))
				r.Expect(test.want)
			})
		})
	}
	t.Run("does not count from an earlier restart", func(t *testing.T) {
		rig.Run(t, config, func(r *rig.Rig) {
			pod := r.Pod(mem.Pod{Containers: containers{{Name: "sick", Drain: 4 * s}, {Name: "app", Drain: mem.Ignores}}})
			r.Must(r.StopContainer(r.Context(), pod.IDs["sick"], 30))
			r.Must(r.StopContainer(r.Context(), pod.IDs["app"], 30))
			r.Expect(times{"app died": 9 * s})
		})
	})
	t.Run("counts from the pod's start for a stop that the kubelet withheld", func(t *testing.T) {
		rig.Run(t, config, func(r *rig.Rig) {
			pod := r.Pod(mem.Pod{Containers: containers{{Name: "app", Drain: 2 * s}, {Name: "native", Drain: mem.Ignores}}})
			r.Must(r.StopContainer(r.Context(), pod.IDs["app"], 30))
			r.Must(r.StopContainer(r.Context(), pod.IDs["native"], 28))
			r.Expect(times{"native died": 5 * s})
		})
	})
}

func TestARepeatedStop(t *testing.T) {
	for name, test := range map[string]struct {
		cancelled bool
		at        time.Duration
		timeout   int64
		dies      time.Duration
	}{
		"shortens":                          {at: 2 * s, timeout: 3, dies: 5 * s},
		"never extends":                     {cancelled: true, at: 4500 * ms, timeout: 30, dies: 10 * s},
		"starts anew after the first's end": {cancelled: true, at: 11 * s, timeout: 30, dies: 41 * s},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				id := r.Pod(stubborn()).IDs["app"]
				// A person's shell must not keep the first deadline alive.
				background(func() error {
					_, err := r.Kubelet.ExecSync(r.Context(), &cri.ExecSyncRequest{ContainerId: id, Cmd: []string{"1h"}})
					return err
				})
				ctx, cancel := context.WithCancel(r.Context())
				defer cancel()
				stop(ctx, r, id, 10)
				if r.Until(s); test.cancelled {
					cancel()
				}
				r.Until(test.at)
				r.Must(r.StopContainer(r.Context(), id, test.timeout))
				r.Expect(times{"app term": 0, "app died": test.dies})
			})
		})
	}
}

func TestASecondDelete(t *testing.T) {
	for name, test := range map[string]struct {
		config string
		pod    mem.Pod
		at     time.Duration
		grace  int64
		want   times
	}{
		"counts from the first":          {pod: stubborn(), at: 3 * s, grace: 10, want: times{"app term": 0, "app died": 10 * s}},
		"may be overdue already":         {pod: stubborn(), at: 20 * s, grace: 5, want: times{"app died": 20 * s}},
		"leaves 2 s after SIGTERM":       {pod: stubborn(), at: 500 * ms, grace: 1, want: times{"app died": 2 * s}},
		"forced":                         {pod: stubborn(), at: 7 * s, want: times{"app died": 7 * s}},
		"cuts a hook short":              {pod: stubborn(time.Hour), at: 3 * s, grace: 10, want: times{"app hook": 0, "app term": 8 * s, "app died": 10 * s}},
		"forced, during a hook":          {pod: stubborn(time.Hour), at: 3 * s, want: times{"app term": 3 * s, "app died": 5 * s}},
		"with its rule off":              {config: "rules: {shortened-grace: off}", pod: stubborn(), at: 3 * s, grace: 10, want: times{"app died": 30 * s}},
		"forced, with its rule observed": {config: "rules: {force-delete: observe}", pod: stubborn(), at: 3 * s, want: times{"app died": 30 * s}},
		"in a hook, with that rule off":  {config: "rules: {hung-prestop: off}", pod: stubborn(20 * s), at: 3 * s, grace: 10, want: times{"app term": 20 * s, "app died": 22 * s}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, test.config, func(r *rig.Rig) {
				pod := r.Pod(test.pod)
				r.Sight(pod, pods.Object{}, 30)
				time.AfterFunc(test.at, func() { r.Sight(pod, pods.Object{}, test.grace) })
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				r.Expect(test.want)
				if warnings := r.Records(journal.Warning); warnings != nil {
					r.Errorf("warnings: %+v", warnings)
				}
			})
		})
	}
}

func TestAPodThatIsGoneFromTheAPIIsLeftAlone(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(stubborn())
		r.Sight(pod, pods.Object{})
		r.Daemon().Pods().Relisted(nil)
		r.Sight(&mem.Pod{Namespace: pod.Namespace, Name: pod.Name, UID: "its mirror pod"}, pods.Object{}, 0)
		r.Until(time.Hour)
		r.Expect(times{"app term": never, "app died": never})
	})
}

func TestAKubeletThatIsLateSharesTheHook(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(stubborn(5 * s))
		r.Sight(pod, pods.Object{}, 30)
		r.Until(4 * s)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Expect(times{"app hook": 3 * s, "app term": 8 * s, "app died": 33 * s})
	})
}

// A kubelet that wakes up acts on the status that it last read.
func TestAKubeletThatComesAfterTheExitSharesTheHook(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		hook := mem.ExecHook(s)
		pod := r.Pod(mem.Pod{Containers: containers{{Name: "app", PreStop: hook}}})
		r.Sight(pod, pods.Object{}, 30)
		r.Until(time.Minute)
		r.Expect(times{"app hook": 3 * s, "app died": 4 * s})
		_, err := r.Kubelet.ExecSync(r.Context(), &cri.ExecSyncRequest{ContainerId: pod.IDs["app"], Cmd: hook.Exec.Command})
		r.Must(err)
	})
}

func TestAHungPostStartHook(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod, err := r.Kubelet.Run(r.Context(), mem.Pod{Containers: containers{{Name: "app", Drain: mem.Ignores, PreStop: sleepHook(3)}}})
		r.Must(err)
		time.AfterFunc(time.Minute, func() { r.Mark(); r.Sight(pod, pods.Object{}, 30) })
		_, err = r.Kubelet.ExecSync(r.Context(), &cri.ExecSyncRequest{ContainerId: pod.IDs["app"], Cmd: []string{"1h"}})
		r.Must(err)
		r.Expect(times{"app term": 3300 * ms, "app died": 30 * s})
	})
}

func TestAGraceThatOverflowsInTheKubelet(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := meshed(mem.Container{Drain: 20 * s})
		pod.Grace = 9999999999
		if r.Kubelet.Kill(r.Context(), r.Pod(pod)) == nil {
			r.Error("the kubelet's stops did not expire")
		}
		r.Expect(times{"app term": 0, "app drained": 20 * s, "istio-proxy term": 20 * s})
	})
}

func TestAStopThatNeverReturnsIsReportedOnce(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Tamper("StopContainer", func(ctx context.Context, _ []byte, _ proxy.Next) proxy.Reply {
			<-ctx.Done()
			return proxy.Abandoned(ctx)
		})
		stop(r.Context(), r, r.Pod(stubborn()).IDs["app"], 5)
		r.Until(time.Hour)
		if warnings := r.Records(journal.Warning); len(warnings) != 1 || warnings[0].Pod != "web" {
			r.Errorf("warnings: %+v, want one about web", warnings)
		}
	})
}

func TestAShorterStopThatIsCancelledLeavesTheLongerOne(t *testing.T) {
	for _, config := range []string{"", "mode: observe", "rules: {earliest-deadline: off}"} {
		for repeated, dies := range map[bool]time.Duration{false: 30 * s, true: 6 * s} {
			rig.Run(t, config, func(r *rig.Rig) {
				id := r.Pod(stubborn()).IDs["app"]
				stop(r.Context(), r, id, 30)
				r.Until(s)
				ctx, cancel := context.WithTimeout(r.Context(), s)
				defer cancel()
				stop(ctx, r, id, 5)
				if r.Until(3 * s); repeated {
					stop(r.Context(), r, id, 30)
				}
				if r.Until(time.Minute); config != "" {
					dies = 30 * s
				}
				r.Expect(times{"app died": dies})
			})
		}
	}
}

func TestAGraceShortenedDuringASleepHookEndsOnTime(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: mem.Ignores, PreStop: sleepHook(25)}}})
		r.Sight(pod, pods.Object{}, 30)
		time.AfterFunc(3*s, func() { r.Sight(pod, pods.Object{}, 10) })
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Expect(times{"app term": 8 * s, "app died": 10 * s})
	})
}
