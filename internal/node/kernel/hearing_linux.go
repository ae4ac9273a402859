package kernel

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A process that is not asleep is looked at again, up to so often.
const (
	looks        = 8
	betweenLooks = 10 * time.Millisecond
)

// mostLookedAt is how many processes Hearing reads, since a stop may be waiting for it.
const mostLookedAt = 64

// Hearing says what the first process would do with its stop signal now. It
// takes up to 80 ms for one that has no handler and is busy.
func (c *Container) Hearing() Hearing {
	signal, signalErr := c.stopSignal()
	if signalErr != nil {
		return Hearing{Unseen: signalErr.Error()}
	}
	hearing := Hearing{Signal: signalName(signal)}
	s, err := c.first.status(signal)
	if err != nil {
		return hearing
	}
	hearing.Program, hearing.Handles = s.name, s.caught
	if first, err := c.family(mostLookedAt); first != nil {
		// A trap that came late would pass a repeated signal on to workers that have had theirs.
		hearing.Handles = s.caught && (first.launcher != shell || !c.workersAreStopping())
		if obstacle, worker := first.obstacle(); worker != nil {
			hearing.Obstacle, hearing.Worker, hearing.WorkerPID = obstacle, worker.name, worker.pid
		} else if err == nil && len(first.workers()) == 0 {
			hearing.Obstacle = NoHandler
		}
	}
	if !s.caught {
		if hearing.Deaf, err = c.first.drops(signal); err != nil && !errors.Is(err, errExited) {
			hearing.Unseen = err.Error()
		}
	}
	return hearing
}

// status is what /proc/PID/status says of a process and one signal. It is of
// the main thread, whose mask alone decides whether the kernel drops a signal
// that is sent to the process.
type status struct {
	name                     string
	asleep, running          bool
	signal                   unix.Signal
	caught, ignored, blocked bool
	allCaught, allIgnored    uint64 // a bit for each signal
	traced                   bool
	oneThread                bool
	namespaceInit            bool
	group                    string // its process group
	sleeps                   string // how often it has gone to sleep
}

func (p *process) status(signal unix.Signal) (status, error) {
	text, err := p.read("status")
	if err != nil {
		return status{}, err
	}
	text = "\n" + text
	field := func(key string) string { // the kernel escapes a newline in the name
		_, rest, _ := strings.Cut(text, "\n"+key+":\t")
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}
	mask := func(key string) uint64 {
		bits, parseErr := strconv.ParseUint(field(key), 16, 64)
		err = errors.Join(err, parseErr)
		return bits
	}
	s := status{
		name:   strings.Clone(strings.ToValidUTF8(field("Name"), "?")),
		asleep: strings.HasPrefix(field("State"), "S"), running: strings.HasPrefix(field("State"), "R"),
		signal: signal, allCaught: mask("SigCgt"), allIgnored: mask("SigIgn"), blocked: has(mask("SigBlk"), signal),
		traced:        field("TracerPid") != "0",
		namespaceInit: strings.HasSuffix(field("NSpid"), "\t1"),
		oneThread:     field("Threads") == "1",
		group:         firstWord(field("NSpgid")),
		sleeps:        strings.Clone(field("voluntary_ctxt_switches")),
	}
	s.caught, s.ignored = s.catches(signal), s.ignores(signal)
	if slices.Contains([]unix.Signal{unix.SIGCHLD, unix.SIGURG, unix.SIGWINCH}, signal) && !s.caught {
		s.ignored = true // which is their default
	}
	return s, err
}

// firstWord is a field's value in crishim's own PID namespace.
func firstWord(values string) string {
	first, _, _ := strings.Cut(values, "\t")
	return strings.Clone(first)
}

func has(mask uint64, signal unix.Signal) bool { return mask>>(signal-1)&1 == 1 }

func (s status) catches(signal unix.Signal) bool { return has(s.allCaught, signal) }
func (s status) ignores(signal unix.Signal) bool { return has(s.allIgnored, signal) }

// signalName is empty for SIGTERM.
func signalName(signal unix.Signal) string {
	if signal == unix.SIGTERM {
		return ""
	}
	return cmp.Or(unix.SignalName(signal), "signal "+strconv.Itoa(int(signal)))
}

// drops reports whether the kernel certainly discards the signal. It does so if
// the signal is ignored, or if the process is a namespace's PID 1 and has no
// handler, unless the process blocks it (to read it from a signalfd) or waits
// for it in sigtimedwait, as tini and dumb-init do.
//
// During that wait, and until the process has run again, /proc shows the signal
// as not blocked. So the mask is believed only of a process that stays asleep
// elsewhere, or that has been using the CPU with no sleep.
func (p *process) drops(signal unix.Signal) (bool, error) {
	if signal == unix.SIGKILL || signal == unix.SIGSTOP {
		return false, nil
	}
	var busy status
	var busySince int
	for range looks {
		s, err := p.status(signal)
		if err != nil || s.caught || s.traced || !s.ignored && !s.namespaceInit || s.blocked && s.asleep {
			return false, err
		}
		switch {
		case s.asleep:
			waits, err := p.waitsForSignals()
			if after, _ := p.status(signal); after == s && !errors.Is(err, errAwake) {
				return !waits && err == nil, err
			}
		case s.running && !s.blocked:
			if ticks := p.cpuTicks(); s != busy {
				busy, busySince = s, ticks
			} else if ticks >= busySince+2 {
				return true, nil
			}
		}
		time.Sleep(betweenLooks)
	}
	return false, nil
}

var errAwake = errors.New("the process is not asleep")

// waitsForSignals reports whether a sleeping process is in sigtimedwait.
func (p *process) waitsForSignals() (bool, error) {
	function, err := p.read("wchan")
	if err != nil {
		return false, err
	}
	if function != "0" {
		return strings.Contains(function, "sigtimedwait"), nil
	}
	// The kernel also says 0 to a reader that may not know. This link takes the same right.
	if _, err := os.Readlink(p.path("ns/pid")); errors.Is(err, os.ErrPermission) {
		return false, errors.New("crishim may not see what the container's process waits for, which takes CAP_SYS_PTRACE")
	}
	return p.isInSigtimedwait()
}

// sigtimedwaitCalls has that system call's number, and its two for a 32-bit program. Nothing that sleeps shares them.
var sigtimedwaitCalls = []int{unix.SYS_RT_SIGTIMEDWAIT, 177, 421}

// isInSigtimedwait goes by the system call, for the kernels that give 0 for every wchan.
func (p *process) isInSigtimedwait() (bool, error) {
	text, err := p.read("syscall")
	if errors.Is(err, errExited) {
		return false, err
	} else if err != nil {
		return false, errors.New("this kernel does not show what a process waits for, in either its wchan or its syscall")
	}
	word, _, _ := strings.Cut(text, " ")
	call, err := strconv.Atoi(word)
	if err != nil { // it says "running"
		return false, errAwake
	}
	return slices.Contains(sigtimedwaitCalls, call), nil
}

// cpuTicks returns the main thread's CPU time, in hundredths of a second.
func (p *process) cpuTicks() (ticks int) {
	// utime and stime are the 12th and 13th.
	if fields := p.statFields("task/" + strconv.Itoa(p.pid) + "/stat"); len(fields) > 12 {
		user, _ := strconv.Atoi(fields[11])
		system, _ := strconv.Atoi(fields[12])
		ticks = user + system
	}
	return ticks
}
