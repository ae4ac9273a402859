package witness

import (
	"context"
	"hash/fnv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/keptlogs"
	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
)

const (
	// maxStreaks is one for each of a container's probes, and one to spare.
	maxStreaks = 4
)

// commandHash stands for a command, which may hold secrets.
type commandHash uint64

func hashOf(command []string) commandHash {
	hash := fnv.New64a()
	for _, word := range command {
		_, _ = hash.Write(append([]byte(word), 0))
	}
	return commandHash(hash.Sum64())
}

// streak is the failures in a row of one probe's command.
type streak struct {
	failures int64
	last     execResult
}

type execResult struct {
	failed, timedOut bool
	// exitCode is nil if the program did not start, or timed out.
	exitCode *int32
	// output is set only if the pod's logs are to be kept.
	output string
}

// resultOf reads a reply, and says whether it tells anything of the program.
func (w *Witness) resultOf(s subject, reply proxy.Reply) (result execResult, tells bool) {
	var stdout, stderr []byte
	switch code := status.Code(reply.Err); code {
	case codes.Canceled, codes.Unavailable:
		return result, false
	case codes.OK:
		var exitCode int32
		if stdout, stderr, exitCode = wire.ExecOutput(reply.Bytes()); exitCode == 0 {
			return result, true
		}
		result.exitCode = &exitCode
	default:
		stderr, result.timedOut = []byte(status.Convert(reply.Err).Message()), code == codes.DeadlineExceeded
	}
	if result.failed = true; w.keepsLogs(s.pod) {
		result.output = keptlogs.Output(stdout, stderr)
	}
	return result, true
}

// exec notes how a probe or a hook ended.
func (w *Witness) exec(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, _ := wire.ID(request)
	see := w.probeEnded
	if exec := calls.ExecOf(ctx); exec.Kind != calls.Probe {
		see = func(subject, []byte, execResult) {}
		var first looks
		w.with(id, func(s subject) {
			switch exec.In(s.Container) {
			case calls.PostStart:
				s.inPostStart, see = true, w.postStartEnded
			case calls.PreStop:
				first = w.beginStop(s)
				see = func(s subject, _ []byte, result execResult) { s.noteHook("preStop hook", result) }
			}
		})
		defer w.with(id, func(s subject) { s.inPostStart = false })
		w.lookBefore(first)
	} else {
		defer w.watchForHang(id, wire.ExecCommand(request), grace.Duration(wire.ExecTimeout(request)))()
	}
	reply := next(ctx, request)
	w.with(id, func(s subject) {
		if result, tells := w.resultOf(s, reply); tells && !s.exited {
			see(s, request, result)
		}
	})
	return reply
}

func (s subject) noteHook(what string, result execResult) {
	if _, earlier := s.outputs[what]; result.failed && !earlier {
		if s.troubled = true; s.outputs == nil {
			s.outputs = map[string]string{}
		}
		s.outputs[what] = result.output
	}
}

func (w *Witness) postStartEnded(s subject, _ []byte, result execResult) {
	// A hook dies with its container, and that is not the hook's failure.
	const killed = 137
	if !result.failed || s.stopping || s.pod.Deleted() {
		return
	}
	s.noteHook("postStart hook", result)
	w.explain(s, journal.Record{
		Code: journal.CausePostStart, Handler: "exec", ExitCode: result.exitCode,
		Inferred: result.exitCode != nil && *result.exitCode == killed,
	})
}

func (w *Witness) probeEnded(s subject, request []byte, result execResult) {
	if !result.failed && !s.passedStartup && s.spec != nil && s.spec.startup.handler == "exec" {
		s.passedStartup = hashOf(wire.ExecCommand(request)) == s.spec.startup.command
	}
	if s.stopping || (!result.failed && len(s.streaks) == 0) {
		return
	}
	command := hashOf(wire.ExecCommand(request))
	if result.timedOut && w.keepsLogs(s.pod) {
		result.output = keptlogs.Output(nil, []byte(timedOutWords(wire.ExecCommand(request), grace.Duration(wire.ExecTimeout(request)))))
	}
	known, failing := s.streaks[command]
	switch {
	case !result.failed:
		delete(s.streaks, command)
	case s.streaks == nil:
		s.streaks = map[commandHash]streak{command: {1, result}}
	case failing || len(s.streaks) < maxStreaks:
		s.streaks[command] = streak{known.failures + 1, result}
	}
}

// failure returns the failure for which the kubelet would now stop a container, if there is one.
func (s subject) failure() (cause journal.Record, found bool) {
	var longest streak
	for _, streak := range s.streaks {
		if streak.failures > longest.failures {
			longest = streak
		}
	}
	ofExec := func(code journal.Code, failing streak, inferred bool) (journal.Record, bool) {
		if failing.failures == 0 {
			return journal.Record{}, false
		}
		last := failing.last
		last.output = probeWords(code, last.output)
		s.noteHook("probe", last)
		return journal.Record{Code: code, Handler: "exec", Count: failing.failures, ExitCode: failing.last.exitCode, Inferred: inferred}, true
	}
	if s.spec == nil { // it may be a readiness probe, which stops nothing
		return ofExec(journal.CauseProbe, longest, true)
	}

	// A probe or hook that is not an exec makes no call.
	shown := s.spec.shown
	if shown.id != s.ID {
		shown = shownRun{}
	}
	if s.spec.postStart == "httpGet" && !shown.running {
		return journal.Record{Code: journal.CausePostStart, Handler: s.spec.postStart, Inferred: true}, true
	}
	p, code := s.spec.liveness, journal.CauseLiveness
	if s.spec.startup.handler != "" && !shown.startedUp && !s.passedStartup { // the watch may be behind
		p, code = s.spec.startup, journal.CauseStartup
	}
	switch failing := s.streaks[p.command]; {
	case p.handler != "exec":
		return journal.Record{Code: code, Handler: p.handler, Inferred: true}, p.handler != ""
	case p.expands && failing.failures == 0: // a variable that the pod does not define stays as it is
		return ofExec(code, longest, true)
	default:
		return ofExec(code, failing, failing.failures < p.threshold)
	}
}
