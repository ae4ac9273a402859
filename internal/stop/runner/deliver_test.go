package runner_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/kernel"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/stop/runner"
	"github.com/crishim/crishim/test/rig"
)

// dieAfterNextSignal has the runtime send one more stop's signal, fail that stop, and answer later ones as told.
func dieAfterNextSignal(r *rig.Rig, later proxy.Interceptor) {
	r.Tamper("StopContainer", func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
		r.Tamper("StopContainer", later)
		ctx, cancel := context.WithTimeout(ctx, 280*ms)
		defer cancel()
		next(ctx, request)
		return rig.Unavailable(ctx, request, nil)
	})
}

func TestDeliverSigterm(t *testing.T) {
	for name, test := range map[string]struct {
		asks string
		// PID 1 has a handler from this time on, and with a negative one until its signal has come.
		handlesFrom time.Duration
		hasChild    bool
		dies        time.Duration
		unheard     int
		// cutOff has the runtime die just after it has sent the signal.
		cutOff bool
	}{
		"reaches the child":              {asks: "true", handlesFrom: time.Hour, hasChild: true, dies: 0, unheard: 1},
		"repeats it to a late handler":   {asks: "true", handlesFrom: 3 * s, dies: 3 * s, unheard: 1},
		"leaves alone one that heeds it": {asks: "true", hasChild: true, dies: 30 * s},
		"also if it then ignores more":   {asks: "true", handlesFrom: -1, hasChild: true, dies: 30 * s},
		"and the stop must be repeated":  {asks: "true", handlesFrom: -1, hasChild: true, cutOff: true, dies: 30 * s},
		"and unasked only records":       {handlesFrom: time.Hour, hasChild: true, dies: 30 * s, unheard: 1},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				var signals atomic.Int32
				exit := func(id string) { signals.Add(1); r.Runtime.Exit(id, 0) }
				kernel := &rig.Kernel{Repeated: exit, Hearing: func(string) kernel.Hearing {
					deaf := r.Now() < test.handlesFrom || (test.handlesFrom < 0 && r.Now() > 0)
					return kernel.Hearing{Deaf: deaf, Handles: !deaf, Program: "sh"}
				}}
				if test.hasChild {
					kernel.Delivered = exit
				}
				r.WithKernel(kernel)
				pod := r.Pod(annotated(stubborn(), "deliver-sigterm", test.asks))
				if test.cutOff {
					r.Sight(pod, pods.Object{}, 30)
					dieAfterNextSignal(r, nil)
				}
				if err := r.Kubelet.Kill(r.Context(), pod); !test.cutOff {
					r.Must(err)
				}
				r.Expect(times{"app died": test.dies})
				if unheard := r.Records(journal.Unheard); len(unheard) != test.unheard || (signals.Load() == 1) != (test.dies < 30*s) {
					r.Errorf("%d signals, and unheard: %+v", signals.Load(), unheard)
				}
			})
		})
	}
}

func TestHandlersAreNotReadAfterTheSignal(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		var lateLooks atomic.Int32
		r.WithKernel(&rig.Kernel{Hearing: func(string) kernel.Hearing {
			if r.Now() > 0 {
				lateLooks.Add(1)
			}
			return kernel.Hearing{Handles: true}
		}})
		r.Must(r.Kubelet.Kill(r.Context(), r.Pod(stubborn())))
		if r.Expect(times{"app died": 30 * s}); lateLooks.Load() > 0 {
			r.Errorf("PID 1 was read %d times after its signal, though nothing could come of it", lateLooks.Load())
		}
	})
}

// The runtime dies just after it has sent the signal, and the app ignores a second one.
func TestASignalThatWasHeardStaysSoAfterARestart(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{Hearing: func(string) kernel.Hearing { return kernel.Hearing{Deaf: r.Now() > 0, Handles: r.Now() <= 0} }})
		pod := r.Pod(annotated(stubborn(), "deliver-sigterm", "true"))
		r.Sight(pod, pods.Object{}, 30)
		dieAfterNextSignal(r, rig.Unavailable)
		stop(r.Context(), r, pod.IDs["app"], 30)
		r.Until(2 * s)
		r.Stop()
		r.Start()
		r.Until(3 * s)
		r.Tamper("StopContainer", nil)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		if unheard := r.Records(journal.Unheard); len(unheard) > 0 {
			r.Errorf("%+v", unheard)
		}
	})
}

// kernelBehindRuntime opens no process while the runtime is away, since that has the PIDs.
type kernelBehindRuntime struct {
	*rig.Kernel
	away func() bool
}

func (k kernelBehindRuntime) OpenProcess(ctx context.Context, runtime proxy.Caller, id string) (runner.Process, error) {
	if k.away() {
		return nil, rig.Unavailable(ctx, nil, nil).Err
	}
	return k.Kernel.OpenProcess(ctx, runtime, id)
}

func TestARefusedStopHidesNoDeafPID1(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		kernel := &rig.Kernel{Delivered: func(id string) { r.Runtime.Exit(id, 0) }, Hearing: func(string) kernel.Hearing { return kernel.Hearing{Deaf: true} }}
		r.WithKernel(kernel)
		pod := r.Pod(annotated(stubborn(), "deliver-sigterm", "true"))
		r.Stop()
		r.Options.Boot.Kernel = kernelBehindRuntime{kernel, func() bool { return r.Now() < 2600*ms }}
		r.Start()
		r.Tamper("StopContainer", rig.Unavailable)
		r.Sight(pod, pods.Object{}, 30)
		stop(r.Context(), r, pod.IDs["app"], 30)
		r.Until(2600 * ms)
		r.Tamper("StopContainer", nil)
		r.Until(3 * s)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Expect(times{"app died": 3 * s})
	})
}

// crowdedKernel has containers in which a search takes 0.1 s, and finds no worker.
type crowdedKernel struct {
	*rig.Kernel
	searches *atomic.Int32
}

type crowdedProcess struct {
	runner.Process
	searches *atomic.Int32
}

func (k crowdedKernel) OpenProcess(ctx context.Context, runtime proxy.Caller, id string) (runner.Process, error) {
	process, err := k.Kernel.OpenProcess(ctx, runtime, id)
	return crowdedProcess{process, k.searches}, err
}

func (p crowdedProcess) Deliver() (int, error) {
	p.searches.Add(1)
	time.Sleep(100 * ms)
	return 0, nil
}

func TestAVainSearchTakesATenthOfTheTimeAtMost(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		var searches atomic.Int32
		kernel := &rig.Kernel{Hearing: func(string) kernel.Hearing { return kernel.Hearing{Deaf: true} }}
		r.WithKernel(kernel)
		r.Stop()
		r.Options.Boot.Kernel = crowdedKernel{kernel, &searches}
		r.Start()
		r.Must(r.Kubelet.Kill(r.Context(), r.Pod(annotated(stubborn(), "deliver-sigterm", "true"))))
		if got := searches.Load(); got < 10 || got > 30 {
			r.Errorf("%d searches in a grace of 30 s", got)
		}
	})
}
