package scale

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/test/memapi"
	mem "github.com/crishim/crishim/test/memruntime"
)

var (
	endings = flag.Int("endings", 10_000, "how many pods BenchmarkChurn ends after its warm-up")
	// The registry keeps a deleted pod for 5 minutes, and looks each minute.
	settle = flag.Duration("settle", 390*time.Second, "how long BenchmarkChurn lets crishim rest before it measures")
)

// BenchmarkChurn ends pods whose containers and sandboxes are real processes, under
// the program itself with its watch. It compares what that holds after a warm-up with
// what it holds after all the rest. It needs root, for cgroups and namespaces.
func BenchmarkChurn(b *testing.B) {
	if os.Geteuid() != 0 {
		b.Skip("making namespaces and cgroups needs root")
	}
	for b.Loop() {
		c := startChurn(b)
		idle := c.holdings()
		c.end(*endings / 5)
		before := c.holdings()
		c.end(*endings)
		after := c.holdings()
		b.Logf("idle %+v, after the warm-up %+v, at the end %+v", idle, before, after)
		b.ReportMetric(before.MiB-idle.MiB, "warm-up-MiB")
		b.ReportMetric(after.MiB-before.MiB, "growth-MiB")
		const tide = 2 // MiB, by which the collector's timing moves the figure
		if after.MiB > before.MiB+tide || after.Files > before.Files || after.Threads > before.Threads+4 {
			b.Error("crishim holds more at the end")
		}
		if pinned := c.runtime.asked.Load(); pinned < int64(*endings) {
			b.Errorf("crishim looked for only %d processes", pinned)
		}
	}
}

type churn struct {
	*testing.B
	kubelet mem.Kubelet
	runtime *processRuntime
	api     *memapi.API
	pid     int
	ended   atomic.Int64
}

func (c *churn) must(err error) {
	if err != nil {
		c.Helper()
		c.Fatal(err)
	}
}

func startChurn(b *testing.B) *churn {
	c, dir := &churn{B: b, api: memapi.New(), runtime: &processRuntime{Runtime: mem.New(), b: b, cgroups: "/sys/fs/cgroup"}}, b.TempDir()
	if _, err := os.Stat("/sys/fs/cgroup/unified"); err == nil {
		c.runtime.cgroups += "/unified"
	}
	listener, err := net.Listen("unix", dir+"/runtime")
	c.must(err)
	server, api := grpc.NewServer(), httptest.NewTLSServer(c.api)
	cri.RegisterRuntimeServiceServer(server, c.runtime)
	go server.Serve(listener) //nolint:errcheck // a caller sees any failure as Unavailable
	b.Cleanup(func() { server.Stop(); api.Close() })
	c.must(os.WriteFile(dir+"/kubeconfig", memapi.Kubeconfig(api.URL, ""), 0o600))
	c.must(exec.Command("go", "build", "-o", dir, "../../cmd/crishim").Run())

	crishim := exec.Command(dir+"/crishim", "serve", "--listen", dir+"/cri", "--runtime-endpoint", dir+"/runtime",
		"--state-dir", dir+"/state", "--kubeconfig", dir+"/kubeconfig", "--node-name", "node")
	c.must(crishim.Start())
	b.Cleanup(func() { _, _ = crishim.Process.Kill(), crishim.Wait() })
	for began := time.Now(); c.pid == 0; time.Sleep(50 * time.Millisecond) {
		if status, err := daemon.FetchStatus(b.Context(), dir+"/cri"); status.Watch == "up" {
			c.pid = status.PID
		} else if time.Since(began) > time.Minute {
			b.Fatal("crishim does not start: ", err, status.Problems)
		}
	}
	conn, err := mem.Dial(dir + "/cri")
	c.must(err)
	c.kubelet = mem.NewKubelet(conn)
	go func() {
		defer conn.Close()
		for b.Context().Err() == nil { // as a kubelet does
			_, _ = c.kubelet.ListPodSandbox(b.Context(), &cri.ListPodSandboxRequest{})
			time.Sleep(time.Second)
		}
	}()
	return c
}

func (c *churn) end(count int) {
	const atOnce = 10
	var workers sync.WaitGroup
	for range atOnce {
		workers.Go(func() {
			for i := 0; i < count/atOnce && !c.Failed(); i++ {
				if err := c.endOne(fmt.Sprint("pod-", c.ended.Add(1))); err != nil {
					c.Error(err)
				}
			}
		})
	}
	workers.Wait()
}

