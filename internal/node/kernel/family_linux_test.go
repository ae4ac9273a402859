package kernel

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestLaunchersAreKnownByTheirCommandLine(t *testing.T) {
	for line, want := range map[string]launcher{
		"/bin/sh|./entrypoint.sh": shell, "-bash": shell, "/bin/busybox|sh|-c|x": shell, "/sbin/tini|--|x": initProcess,
		"npm start": wrapper, "node|/opt/yarn/bin/yarn.js|start": wrapper, "/usr/bin/python3.11|/usr/bin/supervisord": supervisor,
		"node|server.js": notALauncher, "node": notALauncher, "gunicorn|sh": notALauncher, "sshd: /usr/sbin/sshd": notALauncher, "": notALauncher,
	} {
		if got := launcherOf(strings.Split(line, "|")); got != want {
			t.Errorf("%q: got %d, want %d", line, got, want)
		}
	}
}

// plainWorker is a worker that is not a shell by its command line, and exits on the signal that it is given.
const plainWorker = `bash -c 'exec -a worker bash -c "trap \"echo a got it; exit\" $0; echo ready; while :; do sleep 1000 & wait; done"' `

func TestWhatStandsBetweenTheSignalAndTheWorker(t *testing.T) {
	const term, interrupt, quit = cri.Signal_SIGNAL_SIGTERM, cri.Signal_SIGNAL_SIGINT, cri.Signal_SIGNAL_SIGQUIT
	for name, c := range map[string]struct {
		shell, script string
		signal        cri.Signal
		obstacle      Obstacle
		reached       int
	}{
		"a shell":                          {"sh", "$WORKER TERM; true", term, BehindLauncher, 1},
		"an EXIT trap":                     {"bash", "trap : EXIT; $WORKER TERM; true", term, BehindExitTrap, 1},
		"an EXIT trap, and a wait":         {"bash", "trap : EXIT; $WORKER TERM & wait", term, NoObstacle, 0},
		"dash's own handler for SIGINT":    {"sh", "$WORKER INT; true", interrupt, BehindLauncher, 1},
		"bash's own handler for SIGINT":    {"bash", "$WORKER INT; true", interrupt, BehindLauncher, 1},
		"a trap behind the worker":         {"sh", "trap : TERM; $WORKER TERM; true", term, BehindTrap, 0},
		"the same in bash":                 {"bash", "trap : TERM; $WORKER TERM; true", term, BehindTrap, 0},
		"a trap behind a job":              {"sh", "trap : TERM; echo ready; sleep 1000; true", term, BehindTrap, 0},
		"a trap that can run":              {"sh", "trap : TERM; $WORKER TERM & wait", term, NoObstacle, 0},
		"a trap that can run, in bash":     {"bash", "trap : TERM; $WORKER TERM & wait", term, NoObstacle, 0},
		"a trap that can run, with set -m": {"bash", "set -m; trap : TERM; $WORKER TERM & wait", term, NoObstacle, 0},
		"an EXIT trap, with set -m":        {"bash", "set -m; trap : EXIT; $WORKER TERM & wait", term, NoObstacle, 0},
		"a trap, beside a daemon":          {"sh", "trap : TERM; setsid -f $WORKER TERM; sleep 1000 & wait", term, NoObstacle, 0},
		"a trap behind a pause":            {"sh", "trap : TERM; $WORKER TERM & sleep 20; true", term, BehindTrap, 0},
		"a program that sees to its own":   {"sh", "exec $WORKER TERM", term, NoObstacle, 0},
		"a program that is for SIGTERM":    {"sh", "exec $WORKER TERM", cri.Signal_SIGNAL_SIGUSR1, OnlySigterm, 0},
		"the same below a shell":           {"sh", "$WORKER TERM; true", quit, OnlySigterm, 0},
		"a program with no handler":        {"sh", "echo ready; exec sleep 1000", term, NoHandler, 0},
		"a shell with nothing to deliver":  {"sh", "echo ready; sleep 1000; true", term, NoHandler, 0},
	} {
		t.Run(name, func(t *testing.T) {
			script := t.TempDir() + "/script"
			must(t, os.WriteFile(script, []byte(strings.ReplaceAll(c.script, "$WORKER", plainWorker)), 0o600))
			b := newBox(t).start(ownPIDs, "exec "+c.shell+" "+script, 1)
			b.awaitProgram("sleep")
			container := b.openWith(c.signal)
			if got := container.Hearing(); got.Obstacle != c.obstacle {
				t.Errorf("got %+v, want %q", got, c.obstacle)
			}
			if reached, err := container.Reach(); reached != c.reached || err != nil {
				t.Fatalf("it went to %d processes, with %v; want %d", reached, err, c.reached)
			}
			if must(t, container.AwaitWorkers(t.Context())); b.printed("a got it") != c.reached {
				t.Errorf("the wait ended with %d signals heard", b.printed("a got it"))
			}
		})
	}
}

