package diagnose_test

import (
	"slices"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/diagnose"
)

func TestWhatBecameOfTheStopSignal(t *testing.T) {
	const (
		diesAtOnce = "\n0.4 exited app exitCode: 143"
		killed     = "\n30.3 exited app exitCode: 137"
		deaf       = "\n0 unheard app program: sh"
		underTini  = "\n0 unreached app program: tini, worker: celery, code: "
		quits      = "\n0.3 forwarded app sent: 30, deadline: 30.3, signal: SIGQUIT"
	)
	for name, c := range map[string]struct {
		records      string
		advice       string
		says, spares words
	}{
		"a script under tini":              {underTini + "behind-launcher" + diesAtOnce, "deliver-sigterm", words{"celery died with PID 1, tini, and never had SIGTERM"}, words{"such as tini"}},
		"a script under dumb-init":         {underTini + "not-awaited" + diesAtOnce, "deliver-sigterm", words{"did not wait for it"}, words{"never had"}},
		"a script under a supervisor":      {underTini + "behind-supervisor\n3 exited app exitCode: 0", "exec-worker", words{"probably never had"}, words{"deliver-sigterm"}},
		"a hook that may have signalled":   {underTini + "behind-launcher, hookMaySignal: true" + diesAtOnce, "wait-in-hook", nil, words{"never had", "deliver-sigterm"}},
		"a worker that finished by itself": {underTini + "behind-launcher\n9 exited app exitCode: 0", "", nil, nil},
		"a worker that crishim reached": {underTini + `behind-launcher
			0 originated app method: Signal, rule: deliver-sigterm, code: delivered-signal, count: 1
			2 held app rule: deliver-sigterm, code: awaited-workers, heldSeconds: 2
			2.1 exited app exitCode: 143`, "", words{"while its workers stopped"}, nil},
		"a trap that waited":            {underTini + "behind-trap\n9 exited app exitCode: 0", "wait-in-background", words{"waited for celery in the foreground"}, nil},
		"a trap that never ran":         {underTini + "behind-trap" + killed, "wait-in-background", words{"it was killed after 30"}, words{"Make it exit"}},
		"a program with no handler":     {deaf + "\n0 unreached app program: python3, code: no-handler" + killed, "handle-sigterm", nil, words{"with exec", "deliver-sigterm"}},
		"an inherited stop signal":      {quits + deaf + underTini + "only-sigterm" + killed, "set-stop-signal", words{"SIGQUIT at 0", "handles only SIGTERM"}, words{"SIGTERM at"}},
		"another signal, and too slow":  {quits + killed, "exit-on-sigterm", words{"after its SIGQUIT", "exit on SIGQUIT"}, words{"SIGTERM"}},
		"another signal, which ends it": {quits + "\n0.4 exited app exitCode: 131", "", nil, words{"SIGTERM"}},
	} {
		t.Run(name, func(t *testing.T) {
			endings := read(t, script(t, "web", zero, deleteBegins+c.records+tornDown), diagnose.Options{Now: zero.Add(time.Hour)})
			var advice []string
			for _, f := range endings[0].Findings {
				advice = append(advice, f.Name)
			}
			if clean := endings[0].Outcome == api.Clean; clean != (c.advice == "") || (!clean && !slices.Equal(advice, words{c.advice})) {
				t.Errorf("the outcome is %s, with the advice %q", endings[0].Outcome, advice)
			}
			expectWords(t, told(endings), c.says, c.spares)
		})
	}
}
