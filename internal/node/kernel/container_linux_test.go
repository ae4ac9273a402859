package kernel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/pprof"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	ownPIDs  = unix.CLONE_NEWPID
	hostPIDs = 0
)

func TestOnlyTheContainersProcessIsOpened(t *testing.T) {
	b := newBox(t).start(ownPIDs, "exec sleep 1000", 0)
	gone := exec.Command("true")
	must(t, gone.Run())
	for name, c := range map[string]struct {
		status []byte
		reason string
	}{
		"reused PID":        {containerStatus(os.Getpid(), 0, ""), "not in the container's cgroup"},
		"exited":            {containerStatus(gone.Process.Pid, 0, ""), "has exited"},
		"no PID":            {containerStatus(0, 0, ""), "names no process"},
		"Kata":              {containerStatus(b.pid, 0, `, "runtimeType": "io.containerd.kata-qemu.v2"`), "Kata"},
		"gVisor":            {containerStatus(b.pid, 0, `, "runtimeType": "io.containerd.runsc.v1"`), "gVisor"},
		"gVisor, as runc":   {containerStatus(b.pid, 0, `, "runtimeOptions": {"binary_name": "/bin/runsc"}`), "gVisor"},
		"an unknown kind":   {containerStatus(b.pid, 0, `, "runtimeType": "`+secret+`"`), "not known"},
		"damaged JSON":      {containerStatus(b.pid, 0, `, "pid": "`+secret+`"`), "cannot be read"},
		"damaged protobuf":  {[]byte(secret), "cannot be read"},
		"not a verbose one": {nil, "cannot be read"},
	} {
		_, err := OpenContainer(b.id, c.status)
		if err == nil || !strings.Contains(err.Error(), c.reason) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v, want %q", name, err, c.reason)
		}
	}
}

func TestAwaitExit(t *testing.T) {
	b := newBox(t).start(ownPIDs, "exec sleep 1000", 0)
	threads := pprof.Lookup("threadcreate").Count()
	var waiters []*Container
	for range 200 {
		waiters = append(waiters, b.open())
	}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := waiters[0].AwaitExit(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("while it runs: %v", err)
	}
	if more := pprof.Lookup("threadcreate").Count() - threads; more > 50 {
		t.Errorf("200 waits took %d threads", more)
	}
	waiters[0].Close()
	if waiters[0].AwaitExit(t.Context()) == nil || waiters[0].Signal() == nil {
		t.Error("closing passes for an exit, or leaves the process within reach")
	}
	must(t, b.first.Process.Kill())
	for _, c := range waiters[1:] {
		must(t, c.AwaitExit(t.Context()))
	}
}

func TestHearing(t *testing.T) {
	deaf, handles, neither := Hearing{Deaf: true}, Hearing{Handles: true}, Hearing{}
	for name, c := range map[string]struct {
		pids   uintptr
		script string
		want   Hearing
	}{
		"a shell":                    {ownPIDs, "worker a; true", deaf},
		"a busy loop":                {ownPIDs, "echo ready; while :; do :; done", deaf},
		"a trap":                     {ownPIDs, "trap : TERM; worker a; true", handles},
		"a trap for another signal":  {ownPIDs, "trap : HUP; worker a; true", deaf},
		"ignored":                    {ownPIDs, "trap '' TERM; worker a; true", deaf},
		"ignored, and not PID 1":     {hostPIDs, "trap '' TERM; worker a; true", deaf},
		"not PID 1, so it dies":      {hostPIDs, "worker a; true", neither},
		"tini's sigtimedwait":        {ownPIDs, "ROLE=sigtimedwait exec $0", neither},
		"in and out of sigtimedwait": {ownPIDs, "ROLE=restless-sigtimedwait exec $0", neither},
		"blocked, for a signalfd":    {ownPIDs, "ROLE=blocks exec $0", neither},
		"blocked by another thread":  {ownPIDs, "ROLE=other-thread-blocks exec $0", deaf},
	} {
		t.Run(name, func(t *testing.T) {
			container := newBox(t).start(c.pids, c.script, 1).open()
			hears := func() bool {
				got := container.Hearing()
				got.Program, got.Obstacle, got.Worker, got.WorkerPID = "", "", "", 0
				return got == c.want
			}
			if c.want == deaf { // doubt is allowed for a time
				eventually(t, "it to be found deaf", hears)
				return
			}
			for range 50 {
				if !hears() {
					t.Fatalf("got %+v, want %+v", container.Hearing(), c.want)
				}
			}
		})
	}
}