func TestTheNextCrishimAwaitsTheWorkersAndSignalsNone(t *testing.T) {
	b := newBox(t).start(hostPIDs, "worker a; true", 1)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := b.open().AwaitWorkers(ctx); !errors.Is(err, context.DeadlineExceeded) || b.printed("a got it") > 0 {
		t.Errorf("the wait ended with %v, and %d signals heard", err, b.printed("a got it"))
	}
}

func TestInitsThatSignalAWholeGroup(t *testing.T) {
	for line, want := range map[string]bool{
		"dumb-init sh -c x": true, "/bin/dumb-init -c sh": false, "tini -g -- x": true, "tini -- x -g": false, "server -g": false,
		"tini -sg -- x": true, "tini --version": false,
	} {
		if got := signalsGroup(strings.Fields(line)); got != want {
			t.Errorf("%q: got %t", line, got)
		}
	}
}

func TestDeliverPastManyProcesses(t *testing.T) {
	b := newBox(t).start(ownPIDs, "for i in $(seq 1100); do sleep 1000 & done; worker a; true", 1)
	deliver(t, b.open(), 1)
	b.await("a got it", 1)
}

// A program that reads its signals from a signalfd has no handler, and need not be asleep.
func TestABusyProgramThatBlocksTheSignalSeesToItsOwn(t *testing.T) {
	const master = "worker child & ROLE=busy exec $0"
	if got := newBox(t).start(ownPIDs, master, 2).open().Hearing(); got.Obstacle != NoObstacle {
		t.Errorf("as PID 1: %+v", got)
	}
	b := newBox(t).start(ownPIDs, "("+master+"); true", 2)
	container := b.open()
	if deliver(t, container, 1); container.signalled[0].launcher != notALauncher {
		t.Error("the signal went past it, to its child")
	}
}

func TestNoSearchFollowsTheSignal(t *testing.T) {
	container := newBox(t).start(ownPIDs, "worker a; true", 1).open()
	deliver(t, container, 1)
	if allocations := testing.AllocsPerRun(3, func() { _, _ = container.Deliver() }); allocations > 5 {
		t.Errorf("it read the container's processes again, with %v allocations", allocations)
	}
}

// A worker's signal waits for this, and on a busy node crishim has a small share of a core.
func BenchmarkFamilyOf1100(b *testing.B) {
	c := newBox(b).start(ownPIDs, "for i in $(seq 1100); do sleep 1000 & done; worker a; true", 1).open()
	b.ReportAllocs()
	for b.Loop() {
		if workers, err := c.workers(); len(workers) != 1 || err != nil {
			b.Fatalf("%d workers, with %v", len(workers), err)
		}
	}
}

// The signal that a late trap is owed would be passed on to a worker that has had one.
func TestALateTrapIsNotHeardOfWhileItsWorkerStops(t *testing.T) {
	gate := t.TempDir() + "/gate"
	b := newBox(t).start(ownPIDs, "worker a & until [ -e "+gate+" ]; do sleep 0.05; done; trap : TERM; echo trapped; sleep 1000 & wait $!", 1)
	container := b.open()
	deliver(t, container, 1)
	must(t, os.WriteFile(gate, nil, 0o600))
	if b.await("trapped", 1); container.Hearing().Handles {
		t.Error("PID 1 would get the signal again while the worker stops")
	}
	must(t, unix.Kill(container.signalled[0].pid, unix.SIGKILL))
	eventually(t, "the trap to count", func() bool { return container.Hearing().Handles })
}
