// Package rig runs all of crishim but its sockets between a model kubelet and
// the in-memory runtime, on a fake clock. Times are exact, and a goroutine that
// is left behind fails the test.
package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/stop/runner"
	"github.com/crishim/crishim/test/memruntime"
)

// Never is the time of what did not happen.
const Never time.Duration = -1

// Rig is one test's node.
type Rig struct {
	*testing.T
	// Kubelet calls through crishim, and Direct past it.
	Kubelet, Direct memruntime.Kubelet
	Runtime         *memruntime.Runtime
	Options         daemon.Options
	Stderr, CallLog Buffer

	config *config.Config

	mu      sync.Mutex
	daemon  *daemon.Daemon
	alive   context.Context // as long as daemon is
	crash   context.CancelFunc
	zero    time.Time
	reports map[string][]time.Time
	calls   map[string]int
	tamper  map[string]proxy.Interceptor
}

// Run runs a test under a configuration file's text.
func Run(t *testing.T, configuration string, test func(*Rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &Rig{
			T: t, Runtime: memruntime.New(), zero: time.Now(),
			reports: map[string][]time.Time{}, calls: map[string]int{}, tamper: map[string]proxy.Interceptor{},
		}
		r.Runtime.Report = r.report
		r.Kubelet, r.Direct = memruntime.NewKubelet(memruntime.Conn(r.Call)), memruntime.NewKubelet(memruntime.Conn(r.Runtime.Call))
		r.Options = daemon.Options{
			StateDir: t.TempDir(), Log: &r.Stderr, CallLog: &r.CallLog, LogLevel: zap.DebugLevel,
			Boot: runner.Boot{ID: "boot", At: time.Now().Add(-time.Hour)},
		}
		r.Configure(configuration)
		r.Start()
		defer r.Stop()
		test(r)
	})
}

// Configure sets the configuration file's text for the next Start.
func (r *Rig) Configure(configuration string) {
	r.Helper()
	var err error
	r.config, err = config.Parse([]byte(configuration), daemon.RuleNames())
	r.Must(err)
}

// Start starts a crishim, as Run does.
func (r *Rig) Start() {
	d := daemon.New(r.Options, r.config, r.toRuntime)
	r.mu.Lock()
	r.daemon = d
	r.alive, r.crash = context.WithCancel(context.Background())
	r.mu.Unlock()
	synctest.Wait()
}

// Stop ends crishim. The calls in flight fail with Unavailable.
func (r *Rig) Stop() {
	if r.alive.Err() == nil {
		r.daemon.Close()
		r.crash()
		synctest.Wait()
	}
}

// Daemon returns the running crishim.
func (r *Rig) Daemon() *daemon.Daemon {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.daemon
}

// Call makes a raw call through crishim.
func (r *Rig) Call(ctx context.Context, method string, request []byte) proxy.Reply {
	r.mu.Lock()
	d, alive := r.daemon, r.alive
	r.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(alive, cancel)()
	if alive.Err() == nil {
		if reply := proxy.Chain(method, r.toRuntime, d.Layers())(ctx, request); alive.Err() == nil {
			return reply
		}
	}
	return Unavailable(ctx, request, nil)
}

// Unavailable is the interceptor of a runtime that is away.
func Unavailable(context.Context, []byte, proxy.Next) proxy.Reply {
	return proxy.Reply{Err: status.Error(codes.Unavailable, "connection refused")}
}

// Tamper puts an interceptor between crishim and one method of the runtime, or with nil removes it.
func (r *Rig) Tamper(method string, intercept proxy.Interceptor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tamper[method] = intercept
}

func (r *Rig) toRuntime(ctx context.Context, method string, request []byte) proxy.Reply {
	r.mu.Lock()
	r.calls[path.Base(method)]++
	intercept := r.tamper[path.Base(method)]
	r.mu.Unlock()
	next := proxy.Chain(method, r.Runtime.Call, nil)
	if intercept != nil {
		return intercept(ctx, request, next)
	}
	return next(ctx, request)
}

// Calls counts the calls of a method that have reached the runtime.
func (r *Rig) Calls(method string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.calls[method]
}

// Must fails the test on an error.
func (r *Rig) Must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// Pod starts a pod, lets it run a while, and makes now the zero of all times.
func (r *Rig) Pod(pod memruntime.Pod) *memruntime.Pod {
	r.Helper()
	running, err := r.Kubelet.Run(r.Context(), pod)
	r.Must(err)
	time.Sleep(5 * time.Second)
	r.Mark()
	return running
}

// Mark makes now the zero of all times.
func (r *Rig) Mark() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.zero = time.Now()
}

// Now returns the time since the zero.
func (r *Rig) Now() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.zero)
}

// Until sleeps up to a time since the zero, and lets everything settle.
func (r *Rig) Until(at time.Duration) {
	time.Sleep(at - r.Now())
	synctest.Wait()
}

// StopContainer makes one stop.
func (r *Rig) StopContainer(ctx context.Context, id string, timeout int64) error {
	_, err := r.Kubelet.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: id, Timeout: timeout})
	return err
}

// Sight tells crishim of a pod as the watch would, deleted if a grace is given.
func (r *Rig) Sight(pod *memruntime.Pod, object pods.Object, grace ...int64) {
	s := pods.Sighting{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Object: object}
	s.Annotations = pods.OwnAnnotations(func(key string) string { return pod.Annotations[key] })
	s.BeforeKill = pods.ReadBeforeKill(maps.Keys(pod.Annotations), func(key string) string { return pod.Annotations[key] })
	for _, c := range pod.Containers {
		if !slices.Contains(object.Native, c.Name) && object.Regular == nil {
			s.Regular = append(s.Regular, c.Name)
		}
	}
	if len(grace) > 0 {
		s.Grace = &grace[0]
	}
	r.Daemon().Pods().Sight(s)
}

func (r *Rig) report(_, container, event string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reports[container+" "+event] = append(r.reports[container+" "+event], time.Now())
}

// Times maps reports such as "app term" to their times since the zero.
type Times map[string]time.Duration

// Expect checks that each report came exactly once, and then. Saved deadlines
// round up and an exit takes a moment, so it allows 10 ms late.
func (r *Rig) Expect(want Times) {
	r.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	for report, at := range want {
		var got []time.Duration
		for _, t := range r.reports[report] {
			got = append(got, t.Sub(r.zero))
		}
		if once := len(got) == 1 && at <= got[0] && got[0] <= at+10*time.Millisecond; !once && (at != Never || got != nil) {
			r.Errorf("%s: at %v, want %v", report, got, at)
		}
	}
}

// Records returns the lines of the call log that have an event.
func (r *Rig) Records(event journal.Event) (records []journal.Record) {
	r.Helper()
	synctest.Wait()
	for line := range bytes.Lines([]byte(r.CallLog.String())) {
		var record journal.Record
		if r.Must(json.Unmarshal(line, &record)); record.Event == event {
			records = append(records, record)
		}
	}
	return records
}

// Buffer is a log that may be read while it is written.
type Buffer struct {
	mu   sync.Mutex
	data []byte
}

func (b *Buffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = append(b.data, data...)
	return len(data), nil
}

// Close does nothing.
func (*Buffer) Close() error { return nil }

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.data)
}
