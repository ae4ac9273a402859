//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
)

var draining = containers{{Name: "app", Drain: 9 * second}, {Name: "istio-proxy"}}

// midDrain deletes a pod whose app drains for 9 s, and makes trouble 2 s in.
func midDrain(t *testing.T, n *node.Node, stock bool, trouble func()) *run {
	r := started(t, n, node.PodSpec{Name: podName(t), Grace: 30, Containers: draining}, stock)
	must(t, r.pod.Delete())
	r.at("app", node.Term)
	time.Sleep(2 * second)
	trouble()
	return r
}

func podName(t *testing.T) string {
	return strings.ToLower(t.Name()[strings.LastIndexByte(t.Name(), '/')+1:])
}

// unharmed checks that the app had its 9 s, and that its sidecar followed it.
func (r *run) unharmed() {
	r.Helper()
	r.drains("app")
	r.about("the drain", r.at("app", node.Died)-r.at("app", node.Term), 9*second)
	r.follows("app", "istio-proxy")
}

// reconfigure takes "" for the defaults.
func reconfigure(t *testing.T, n *node.Node, config string) {
	reloadWith(t, n, node.WithMode(config))
}

func reloadWith(t *testing.T, n *node.Node, file string) {
	must(t, os.WriteFile(n.File("crishim.yaml"), []byte(file), 0o600))
	must(t, n.Proxy.Signal(syscall.SIGHUP))
	time.Sleep(300 * time.Millisecond)
}

func kubeletRestart(t *testing.T, n *node.Node) {
	r := started(t, n, node.PodSpec{Name: podName(t), Grace: 12, Containers: stubborn}, !n.Crishim)
	must(t, r.pod.Delete())
	r.at("app", node.Term)
	time.Sleep(4 * second)
	if n.Crishim { // so that the deadline must come from the disk
		must(t, n.Kubelet.Stop(syscall.SIGKILL))
		must(t, n.Proxy.Restart(syscall.SIGKILL, 0))
		must(t, n.Kubelet.Start())
		r.diesAtGrace("app", 12*second)
		return
	}
	must(t, n.Kubelet.Restart(syscall.SIGKILL, 0))
	r.between("the app's death", r.at("app", node.Died), 16*second, 40*second)
}

func runtimeRestart(t *testing.T, n *node.Node) {
	r := midDrain(t, n, !n.Crishim, func() { must(t, n.Runtime.Restart(syscall.SIGKILL, second)) })
	if r.stock {
		r.overtakes("istio-proxy", "app")
		return
	}
	r.unharmed()
}

// TestFaultsStock shows what restarts do to a node without crishim.
func TestFaultsStock(t *testing.T) {
	t.Parallel()
	n := startNode(t, node.Options{Name: "faults-stock", Versions: newest()})
	t.Run("RuntimeRestart", func(t *testing.T) { runtimeRestart(t, n) })
	t.Run("KubeletRestart", func(t *testing.T) { kubeletRestart(t, n) })
}