func (c *churn) endOne(name string) error {
	pod, err := c.kubelet.Run(c.Context(), mem.Pod{Name: name, Grace: 30, Containers: []mem.Container{{Name: "app", Drain: 50 * time.Millisecond}, {Name: "fluent-bit"}}})
	if err != nil {
		return err
	}
	object := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: types.UID(pod.UID)},
		Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "app"}, {Name: "fluent-bit"}}},
	}
	c.api.Send(watch.Added, object.DeepCopy())
	object.DeletionTimestamp, object.DeletionGracePeriodSeconds = new(metav1.Now()), &pod.Grace
	c.api.Send(watch.Modified, object.DeepCopy())
	err = c.kubelet.Kill(c.Context(), pod)
	c.kubelet.Clean(c.Context(), pod)
	object.DeletionGracePeriodSeconds = new(int64(0))
	c.api.Send(watch.Deleted, object)
	return err
}

type holdings struct {
	MiB            float64
	Files, Threads int
}

// holdings waits until crishim has forgotten what it keeps for a time, and has given that memory back.
func (c *churn) holdings() (h holdings) {
	if c.ended.Load() > 0 {
		time.Sleep(*settle)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.pid))
	c.must(err)
	for line := range strings.Lines(string(status)) {
		_, _ = fmt.Sscanf(line, "RssAnon: %f", &h.MiB)
		_, _ = fmt.Sscanf(line, "Threads: %d", &h.Threads)
	}
	files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", c.pid))
	c.must(err)
	h.MiB, h.Files = h.MiB/1024, len(files)
	return h
}

// processRuntime gives each container and sandbox of the in-memory runtime a process, in a cgroup that has its ID.
type processRuntime struct {
	*mem.Runtime
	b       *testing.B
	cgroups string

	processes sync.Map // of *exec.Cmd, by ID
	asked     atomic.Int64
}

func (r *processRuntime) start(id string, namespaces uintptr) error {
	dir := filepath.Join(r.cgroups, "crishim-test-"+id)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	cgroup, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer cgroup.Close()
	process := exec.Command("sleep", "600")
	process.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, UseCgroupFD: true, CgroupFD: int(cgroup.Fd())}
	r.processes.Store(id, process)
	return process.Start()
}

func (r *processRuntime) kill(id string) {
	if value, runs := r.processes.LoadAndDelete(id); runs {
		process := value.(*exec.Cmd)
		_, _ = process.Process.Kill(), process.Wait()
		if err := os.Remove(filepath.Join(r.cgroups, "crishim-test-"+id)); err != nil {
			r.b.Error(err)
		}
	}
}

func (r *processRuntime) info(id string, verbose bool) map[string]string {
	process, runs := r.processes.Load(id)
	if !runs || !verbose {
		return nil
	}
	r.asked.Add(1)
	return map[string]string{"info": fmt.Sprintf(`{"pid": %d, "runtimeType": "io.containerd.runc.v2"}`, process.(*exec.Cmd).Process.Pid)}
}

func (r *processRuntime) RunPodSandbox(ctx context.Context, request *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error) {
	reply, _ := r.Runtime.RunPodSandbox(ctx, request)
	return reply, r.start(reply.GetPodSandboxId(), syscall.CLONE_NEWNET)
}

func (r *processRuntime) StopPodSandbox(ctx context.Context, request *cri.StopPodSandboxRequest) (*cri.StopPodSandboxResponse, error) {
	r.kill(request.GetPodSandboxId())
	return r.Runtime.StopPodSandbox(ctx, request)
}

func (r *processRuntime) PodSandboxStatus(_ context.Context, request *cri.PodSandboxStatusRequest) (*cri.PodSandboxStatusResponse, error) {
	return &cri.PodSandboxStatusResponse{Info: r.info(request.GetPodSandboxId(), request.GetVerbose())}, nil
}

func (r *processRuntime) StartContainer(ctx context.Context, request *cri.StartContainerRequest) (*cri.StartContainerResponse, error) {
	if err := r.start(request.GetContainerId(), syscall.CLONE_NEWPID); err != nil {
		return nil, err
	}
	return r.Runtime.StartContainer(ctx, request)
}

func (r *processRuntime) StopContainer(ctx context.Context, request *cri.StopContainerRequest) (*cri.StopContainerResponse, error) {
	defer r.kill(request.GetContainerId())
	return r.Runtime.StopContainer(ctx, request)
}

func (r *processRuntime) ContainerStatus(ctx context.Context, request *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error) {
	reply, err := r.Runtime.ContainerStatus(ctx, request)
	if err == nil {
		reply.Status.StopSignal, reply.Info = cri.Signal_SIGNAL_SIGTERM, r.info(request.GetContainerId(), request.GetVerbose())
	}
	return reply, err
}