func TestHearingIsOfTheContainersOwnSignal(t *testing.T) {
	b := newBox(t).start(ownPIDs, "trap : USR1; worker a; true", 1)
	if got := b.openWith(cri.Signal_SIGNAL_SIGUSR1).Hearing(); !got.Handles || got.Program != "sh" || got.Signal != "SIGUSR1" {
		t.Errorf("the pod's signal: %+v", got)
	}
	if b.openWith(cri.Signal_SIGNAL_SIGKILL).Hearing().Deaf {
		t.Error("it is deaf to SIGKILL")
	}
	c := b.openWith(0)
	if _, err := c.Deliver(); c.ImageToAsk() != "sha256:1" || c.Hearing().Unseen == "" || err == nil || c.Signal() == nil {
		t.Errorf("it guesses at the image's signal: %+v", c.Hearing())
	}
	image := func(json string) []byte {
		return encode(&cri.ImageStatusResponse{Info: map[string]string{"info": json}})
	}
	if c.UseImage(nil) == nil || c.UseImage(image("{}")) == nil {
		t.Error("a status with no image passes for one with no stop signal")
	}
	if must(t, c.UseImage(image(`{"imageSpec": {"config": {"StopSignal": "usr1"}}}`))); !c.Hearing().Handles {
		t.Errorf("the image's signal: %+v", c.Hearing())
	}
	must(t, c.UseImage(image(`{"imageSpec": {}}`)))
	eventually(t, "it to be deaf to SIGTERM", func() bool { return c.Hearing().Deaf })
}

func TestParseSignal(t *testing.T) {
	for text, want := range map[string]unix.Signal{
		"SIGQUIT": 3, "quit": 3, "3": 3, "SIGNAL_SIGINT": 2, "RTMIN": 34, "SIGRTMIN+3": 37, "SIGNAL_SIGRTMINPLUS3": 37, "SIGNAL_SIGRTMAXMINUS1": 63,
		"": 0, "0": 0, "-9": 0, "65": 0, "SIGNOPE": 0, "RTMAX+1": 0, "RTMINx": 0,
	} {
		if got, err := parseSignal(text); got != want || (err == nil) != (want != 0) {
			t.Errorf("%q: got %d, %v, want %d", text, got, err, want)
		}
	}
}

func deliver(t *testing.T, c *Container, want int) {
	t.Helper()
	if got, err := c.Deliver(); got != want || err != nil {
		t.Fatalf("it went to %d processes, with %v; want %d", got, err, want)
	}
}

// Each worker must get the signal once, and the count shows that nothing else got it.
func TestDeliverReachesTheWorkersAlone(t *testing.T) {
	for name, c := range map[string]struct {
		script  string
		ready   int
		workers []string
	}{
		"one worker":        {"worker a; true", 1, []string{"a"}},
		"nested shells":     {`sh -c "$PRELUDE (worker a; true); true"; true`, 1, []string{"a"}},
		"a pipeline":        {"worker a | cat; true", 1, []string{"a"}},
		"beside an idler":   {"worker a & sleep 1000; true", 1, []string{"a"}},
		"two workers":       {"worker a & worker b; true", 2, []string{"a", "b"}},
		"with its own pool": {`sh -c "$PRELUDE trap 'echo a got it' TERM; worker child & while :; do wait; done"; true`, 1, []string{"a"}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t).start(ownPIDs, c.script, c.ready)
			container := b.open()
			deliver(t, container, len(c.workers))
			deliver(t, container, 0)
			for _, worker := range c.workers {
				b.await(worker+" got it", 1)
			}
		})
	}
}

func TestDeliverLeavesAnInitItsChildren(t *testing.T) {
	b := newBox(t).start(ownPIDs, "(worker child & ROLE=sigtimedwait exec $0) & sleep 1000; true", 2)
	b.awaitProgram("kernel.test")
	deliver(t, b.open(), 1)
	if time.Sleep(100 * time.Millisecond); b.printed("child got it") > 0 {
		t.Error("it went past the init")
	}
}

func TestDeliverSendsTheContainersOwnSignal(t *testing.T) {
	b := newBox(t).start(ownPIDs, "worker a USR1; true", 1)
	deliver(t, b.openWith(cri.Signal_SIGNAL_SIGUSR1), 1)
	b.await("a got it", 1)
}

