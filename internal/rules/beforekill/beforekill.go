// Package beforekill asks a container for a dump of its state, with the signal or the
// command that its pod names: before a probe's stop, and just before a kill at the deadline.
package beforekill

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/keptlogs"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/wire"
)

// Name is the rule's.
const Name = "before-kill"

const (
	// A signal may end the program, as SIGQUIT does one in Go. So it comes as late as leaves time to print.
	// A busy runtime begins to count the grace late, and so leaves more.
	signalLead = 250 * time.Millisecond
	// signalLimit is how long the log is read after a signal.
	signalLimit = 2 * time.Second
	// commandLimit is how long a command may run, and so also how long before a kill it begins.
	commandLimit = 5 * time.Second
	// replyMargin is for the runtime to end a command. It does not answer while a child keeps the output open.
	replyMargin = time.Second
)

// Needs is what the rule takes from the rest of crishim.
type Needs struct {
	Store keptlogs.Store
	// ProbeFailed waits to know whether the stop that has just come is certainly for a failed probe.
	// It says so once for each container.
	ProbeFailed func(ctx context.Context, container string) bool
	// Signal returns how many of a container's processes it sent a signal to.
	Signal func(ctx context.Context, pod pods.Pod, container, signal string) (int, error)
}

// Rule is before-kill. It must follow the witness.
func Rule(needs Needs) rules.Rule {
	return rules.Rule{Name: Name, New: func(env rules.Env) proxy.Methods {
		r := &rule{env, needs}
		env.Pods.OnKillDue(r.killDue)
		return proxy.Methods{cri.RuntimeService_StopContainer_FullMethodName: r.stop}
	}}
}

type rule struct {
	rules.Env
	Needs
}

// target is a container, and what its pod asks for.
type target struct {
	pods.Action
	pod       pods.Pod
	container pods.Container
}

func (r *rule) target(id string) (t target, asks bool) {
	t.pod, _ = r.Pods.PodOf(id)
	t.container, _ = t.pod.Container(id)
	t.Action, _ = t.pod.BeforeKill.Action(t.container.Name) // a bad value has its warning with those of other annotations
	return t, t.container.Running() && (t.Signal != "" || t.Command != nil)
}

// stop puts a probe's stop off until the dump is written. The stop then has its whole
// timeout. It follows the preStop hook, which a signal that ends the program would lose.
func (r *rule) stop(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, _ := wire.ID(request)
	t, asks := r.target(id)
	if !asks || wire.StopTimeout(request) <= 0 {
		return next(ctx, request)
	}
	dump := func(ctx context.Context) {
		if r.ProbeFailed(ctx, id) {
			r.dump(ctx, t, time.Time{})
		}
	}
	if !r.Enforces(Name, t.pod) {
		r.Go(dump) // which only writes its record
		return next(ctx, request)
	}
	// A delete's grace counts from the delete, so the wait would come out of it.
	waiting, cancel := context.WithCancel(ctx)
	r.Go(func(context.Context) {
		defer cancel()
		r.Pods.AwaitPod(waiting, t.pod.Sandbox, pods.Pod.Deleted)
	})
	dump(waiting)
	cancel()
	return next(ctx, request)
}

// killDue reads the annotation only as its time comes. A pod that hangs may be given a signal
// meanwhile, and one that an earlier process saved has no annotation until it is listed.
func (r *rule) killDue(id string) {
	pod, _ := r.Pods.PodOf(id)
	commandLead := min(commandLimit, time.Until(pod.Kills[id])/2) // the first half of a short grace is the program's alone
	r.Go(func(ctx context.Context) {
		for i, lead := range []time.Duration{commandLead, signalLead} {
			kill, due := r.Pods.AwaitKill(ctx, id, lead)
			if !due || time.Now().After(kill) {
				return
			}
			if t, asks := r.target(id); asks && (t.Command != nil) == (i == 0) {
				r.dump(ctx, t, kill)
				return
			}
		}
	})
}

// dump does what the pod asks, and keeps the output. kill is zero before a probe's stop.
func (r *rule) dump(ctx context.Context, t target, kill time.Time) {
	record := journal.Record{Event: journal.Originated, Rule: Name, ContainerID: t.container.ID, Deadline: kill}
	record.Method, record.Code, record.Reason = "ExecSync", journal.RanBeforeKillCommand, "the pod's before-kill command"
	run := r.runCommand
	if t.Signal != "" {
		record.Method, record.Code, record.Reason = "BeforeKillSignal", journal.SentBeforeKillSignal, t.Signal
		run = r.sendSignal
	}
	// Leave to annotate a running pod must not amount to leave to run commands in it.
	if first, _ := t.pod.FirstBeforeKill.Action(t.container.Name); t.Command != nil && !slices.Equal(first.Command, t.Command) {
		r.warn(t, "its before-kill command was not run, because the pod was not created with it")
		return
	}
	if !r.Act(t.pod, record) {
		return
	}
	entry := keptlogs.Entry{UID: t.pod.UID, Container: t.container.Name, ContainerID: t.container.ID, Exit: time.Now()}
	entry.Publish = t.pod.PublishesLogs() && r.Config().For(t.pod.Namespace).AllowPublishing
	output, err := run(ctx, t)
	entry.Dump = keptlogs.NewDump(t.Signal, !kill.IsZero(), output, err)
	r.Go(func(context.Context) {
		if err := r.Store.Put(entry); err != nil {
			r.warn(t, "the output of before-kill could not be kept: "+err.Error())
		}
	})
}

func (r *rule) warn(t target, reason string) {
	r.Record(t.pod.Stamp(journal.Record{Event: journal.Warning, Rule: Name, ContainerID: t.container.ID, Reason: reason}))
}

func (r *rule) sendSignal(ctx context.Context, t target) (output string, err error) {
	ctx, cancel := context.WithTimeout(ctx, signalLimit)
	defer cancel()
	path, err := r.logPath(ctx, t.container)
	if err != nil {
		return "", err
	}
	log, err := keptlogs.Open(path)
	if err != nil {
		return "", fmt.Errorf("the signal was not sent, because the log cannot be read: %w", err)
	}
	defer log.Close()
	return log.Capture(ctx, func() error {
		processes, err := r.Signal(ctx, t.pod, t.container.ID, t.Signal)
		if processes == 0 && err == nil {
			return errors.New("the signal was not sent, because no process had a handler for it")
		}
		return err
	})
}

func (r *rule) logPath(ctx context.Context, c pods.Container) (string, error) {
	reply := r.Runtime(ctx, cri.RuntimeService_ContainerStatus_FullMethodName, wire.Encode(&cri.ContainerStatusRequest{ContainerId: c.ID}))
	defer reply.Body.Free()
	container, _ := wire.Status(reply.Bytes())
	return container.LogPath, reply.Err
}

func (r *rule) runCommand(ctx context.Context, t target) (output string, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandLimit+replyMargin)
	defer cancel()
	request := &cri.ExecSyncRequest{ContainerId: t.container.ID, Cmd: t.Command, Timeout: int64(commandLimit.Seconds())}
	reply := r.Runtime(ctx, cri.RuntimeService_ExecSync_FullMethodName, wire.Encode(request))
	if reply.Err != nil {
		return "", errors.New(status.Convert(reply.Err).Message())
	}
	defer reply.Body.Free()
	stdout, stderr, exitCode := wire.ExecOutput(reply.Bytes())
	if exitCode != 0 {
		err = fmt.Errorf("the command exited with code %d", exitCode)
	}
	return string(stdout) + string(stderr), err
}
