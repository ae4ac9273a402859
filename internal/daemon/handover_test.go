package daemon

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/proxy"
	mem "github.com/crishim/crishim/test/memruntime"
)

// upgrade is a node whose socket is held open, as by systemd, for one process after another.
type upgrade struct {
	*testing.T
	options Options
	socket  *os.File
	runtime *mem.Runtime
	kubelet mem.Kubelet
	// sigterm is for the process that was started last.
	sigterm func()

	mu     sync.Mutex
	events []string
}

func newUpgrade(t *testing.T) *upgrade {
	u := &upgrade{T: t, options: testOptions(t), runtime: mem.New()}
	u.options.resign = func() error { return nil }
	u.runtime.Report = func(pod, container, event string) {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.events = append(u.events, pod+" "+container+" "+event)
	}
	stop, err := u.runtime.Serve(u.options.Runtime)
	must(t, err)
	listener, err := proxy.Listen(u.options.Listen)
	must(t, err)
	u.socket, err = listener.File()
	must(t, err)
	conn, err := mem.Dial(u.options.Listen)
	must(t, err)
	u.kubelet = mem.NewKubelet(conn)
	t.Cleanup(func() { conn.Close(); u.socket.Close(); listener.Close(); stop() })
	return u
}

// start runs a process, and returns the channel that gets its end.
func (u *upgrade) start(options Options) <-chan error {
	listener, err := net.FileListener(u.socket)
	must(u.T, err)
	options.socket = listener.(*net.UnixListener)
	ctx, cancel := context.WithCancel(context.Background())
	u.sigterm = cancel
	ended := make(chan error, 1)
	go func() {
		defer close(ended)
		defer listener.Close()
		ended <- runCounted(ctx, Launch{Options: options}, nil)
	}()
	u.Cleanup(func() { cancel(); <-ended })
	return ended
}

func (u *upgrade) await(what string, holds func() bool) {
	u.Helper()
	for until := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(until) {
			u.Fatal("waited in vain for ", what)
		}
	}
}

func (u *upgrade) place(event string) int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Index(u.events, event)
}

// beginEnding starts to stop a pod whose app drains until the returned function is called, which checks the order.
func (u *upgrade) beginEnding(name string) (finish func()) {
	pod, err := u.kubelet.Run(u.Context(), mem.Pod{Name: name, Grace: 600, Containers: []mem.Container{{Name: "app", Drain: mem.Ignores}, {Name: "fluent-bit"}}})
	must(u.T, err)
	killed := make(chan error)
	go func() { killed <- u.kubelet.Kill(u.Context(), pod) }()
	u.await("the sidecar's hold", func() bool {
		for _, ending := range awaitStatus(u.T, u.options.Listen).Ending {
			if ending.Pod == name && len(ending.Containers) == 2 {
				return true
			}
		}
		return false
	})
	return func() {
		u.runtime.Exit(pod.IDs["app"], 0)
		must(u.T, <-killed)
		if u.place(name+" fluent-bit term") < u.place(name+" app died") {
			u.Errorf("%s lost its order: %q", name, u.events)
		}
	}
}

func TestAnEndingPodStaysWithTheOldProcess(t *testing.T) {
	u := newUpgrade(t)
	oldEnded := u.start(u.options)
	finishEarlier := u.beginEnding("earlier")
	must(t, post(t.Context(), statusSocket(u.options.Listen), restartPath, ""))
	u.start(u.options)
	u.await("the new process", func() bool { return len(awaitStatus(t, u.options.Listen).Finishing) == 1 })
	finishLater := u.beginEnding("later")
	if s := awaitStatus(t, u.options.Listen); s.Finishing[0].Pods != 1 || len(s.Ending) != 2 || s.Pending != nil {
		t.Errorf("%+v", s)
	}
	finishEarlier()
	must(t, <-oldEnded)
	u.await("the old process to be forgotten", func() bool { return len(awaitStatus(t, u.options.Listen).Finishing) == 0 })
	finishLater()

	u.await("one record of each hold", func() bool {
		var held []string
		reader := journal.NewReader(u.options.StateDir)
		defer reader.Close()
		must(t, reader.Read(func(r journal.Record) error {
			if r.Event == journal.Held {
				held = append(held, r.Pod)
			}
			return nil
		}))
		return slices.Equal(held, []string{"earlier", "later"})
	})
}

func TestTheOldProcessGoesOnIfTheNewOneCannotServe(t *testing.T) {
	u := newUpgrade(t)
	u.start(u.options)
	finish := u.beginEnding("web")
	empty := filepath.Join(u.options.StateDir, "empty.yaml")
	must(t, os.WriteFile(empty, nil, 0o600))
	for cause, spoil := range map[string]func(*Options){
		"cannot use the state": func(o *Options) { o.StateDir = os.DevNull },
		"does not answer":      func(o *Options) { o.Runtime += ".typo" },
		"the file is empty":    func(o *Options) { o.ConfigFile = empty },
	} {
		must(t, post(t.Context(), statusSocket(u.options.Listen), restartPath, ""))
		options := u.options
		spoil(&options)
		err := <-u.start(options)
		if s := awaitStatus(t, u.options.Listen); err == nil || len(s.Problems) != 1 || !strings.Contains(s.Problems[0], cause) {
			t.Errorf("%s: %v, %q", cause, err, s.Problems)
		}
	}
	finish()
}
