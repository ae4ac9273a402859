package runner

import (
	"slices"
	"sync"
	"time"

	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/stop/machine"
)

const (
	// maxEarly is how many such execs are kept, and keepEarly how long after their end.
	maxEarly  = 1024
	keepEarly = time.Minute
)

// earlyExecs keeps the execs that came before the runtime had listed their
// container, so that a hook among them is not run again. It is safe for concurrent use.
type earlyExecs struct {
	t *Terminator

	mu    sync.Mutex
	execs []*earlyExec
}

type earlyExec struct {
	exec machine.Exec
	what calls.Exec
	// sandbox is set once the machine has been told of the exec.
	sandbox string
	endedAt time.Time
}

// begin notes an exec that is forwarded unseen, and returns what to call with its reply.
func (e *earlyExecs) begin(exec machine.Exec, what calls.Exec) (end func(*proxy.Reply)) {
	exec.Forwarded = true
	early := &earlyExec{exec: exec, what: what}
	e.mu.Lock()
	e.execs = slices.DeleteFunc(e.execs, (*earlyExec).expired)
	if len(e.execs) < maxEarly {
		e.execs = append(e.execs, early)
	}
	e.mu.Unlock()
	if pod, known := e.t.env.Pods.PodOf(exec.Container); known { // the listing may have just come
		e.tell(pod)
	}
	return func(reply *proxy.Reply) {
		returned := hookReturned(exec.Call, exec.Container, *reply)
		e.mu.Lock()
		defer e.mu.Unlock()
		if early.exec.Returned, early.endedAt = &returned, time.Now(); early.sandbox != "" {
			e.t.dispatch(early.sandbox, returned)
		}
	}
}

func (e *earlyExec) expired() bool {
	return e.exec.Returned != nil && time.Since(e.endedAt) > keepEarly
}

// tell gives a pod's machine the execs of those of its containers that are now listed.
func (e *earlyExecs) tell(pod pods.Pod) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.execs = slices.DeleteFunc(e.execs, func(early *earlyExec) bool {
		c, known := pod.Container(early.exec.Container)
		if !known || c.Seeded || early.expired() {
			return early.expired()
		}
		early.sandbox, early.exec.Kind = pod.Sandbox, early.what.In(c)
		e.t.dispatch(pod.Sandbox, early.exec)
		return true
	})
}
