package story

import (
	"fmt"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

// Finding is one thing that went wrong, and what to change for it.
type Finding struct {
	// Kind is a word that programs may match on: a CauseCode, or one of those in docs/causes.md.
	Kind      string `json:"kind"`
	Container string `json:"container,omitempty"`
	// Count is how often it happened, and At when it last did. Text is of that time.
	Count  int       `json:"count"`
	At     time.Time `json:"at"`
	Text   string    `json:"text"`
	Advice string    `json:"advice,omitempty"`
	// Hint marks what is worth a look, though nothing is known to have gone wrong.
	Hint bool `json:"hint,omitempty"`
}

// Sentence is the text, and how often it was so.
func (f Finding) Sentence() string {
	if f.Count > 1 {
		return fmt.Sprintf("%s (%d times)", f.Text, f.Count)
	}
	return f.Text
}

// The kinds of finding that a Report counts.
const sidecarFirst = "sidecar-first"

func (s *telling) tellFindings() {
	e := &s.e
	for _, r := range s.runs {
		if inCast := slices.Contains(s.cast, r); (inCast && e.Ended) || !r.exited() { // the others are in the past
			for _, f := range r.deathFindings(false) {
				s.past.count(f)
			}
		}
	}
	e.Findings = append(append([]Finding{}, s.podFindings()...), s.past.findings...)
	for _, r := range s.cast {
		for _, f := range slices.Concat(s.hookFindings(r), s.exitFindings(r), s.orderFindings(r)) {
			f.Container, f.Count, f.At = r.Container, 1, e.End
			e.Findings = append(e.Findings, f)
		}
	}
	e.Problems = []string{}
	for i, f := range e.Findings {
		if f.Kind == string(Crashed) && slices.Contains(s.asks, "keep-logs") {
			e.Findings[i].Advice = "Read its last log, with crishim explain --logs on its node"
		}
		if !f.Hint {
			e.Problems = append(e.Problems, f.Sentence())
		}
	}
}

// podAdvice has the causes that are themselves something gone wrong.
var podAdvice = map[CauseCode]string{
	EvictedByNode:    "",
	EvictedByTaint:   "",
	NodeShutdown:     "",
	Rejected:         "",
	Preempted:        "Give it a higher PriorityClass, or the cluster more room",
	DeadlineExceeded: "Raise activeDeadlineSeconds, or find why it takes so long",
	SandboxLost:      "Look in the runtime's and the kernel's logs for what killed the sandbox's process",
}

func (s *telling) podFindings() (findings []Finding) {
	e := &s.e
	add := func(kind, text, advice string) *Finding {
		findings = append(findings, Finding{Kind: kind, Count: 1, At: e.End, Text: text, Advice: advice})
		return &findings[len(findings)-1]
	}
	if advice, wrong := podAdvice[e.Cause.Code]; wrong {
		add(string(e.Cause.Code), e.Cause.Text, advice+evictions[journal.Resource(e.Cause.Detail)].advice)
	}
	if e.Stuck != nil {
		add("stuck-on-"+string(e.Stuck.On), e.Stuck.Text, e.Stuck.Advice).Container = e.Stuck.Container
	} else if s.teardown.failures > 0 {
		add("teardown-failed", "The teardown of the sandbox failed "+count(s.teardown.failures, "time")+" before it succeeded", "")
	}
	if app, rest := s.outlivers(); app != nil && len(rest) > 0 && e.Stuck == nil && !s.byItself {
		const long = time.Minute
		switch {
		case e.Ended && allSidecars(rest) && e.Start.Sub(app.Exit) > kubeletLag:
			text := fmt.Sprintf("The sidecar %s kept the pod alive for %s after %s had exited", names(rest), display.Span(e.Start.Sub(app.Exit)), app.Container)
			add("stuck-on-"+string(OnSidecar), text, s.completionAdvice()).Container = rest[0].Container
		case !e.Ended && s.options.Now.Sub(app.Exit) > long:
			add("outlives-app", fmt.Sprintf("%s has exited for good, and the log has no exit of %s", app.Container, names(rest)),
				fmt.Sprintf(`If that is a sidecar, annotate the pod with crishim.io/stop-order: %q and crishim.io/stop-on-completion: "true"`, rest[0].Container)).Hint = true
		}
	}
	if e.LateRequests > 0 {
		advice := `Annotate the pod with crishim.io/drain: "true", which holds SIGTERM while requests still arrive`
		if slices.Contains(s.asks, machine.Drain) {
			advice = "The pod asks for drain: check that crishim enforces it, and that drain.max and the grace are long enough"
		}
		add("late-requests", count(e.LateRequests, "request")+" arrived after the app's SIGTERM", advice)
	}
	for _, warning := range s.warnings {
		add("warning", warning, "")
	}
	return findings
}

// deathAdvice has the causes of a container's death that are something gone wrong.
var deathAdvice = map[CauseCode]string{
	LivenessFailed:  "Fix what the probe checks, or if it is only slow raise the probe's timeoutSeconds or failureThreshold",
	StartupFailed:   "Fix its start, or if it is only slow raise the startup probe's failureThreshold",
	ProbeFailed:     "Fix what the probe checks",
	PostStartFailed: "Fix the hook: the kubelet stops a container whose postStart hook fails",
	OutOfMemory:     memoryAdvice,
	ChildOutOfMem:   memoryAdvice,
	Crashed:         `Read its last log. With crishim.io/keep-logs: "true", crishim explain --logs on its node has that after the pod is gone`,
	StartFailed:     "Check its command and its mounts",
	NodeRestarted:   "",
}

const memoryAdvice = "Raise its memory limit and request, or find what makes it grow"

// deathFindings are those that follow from a run's cause. restarted says that its pod ran on.
func (r *run) deathFindings(restarted bool) (findings []Finding) {
	add := func(cause Cause, advice string) {
		at := r.Exit
		if at.IsZero() {
			at = grace.Latest(r.firstSeen, r.childKilled)
		}
		findings = append(findings, Finding{Kind: string(cause.Code), Container: r.Container, Count: 1, At: at, Text: cause.Text, Advice: advice})
	}
	switch advice, wrong := deathAdvice[r.Cause.Code]; {
	case r.Role == journal.Ephemeral:
		return nil
	case wrong:
		add(r.Cause, advice)
	case r.Cause.Code == Finished && restarted:
		add(Cause{Code: Finished, Text: r.Container + " exited with code 0, though it is meant to run on"}, "Keep its main process in the foreground, or run it as a Job")
	case r.Cause.Code == Unknown && (restarted || !r.stopped()) && r.exited():
		add(r.Cause, "")
	}
	if r.ChildKills > 0 && r.Cause.Code != ChildOutOfMem {
		add(r.childCause(), memoryAdvice)
	}
	return findings
}

// hookFindings lay a hook that ran out of time at crishim's door, where crishim has owned up to it.
func (s *telling) hookFindings(r *run) []Finding {
	if !r.hookCut {
		return r.hookFindings(s.cutShort)
	}
	return []Finding{{
		Kind: string(journal.HookCutAfterHold), Advice: s.holdAdvice(r, r.Exit.Sub(r.HookBegan)),
		Text: fmt.Sprintf("%s's preStop hook was cut short after %s; crishim had held it for %s", r.Container, display.Span(r.Term.Sub(r.HookBegan)), display.Span(r.delay)),
	}}
}

// hookOverran reports whether SIGTERM came before the hook was over. One that died with its container was not.
func (r *run) hookOverran() bool {
	died := r.HookResult == journal.HookOutlived || (r.HookExitCode != nil && *r.HookExitCode == killedCode)
	return !r.Term.IsZero() && (r.HookEnded.IsZero() || r.HookEnded.After(r.Term.Add(blur)) || (died && r.HookEnded.After(r.Term)))
}

// hookFindings has no advice on time for a pod whose grace was cut short.
func (r *run) hookFindings(cutShort bool) []Finding {
	one := func(kind, text, advice string) []Finding {
		return []Finding{{Kind: kind, Text: r.Container + "'s preStop hook " + text, Advice: advice}}
	}
	const fix = "Fix the hook: the kubelet sends SIGTERM as soon as it fails"
	switch {
	case r.HookBegan.IsZero():
	case r.HookResult == journal.SleepHook && r.stoppedBy == machine.LateKubelet:
		// crishim had waited the sleep out. This is the late kubelet's own.
	case r.hookOverran() && r.HookBegan.After(r.Term):
		return one("hook-overran", "began only after its SIGTERM", "")
	case r.hookOverran():
		advice := "Give the hook a timeout of its own, well inside terminationGracePeriodSeconds"
		if cutShort {
			advice = ""
		}
		return one("hook-overran", "was still running after "+display.Span(r.Term.Sub(r.HookBegan))+", when SIGTERM could wait no longer", advice)
	case r.HookResult == journal.HookFailed && r.exited() && r.Term.IsZero() && r.HookExitCode != nil && *r.HookExitCode == killedCode:
		// It died with the container that it had told to exit.
	case r.HookResult == journal.HookFailed && r.HookExitCode != nil:
		return one("hook-failed", fmt.Sprintf("failed with %s after %s", exitWords(*r.HookExitCode), display.Span(r.HookEnded.Sub(r.HookBegan))), fix)
	case r.HookResult == journal.HookFailed && r.hookKind == "httpGet":
		return one("hook-failed", "got no answer", fix)
	case r.HookResult == journal.HookFailed:
		return one("hook-failed", "could not be run, as when its program does not exist, so what it should do never happened",
			"Check that the image has the hook's program. For a delay, the sleep action needs none")
	case r.HookResult == journal.HookCutOff:
		return one("hook-cut-off", "was cut off, because its caller or the runtime went away", "")
	}
	return nil
}

// exitFindings say how a container took its stop.
func (s *telling) exitFindings(r *run) (findings []Finding) {
	add := func(kind, text, advice string) {
		findings = append(findings, Finding{Kind: kind, Text: text, Advice: advice})
	}
	failed := r.ExitCode != nil && *r.ExitCode != 0 && !r.OOM
	switch {
	case r.Killed && r.Role == journal.Ephemeral:
		findings = append(findings, Finding{Kind: "debug-container", Hint: true, Text: "The debug container " + r.Container + " ran until it was killed"})
	case r.Role == journal.Ephemeral:
	case !r.stopped():
		if failed && r.Cause == s.e.Cause && s.deleted() {
			add("exit-code", fmt.Sprintf("%s exited with code %d", r.Container, *r.ExitCode), "")
		}
	case r.Killed:
		findings = append(findings, s.killFinding(r))
	case failed && r.stoppedBy == machine.StopOnCompletion:
		add("completion-failed", fmt.Sprintf("%s ended with %s when stop-on-completion stopped it, which fails the pod although its app had finished", r.Container, exitWords(*r.ExitCode)),
			"Make it exit with 0 on SIGTERM, or make it a native sidecar, whose exit code does not count")
		if r.restartPolicy == "OnFailure" {
			findings[0].Text = fmt.Sprintf("%s ended with %s when stop-on-completion stopped it, so the kubelet starts it again", r.Container, exitWords(*r.ExitCode))
		}
	case failed && (r.Term.IsZero() || !r.exitedWith(terminatedCode)):
		add("exit-code", fmt.Sprintf("%s exited with code %d", r.Container, *r.ExitCode), "")
	}
	if took, given := r.Exit.Sub(r.asked()), s.e.Grace(); r.app() && r.stopped() && !r.Killed && !s.cutShort && !s.e.TimesUnsure && given > 0 && took > given/5*4 {
		findings = append(findings, Finding{Kind: "near-deadline", Hint: true, Text: r.Container + " used over 80% of the grace", Advice: "Set " + s.moreGrace()})
	}
	if r.stopFailure != "" && !r.overdue {
		add("stop-failed", "A stop of "+r.Container+" ended with "+r.stopFailure, "")
	}
	if r.overdue && r.exited() {
		add("stop-overdue", fmt.Sprintf("%s stopped only %s after its deadline: the runtime was stuck, or a process could not be killed", r.Container, display.Span(r.Exit.Sub(r.Deadline))), "")
	}
	for _, warning := range r.warnings {
		add("warning", r.Container+": "+warning, "")
	}
	return findings
}

func (s *telling) moreGrace() string {
	const defaultGrace = 30
	return fmt.Sprintf("terminationGracePeriodSeconds: %d", max(defaultGrace, 2*s.e.GraceSeconds))
}

// killFinding says why a container was still there for its SIGKILL.
func (s *telling) killFinding(r *run) Finding {
	name, had, held := r.Container, r.Exit.Sub(r.Term), max(r.longestHold, r.delay)
	switch {
	case r.overdue: // so its own slowness is not known
		return Finding{Kind: "killed", Text: name + " was killed"}
	case r.Term.IsZero():
		return Finding{Kind: "killed-unwarned", Text: name + " was killed, and no SIGTERM is on record"}
	case r.killSent.IsZero() && r.Deadline.Sub(r.Exit) > time.Second: // as the kubelet does when a stop fails
		return Finding{Kind: "killed", Text: fmt.Sprintf("%s was killed with its sandbox %s after its SIGTERM, %s before its deadline", name, display.Span(had), display.Span(r.Deadline.Sub(r.Exit)))}
	case r.Unheard && !r.delivered:
		f := Finding{
			Kind: "unheard", Text: fmt.Sprintf("%s's PID 1, %s, could not hear its stop signal, and was killed after %s", name, r.Program, display.Span(had)),
			Advice: `Start the program with exec or under an init such as tini, or annotate the pod with crishim.io/deliver-sigterm: "true"`,
		}
		if slices.Contains(s.asks, machine.DeliverSigterm) {
			f.Advice = "Give PID 1 a handler for the signal, or start it under an init such as tini"
		}
		return f
	case held > time.Second && !s.e.TimesUnsure:
		f := Finding{Kind: "killed-after-hold", Text: fmt.Sprintf("%s was killed %s after its SIGTERM, which crishim had held for %s", name, display.Span(had), display.Span(held))}
		f.Advice = s.holdAdvice(r, had)
		return f
	}
	f := Finding{Kind: "killed", Text: fmt.Sprintf("%s had not exited %s after its SIGTERM, and was killed", name, display.Span(had))}
	switch waited := r.Term.Sub(s.e.Start); {
	case r.limitedBy == machine.ClampGrace:
		f.Text, f.Advice = f.Text+"; grace.max had cut its grace", "Make it exit sooner, or raise grace.max for this namespace"
	case s.cutShort:
		f.Text += "; its grace had been cut"
	case waited > had && (r.Role == journal.Native || r.hookKind != "" || !r.HookBegan.IsZero()):
		f.Text += fmt.Sprintf("; %s of the grace had gone before that SIGTERM", display.Span(waited))
		f.Advice = "Set " + s.moreGrace() + ": hooks, and the containers that stop before it, spend the same grace"
	default:
		f.Advice = "Make it exit on SIGTERM, or if it needs longer set " + s.moreGrace()
	}
	return f
}

// holdAdvice is for a container that a hold left with too little time.
func (s *telling) holdAdvice(r *run, had time.Duration) string {
	switch {
	case s.e.Cut != nil:
		return ""
	case r.heldBy == machine.Drain:
		return "Lower drain.max, or set " + s.moreGrace()
	case r.Role == journal.Native:
		return "Set " + s.moreGrace()
	case reserveFor(2*had) >= s.e.GraceSeconds:
		return fmt.Sprintf(`Set %s, or annotate the pod with %s: "%s=%ds", with which it is not held at all`, s.moreGrace(), reserveAnnotation, r.Container, reserveFor(2*had))
	}
	return fmt.Sprintf(`Annotate the pod with the time that it needs, such as %s: "%s=%ds", or set %s`, reserveAnnotation, r.Container, reserveFor(2*had), s.moreGrace())
}
