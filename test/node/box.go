//go:build linux

package node

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

//go:embed box.sh
var boxScript []byte

// box is the namespaces that keep a node from changing the machine.
type box struct {
	// Dir has the node's files and logs, at the same path inside and out.
	Dir string
	// Hostname is also the name of its Node, and IP is its address.
	Hostname, IP string

	path string // the PATH inside
	init int    // PID 1, as seen from outside
	run  *exec.Cmd
	life io.Closer
}

func (b *box) open(init string) error {
	if err := os.WriteFile(b.File("box.sh"), boxScript, 0o600); err != nil {
		return err
	}
	var complaints strings.Builder
	b.run = exec.Command("bash", b.File("box.sh"), "run", init, b.Hostname, b.IP)
	b.run.Env, b.run.Stderr = append(os.Environ(), "NODE="+b.Dir), &complaints
	b.run.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so that it outlives a Ctrl-C, to clean up
	b.life, _ = b.run.StdinPipe()
	out, _ := b.run.StdoutPipe()
	if err := b.run.Start(); err != nil {
		return err
	}
	giveUp := time.AfterFunc(10*time.Second, func() { _ = b.life.Close() })
	defer giveUp.Stop()
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "ready\n" {
		b.close()
		return fmt.Errorf("cannot make the node's namespaces: %s", &complaints)
	}
	b.init = firstChild(firstChild(b.run.Process.Pid))
	return nil
}

func (b *box) close() {
	_ = b.life.Close()
	_ = b.run.Wait()
}

func firstChild(pid int) int {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/children", pid, pid))
	first, _, _ := strings.Cut(string(children), " ")
	child, _ := strconv.Atoi(first)
	return child
}

// File returns the path of a file in Dir.
func (b *box) File(name string) string { return filepath.Join(b.Dir, name) }

// Inside returns a way from outside to a path inside the node.
func (b *box) Inside(path string) string { return fmt.Sprintf("/proc/%d/root%s", b.init, path) }

// Read returns a file in Dir, or "" if there is none.
func (b *box) Read(name string) string {
	data, _ := os.ReadFile(b.File(name))
	return string(data)
}

// write puts files into Dir, by their names.
func (b *box) write(files map[string]string) (err error) {
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(b.File(name), []byte(content), 0o600))
	}
	return err
}

// Command prepares a command that runs inside the node.
func (b *box) Command(args ...string) *exec.Cmd {
	command := exec.Command("bash", append([]string{b.File("box.sh"), "enter"}, args...)...)
	command.Env = []string{"NODE=" + b.Dir, "NODE_INIT=" + strconv.Itoa(b.init), "PATH=" + b.path, "HOME=/run"}
	return command
}

// Run runs a command inside the node, and returns all that it printed.
func (b *box) Run(args ...string) (string, error) {
	out, err := b.Command(args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(args, " "), err, out)
	}
	return string(out), err
}

// inNetwork makes a socket in the node's network namespace.
func inNetwork[T any](b *box, open func() (T, error)) (socket T, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // and never unlocked, so the thread ends here
		var namespace *os.File
		if namespace, err = os.Open(fmt.Sprintf("/proc/%d/ns/net", b.init)); err != nil {
			return
		}
		defer namespace.Close()
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			socket, err = open()
		}
	}()
	<-done
	return socket, err
}

func (b *box) service(name string, ready func() error, args ...string) *Service {
	return &Service{box: b, name: name, Args: args, ready: ready}
}

// Serve starts a further program inside, which logs to NAME.log.
func (b *box) Serve(name string, args ...string) (*Service, error) {
	service := b.service(name, nil, args...)
	return service, service.Start()
}

// Service is a long-running program of the node, which logs to NAME.log.
type Service struct {
	box   *box
	name  string
	Args  []string
	files []*os.File
	ready func() error

	pid    int
	exited chan struct{}
}

// Start starts the program, and waits until it is ready.
func (s *Service) Start() error {
	log, err := os.OpenFile(s.box.File(s.name+".log"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	command := s.box.Command(s.Args...)
	command.Stdout, command.Stderr, command.ExtraFiles = log, log, s.files
	if err := command.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.exited = exited
	go func() {
		defer close(exited)
		_ = command.Wait()
	}()
	return Await(90*time.Second, s.name+" (see "+log.Name()+")", func() error {
		// The shell has children of its own before it becomes nsenter, which forks the program.
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", command.Process.Pid))
		if s.pid = 0; string(name) == "nsenter\n" {
			s.pid = firstChild(command.Process.Pid)
		}
		if s.pid <= 0 {
			return errors.New("it is not running")
		}
		if s.ready != nil {
			return s.ready()
		}
		time.Sleep(100 * time.Millisecond)
		return nil
	})
}

// PID returns the program's ID outside the node.
func (s *Service) PID() int { return s.pid }

// Signal sends the program a signal.
func (s *Service) Signal(signal syscall.Signal) error {
	if s.pid <= 0 {
		return errors.New(s.name + " is not running")
	}
	if signal == syscall.SIGCONT { // nsenter stops when its child does
		defer syscall.Kill(parentOf(s.pid), signal) //nolint:errcheck // the child's error is the one that matters
	}
	return syscall.Kill(s.pid, signal)
}

func parentOf(pid int) int {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	parent := pid
	_, _ = fmt.Sscanf(string(stat[strings.LastIndexByte(string(stat), ')')+1:]), " %c %d", new(rune), &parent)
	return parent
}

// Stop sends a signal, and waits for the program to exit.
func (s *Service) Stop(signal syscall.Signal) error {
	if err := s.Signal(signal); err != nil {
		return err
	}
	select {
	case <-s.exited:
		s.pid = 0
		return nil
	case <-time.After(time.Minute):
		return fmt.Errorf("%s outlived %v by a minute", s.name, signal)
	}
}

// Restart is Stop, a pause and Start.
func (s *Service) Restart(signal syscall.Signal, pause time.Duration) error {
	if err := s.Stop(signal); err != nil {
		return err
	}
	time.Sleep(pause)
	return s.Start()
}

// Await tries check until it passes.
func Await(limit time.Duration, what string, check func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waited %v for %s: %w", limit, what, err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}