// TestFaults runs without the watch, so that saved deadlines are all there is.
func TestFaults(t *testing.T) {
	t.Parallel()
	n := startNode(t, node.Options{Name: "faults", Versions: newest(), Crishim: true})
	bystander := started(t, n, node.PodSpec{Name: "bystander", Grace: 30, Containers: meshed}, false)
	bystander.pod.Mark()
	restart := func(t *testing.T, signal syscall.Signal) func() {
		return func() { must(t, n.Proxy.Restart(signal, 0)) }
	}

	t.Run("CrashWithoutGuard", func(t *testing.T) {
		reconfigure(t, n, "rules: {sandbox-guard: off}")
		defer reconfigure(t, n, "")
		r := midDrain(t, n, true, restart(t, syscall.SIGKILL))
		r.between("the app's death", r.at("app", node.Died), 2*second, 8*second)
	})
	t.Run("Crash", func(t *testing.T) {
		r := midDrain(t, n, false, restart(t, syscall.SIGKILL))
		r.unharmed()
		r.logged("sandbox-guard")
		must(t, r.pod.AwaitGone(20*second))
	})
	t.Run("Upgrade", func(t *testing.T) {
		starting := create(t, n, node.PodSpec{Name: "starting", Grace: 1, Containers: containers{{Name: "app", PostStart: node.StartHook(5 * second)}}})
		_, err := starting.Await("app", node.PostStartHook, 30*second)
		must(t, err)
		r := midDrain(t, n, false, restart(t, syscall.SIGTERM))
		r.unharmed()
		r.expect(n.Ready() == nil && !strings.Contains(n.Read("kubelet.log"), "Node became not ready"), "the node stays Ready")
		r.expect(len(starting.Times("app", node.PostStartHook+"-end")) == 1 && len(starting.Times("app", node.Died)) == 0, "the postStart hook finishes")
	})
	t.Run("SigtermWithNativeSidecar", func(t *testing.T) {
		if !kubeletAtLeast(n, 29) {
			t.Skip("this kubelet has no native sidecars")
		}
		r := started(t, n, node.PodSpec{Name: podName(t), Grace: 40, Containers: withNativeSidecar(6 * second)}, false)
		must(t, r.pod.Delete())
		r.at("app", node.Term)
		time.Sleep(2 * second)
		failed := watchCalls(n)
		restart(t, syscall.SIGTERM)()
		must(t, r.pod.AwaitGone(time.Minute))
		gone := time.Since(r.pod.Zero())
		t.Log("the pod was gone after", gone)
		r.drains("app")
		r.follows("app", "logs")
		r.between("the pod's end", gone, 6*second, 9*second+2*late)
		r.expect(failed() == nil, "no call fails: %q", failed())
	})
	t.Run("CrashInHook", func(t *testing.T) {
		r := started(t, n, node.PodSpec{Name: podName(t), Grace: 30, Containers: containers{{Name: "app", Drain: second, PreStop: node.ExecHook(6 * second)}}}, false)
		must(t, r.pod.Delete())
		r.at("app", node.Hook)
		time.Sleep(2 * second)
		failed := watchCalls(n)
		restart(t, syscall.SIGKILL)()
		r.drains("app")
		r.expect(failed() != nil, "the kubelet's call fails")
		r.expect(r.count("app", node.Hook) == 2 && !hookCutShort(r.pod, "app"), "the hook runs again, to its end")
		r.between("from the hook's end to SIGTERM", r.at("app", node.Term)-r.at("app", node.HookEnd), 0, late)
	})
	t.Run("SecondOnOneStateFolder", func(t *testing.T) {
		out, err := n.Run("timeout", "10", "crishim", "serve", "--listen", "/run/second.sock", "--state-dir", n.File("state"))
		if err == nil || !strings.Contains(out, "another crishim is using") {
			t.Errorf("it was not refused: %s", out)
		}
	})
	t.Run("EmptyConfiguration", func(t *testing.T) {
		reconfigure(t, n, "mode: observe")
		defer reconfigure(t, n, "")
		reloadWith(t, n, "\n")
		if status, err := n.Status(); err != nil || status.Mode != "observe" || !strings.Contains(strings.Join(status.Problems, ""), "is empty") {
			t.Errorf("%+v, %v", status, err)
		}
	})
	t.Run("RuntimeRestart", func(t *testing.T) { runtimeRestart(t, n) })
	t.Run("RuntimeHangs", func(t *testing.T) {
		midDrain(t, n, false, func() { hang(t, n.Runtime, 4*second) }).unharmed()
	})
	t.Run("KubeletRestart", func(t *testing.T) { kubeletRestart(t, n) })
	t.Run("Overtime", func(t *testing.T) { overtimeThroughFaults(t, n) })
	t.Run("DamagedState", func(t *testing.T) {
		must(t, n.Proxy.Stop(syscall.SIGKILL))
		must(t, os.WriteFile(n.File("state/deadlines.json"), []byte(`{"version": 1, "pods": [{"san`), 0o600))
		must(t, n.Proxy.Start())
		inOrder("app", "istio-proxy")(started(t, n, node.PodSpec{Name: podName(t), Grace: 30, Containers: meshed}, false))
		if warnings := strings.Count(n.Read("crishim.log"), "the file is damaged"); warnings != 1 {
			t.Errorf("%d warnings, not 1", warnings)
		}
	})
	t.Run("FullDisk", func(t *testing.T) {
		_, err := n.Run("sh", "-c", `mount -t tmpfs -o size=4k full "$0" && head -c 4096 /dev/zero >"$0/filler"`, n.File("state"))
		must(t, err)
		inOrder("app", "istio-proxy")(started(t, n, node.PodSpec{Name: podName(t), Grace: 30, Containers: meshed}, false))
		if warnings := strings.Count(n.Read("crishim.log"), "will not survive a restart"); warnings != 1 {
			t.Errorf("%d warnings, not 1", warnings)
		}
	})

	bystander.expect(len(bystander.pod.Moments()) == 0, "nothing happens to another pod")
}

func hang(t *testing.T, service *node.Service, pause time.Duration) {
	must(t, service.Signal(syscall.SIGSTOP))
	time.Sleep(pause)
	must(t, service.Signal(syscall.SIGCONT))
}