func TestDeliverEndsAProgramWithNoHandlerAndSparesWhatFollows(t *testing.T) {
	b := newBox(t).start(ownPIDs, "sleep 1000; worker cleanup; true", 0)
	b.awaitProgram("sleep")
	c := b.open()
	deliver(t, c, 1)
	b.await("ready", 1)
	deliver(t, c, 0)
}

func TestDeliverSparesThePipeOfAWorkerThatIgnoresIt(t *testing.T) {
	deliver(t, newBox(t).start(ownPIDs, "(trap '' TERM; echo ready; exec sleep 1000) | cat; true", 1).open(), 0)
}

func TestAStartUpScriptIsNotCutShort(t *testing.T) {
	for name, then := range map[string]string{
		"it sets a trap":     "trap 'echo a got it' TERM; echo ready; while :; do sleep 1000 & wait; done",
		"it starts a worker": "worker a; true",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBox(t).start(ownPIDs, "set -e; sleep 2; "+then, 0)
			b.awaitProgram("sleep")
			c := b.open()
			deliver(t, c, 0)
			if b.await("ready", 1); c.Hearing().Handles {
				must(t, c.Signal())
			} else {
				deliver(t, c, 1)
			}
			b.await("a got it", 1)
		})
	}
}

func TestDeliverStaysInsideTheContainer(t *testing.T) {
	b := newBox(t).start(ownPIDs, "worker a; true", 1)
	enter := fmt.Sprintf("nsenter -t %d -p sh -c", b.pid)
	b.start(hostPIDs, enter+` "$PRELUDE worker hook"`, 1)
	// A debugger shares the PID namespace, so its orphan becomes PID 1's child.
	debugger := newBox(t).start(hostPIDs, enter+` "$PRELUDE worker orphan &"; echo ready`, 2)
	deliver(t, b.open(), 1)
	if b.await("a got it", 1); b.printed("hook got it")+debugger.printed("orphan got it") > 0 {
		t.Error("another process got it")
	}
}

func TestAReusedPIDIsNotSignalled(t *testing.T) {
	b := newBox(t).start(ownPIDs, "worker a; true", 1)
	c := b.open()
	_, _ = b.first.Process.Kill(), b.first.Wait()
	// The kernel cannot be made to reuse a PID reliably, so it is changed under the Container.
	b.first = nil
	c.first.pid = b.start(ownPIDs, "worker successor; true", 1).pid
	if deliver(t, c, 0); c.Signal() == nil || c.Hearing() != (Hearing{}) {
		t.Error("the successor is taken for the container")
	}
}

// inspect prints what goes wrong when everything is tried on a container.
func inspect(id, pidText string) {
	pid, _ := strconv.Atoi(pidText)
	c, err := OpenContainer(id, containerStatus(pid, cri.Signal_SIGNAL_SIGTERM, ""))
	if err != nil {
		fmt.Println("it cannot even be opened:", err)
		return
	}
	hearing := c.Hearing()
	processes, deliverErr := c.Deliver()
	_, networkErr := OpenNetwork(id, sandboxStatus(pid, ""))
	fmt.Println(hearing.Deaf, processes, hearing.Unseen, deliverErr, networkErr)
}

func TestEachCapabilityIsNeededAndTheFourAreEnough(t *testing.T) {
	const all = "-all,+kill,+net_raw,+sys_admin,+sys_ptrace"
	for set, want := range map[string]string{
		all:                  "true 1  <nil> <nil>",
		all + ",-kill":       "CAP_KILL",
		all + ",-net_raw":    "CAP_NET_RAW",
		all + ",-sys_admin":  "CAP_SYS_ADMIN",
		all + ",-sys_ptrace": "false 1 crishim may not see what the container's process waits for, which takes CAP_SYS_PTRACE",
	} {
		b := newBox(t).start(ownPIDs|unix.CLONE_NEWNET, `exec setpriv --reuid 1000 sh -c "$PRELUDE worker a; true"`, 1)
		b.awaitProgram("sleep")
		self, _ := os.Executable()
		inspector := exec.Command("setpriv", "--bounding-set", set, "--inh-caps", "-all", self, b.id, strconv.Itoa(b.pid))
		inspector.Env = append(os.Environ(), "ROLE=inspector")
		if out, err := inspector.CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
			t.Errorf("with %s: got %q, %v; want %q", set, out, err, want)
		}
	}
}
