package kernel

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// secret is in every verbose status of these tests, and may be in no error.
const secret = "hunter2"

func init() { runtime.LockOSThread() } // TestMain then runs on the main thread

// TestMain also plays the programs that a shell cannot.
func TestMain(m *testing.M) {
	role := os.Getenv("ROLE")
	if role == "" {
		os.Exit(m.Run())
	}
	if role == "inspector" {
		inspect(os.Args[1], os.Args[2])
		return
	}
	var noHandler [4]uint64
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTERM), uintptr(unsafe.Pointer(&noHandler)), 0, 8, 0, 0)
	term := &unix.Sigset_t{}
	term.Val[0] = 1 << (unix.SIGTERM - 1)
	block := func() { _ = unix.PthreadSigmask(unix.SIG_BLOCK, term, nil) }
	if role == "other-thread-blocks" {
		blocked := make(chan bool)
		go func() { runtime.LockOSThread(); block(); blocked <- true; select {} }()
		<-blocked
	} else {
		block()
	}
	fmt.Println("ready")
	for role == "busy" {
		_ = unix.Getpid()
	}
	for nap := unix.NsecToTimespec(map[bool]int64{true: 1e5, false: 1e11}[role == "restless-sigtimedwait"]); ; {
		if strings.HasSuffix(role, "sigtimedwait") {
			_, _, _ = unix.Syscall6(unix.SYS_RT_SIGTIMEDWAIT, uintptr(unsafe.Pointer(term)), 0, uintptr(unsafe.Pointer(&nap)), 8, 0, 0)
		} else {
			_ = unix.Nanosleep(&nap, nil)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func cannotRun(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(why)
	}
	t.Skip(why)
}

func eventually(t testing.TB, what string, check func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(30 * time.Second); !check(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatal("waited in vain for ", what)
		}
	}
}

// box is a container made by hand: a cgroup that has its ID, and processes in it.
type box struct {
	t      testing.TB
	id     string
	cgroup *os.File
	output string // the file that its processes print to
	pid    int    // of the first
	first  *exec.Cmd
}

func newBox(t testing.TB) *box {
	t.Helper()
	if os.Geteuid() != 0 {
		cannotRun(t, "making namespaces and cgroups needs root")
	}
	b := &box{t: t, id: "crishim-test-" + rand.Text(), output: filepath.Join(t.TempDir(), "output")}
	for _, top := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if _, err := os.Stat(top + "/cgroup.controllers"); err != nil {
			continue
		}
		dir := filepath.Join(top, b.id)
		must(t, os.Mkdir(dir, 0o700))
		b.cgroup, _ = os.Open(dir)
		t.Cleanup(func() {
			_ = b.cgroup.Close()
			must(t, os.WriteFile(dir+"/cgroup.kill", []byte("1"), 0o600))
			eventually(t, "the cgroup to empty", func() bool { return os.Remove(dir) == nil })
		})
		return b
	}
	cannotRun(t, "cgroup2 is not mounted")
	return nil
}

// prelude defines worker NAME [SIGNAL], which prints each signal that it gets and goes on.
const prelude = `worker() { sh -c 'trap "echo $0 got it" $1; echo ready; while :; do sleep 1000 & wait; done' "$1" "${2:-TERM}"; }
`

// start runs a script, in which $0 is this program, and waits until so many more lines say "ready".
func (b *box) start(namespaces uintptr, script string, ready int) *box {
	b.t.Helper()
	ready += b.printed("ready")
	output, err := os.OpenFile(b.output, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	must(b.t, err)
	defer output.Close()
	self, _ := os.Executable()
	command := exec.Command("sh", "-c", prelude+script, self)
	command.Stdout, command.Env = output, append(os.Environ(), "PRELUDE="+prelude)
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, UseCgroupFD: true, CgroupFD: int(b.cgroup.Fd())}
	must(b.t, command.Start())
	b.t.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })
	if b.first == nil {
		b.first, b.pid = command, command.Process.Pid
	}
	b.await("ready", ready)
	return b
}

func (b *box) printed(line string) int {
	output, _ := os.ReadFile(b.output)
	return strings.Count(string(output), line+"\n")
}

func (b *box) await(line string, times int) {
	b.t.Helper()
	eventually(b.t, strconv.Quote(line), func() bool { return b.printed(line) >= times })
}

// awaitProgram waits until one of the box's processes has that name.
func (b *box) awaitProgram(name string) {
	b.t.Helper()
	eventually(b.t, name, func() bool {
		pids, _ := os.ReadFile(b.cgroup.Name() + "/cgroup.procs")
		for pid := range strings.FieldsSeq(string(pids)) {
			if stat, _ := os.ReadFile("/proc/" + pid + "/stat"); strings.Contains(string(stat), "("+name+") S") {
				return true
			}
		}
		return false
	})
}

func encode(message proto.Message) []byte {
	encoded, _ := proto.Marshal(message)
	return encoded
}

// info is a runtime's details of a process, with further JSON fields.
func info(pid int, more string) map[string]string {
	return map[string]string{"info": fmt.Sprintf(`{"pid": %d, "runtimeType": "io.containerd.runc.v2",
  "config": {"image": {"image": "sha256:1"}, "envs": [{"key": "PASSWORD", "value": %q}]} %s}`, pid, secret, more)}
}

func containerStatus(pid int, signal cri.Signal, more string) []byte {
	return encode(&cri.ContainerStatusResponse{Status: &cri.ContainerStatus{StopSignal: signal}, Info: info(pid, more)})
}

func sandboxStatus(pid int, more string) []byte {
	return encode(&cri.PodSandboxStatusResponse{Info: info(pid, more)})
}

func (b *box) open() *Container { return b.openWith(cri.Signal_SIGNAL_SIGTERM) }

func (b *box) openWith(signal cri.Signal) *Container {
	b.t.Helper()
	c, err := OpenContainer(b.id, containerStatus(b.pid, signal, ""))
	must(b.t, err)
	b.t.Cleanup(c.Close)
	return c
}