// TestFaultsWithWatch has what needs the API server, or takes it away.
func TestFaultsWithWatch(t *testing.T) {
	t.Parallel()
	n := startNode(t, node.Options{Name: "faults-watch", Versions: newest(), Crishim: true, Watch: true})
	watchIs := func(t *testing.T, state string) {
		must(t, node.Await(30*second, "the watch to be "+state, func() error {
			if status, err := n.Status(); err != nil || status.Watch != state {
				return errors.Join(err, errors.New("it is "+status.Watch))
			}
			return nil
		}))
	}
	shortens := func(t *testing.T) {
		cutShort(node.Term, 6, sixSeconds)(started(t, n, node.PodSpec{Name: podName(t), Grace: 14, Containers: stubborn}, false))
	}

	t.Run("APIServerHangs", func(t *testing.T) {
		midDrain(t, n, false, func() { hang(t, n.APIServer, 9*second) }).unharmed()
	})
	t.Run("KubeletHangs", func(t *testing.T) {
		r := started(t, n, node.PodSpec{Name: podName(t), Grace: 30, Containers: containers{
			{Name: "app", Drain: 4 * second, PreStop: node.ExecHook(second)}, {Name: "istio-proxy"},
		}}, false)
		must(t, n.Kubelet.Signal(syscall.SIGSTOP))
		must(t, r.pod.Delete())
		r.at("app", node.Term)
		must(t, n.Kubelet.Signal(syscall.SIGCONT))
		r.drains("app")
		r.follows("app", "istio-proxy")
		r.expect(r.count("app", node.Hook) == 1, "the hook runs once")
	})
	t.Run("KubeletWakesAfterTheExit", func(t *testing.T) { wakesAfterTheExit(t, n) })
	t.Run("APIServerRestart", func(t *testing.T) {
		r := midDrain(t, n, false, func() { must(t, n.APIServer.Stop(syscall.SIGKILL)) })
		watchIs(t, "down")
		t.Run("BalancerCloses", func(t *testing.T) {
			balancer := n.Command("timeout", "7", "busybox", "nc", "-ll", "-p", "6443", "-e", "true")
			must(t, balancer.Start())
			defer balancer.Wait() //nolint:errcheck // it ends by its timeout
			must(t, node.Await(7*second, "the watch to meet the balancer", func() error {
				status, err := n.Status()
				if problems := strings.Join(status.Problems, ""); err == nil && !strings.Contains(problems, "ends before it says anything") {
					err = errors.New("it is " + status.Watch + ": " + problems)
				}
				return err
			}))
		})
		r.unharmed()

		// The watch comes back with a certificate that will soon expire.
		must(t, n.IssueCertificate("crishim.pem", 15*second))
		expiry := time.Now().Add(15 * second)
		must(t, n.APIServer.Start())
		watchIs(t, "up")
		must(t, n.IssueCertificate("crishim.pem", time.Hour))
		time.Sleep(time.Until(expiry))
		must(t, n.APIServer.Restart(syscall.SIGKILL, 0))
		watchIs(t, "up")
		must(t, n.Kubelet.Restart(syscall.SIGKILL, 0)) // its own watch backs off for long
	})
	t.Run("RotatedCertificate", shortens)
}

// wakesAfterTheExit has a kubelet ask for hooks that crishim has run, of containers that have exited since.
// It does so only where it hears of the delete before the exit, so there are several pods.
func wakesAfterTheExit(t *testing.T, n *node.Node) {
	var runs []*run
	for i := range 5 {
		spec := node.PodSpec{Name: fmt.Sprint("woken-", i), Grace: 30, Containers: containers{{Name: "app", PreStop: node.ExecHook(0)}}}
		runs = append(runs, newRun(t, n, create(t, n, spec), false))
	}
	for _, r := range runs {
		must(t, r.pod.AwaitStart())
		r.awaitStatus("the kubelet to know that it runs", func(s corev1.PodStatus) bool { return s.Phase == corev1.PodRunning })
	}
	must(t, n.Kubelet.Signal(syscall.SIGSTOP))
	for _, r := range runs {
		must(t, r.pod.Delete())
	}
	for _, r := range runs {
		r.drains("app")
	}
	must(t, n.Kubelet.Signal(syscall.SIGCONT))
	shared := 0
	for _, r := range runs {
		must(t, r.pod.AwaitGone(time.Minute))
		r.expect(r.count("app", node.Hook) == 1, "the hook runs once")
		shared += len(r.records(func(record journal.Record) bool { return record.Code == journal.SharedHook }))
	}
	t.Logf("the kubelet was given the result of %d hooks", shared)
	if failed := regexp.MustCompile(`"PreStop hook failed".*default/woken-.*`).FindAllString(n.Read("kubelet.log"), -1); failed != nil {
		t.Errorf("the kubelet blames hooks that succeeded:\n%s", strings.Join(failed, "\n"))
	}
}
