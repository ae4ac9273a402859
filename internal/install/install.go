package install

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"
)

const (
	checkEvery = 500 * time.Millisecond
	// steady is how long a kubelet must keep running, and calling, to count as back.
	steady = 3 * time.Second
)

// ErrUnchanged matches the error of an install or an uninstall that stopped before it changed anything.
var ErrUnchanged = errors.New("nothing was changed")

type unchanged struct{ error }

func (unchanged) Is(target error) bool { return target == ErrUnchanged }
func (u unchanged) Unwrap() error      { return u.error }

// Install points the kubelet at crishim and waits until its calls come
// through. If they do not, or ctx ends, it rolls back.
func (h Host) Install(ctx context.Context, options Options) error {
	unlock, err := h.lock()
	if err != nil {
		return unchanged{err}
	}
	defer unlock()
	h = h.detectOffline(ctx)
	p, err := h.plan(ctx, options)
	if err != nil {
		return unchanged{err}
	}
	h.Say("the kubelet has %s, %s", p.kubelet.endpoint, p.kubelet.where())
	for _, note := range p.kubelet.caveats() {
		h.Say("note: %s", note)
	}
	if p.restart {
		f := h.forecast(ctx, p.kubelet)
		if h.sayForecast(f); !options.AllowRejections {
			err = f.refusal(installSteps)
		}
	}
	switch {
	case options.DryRun:
		h.showDiffs(slices.Concat(p.own, p.kubelets))
		return err
	case err != nil:
		return unchanged{err}
	case options.NoRestart:
		return h.prepare(ctx, p, options)
	}
	if err := h.carryOut(ctx, p, options); err != nil {
		h.Say("rolling back: %s", err)
		return rolledBack(err, h.rollBack(context.WithoutCancel(ctx), p, options))
	}
	h.Say("the kubelet's calls come through crishim")
	status, _ := h.Status(ctx, Socket)
	for _, problem := range status.Problems {
		h.Say("note: %s", problem)
	}
	return nil
}

func (h Host) showDiffs(changes []change) {
	for _, c := range changes {
		for line := range strings.Lines(c.diff()) {
			h.Say("%s", strings.TrimRight(line, "\r\n"))
		}
	}
	h.Say("dry run: files that would change: %d", len(changes))
}

// switchFiles touches the kubelet's files only once crishim is seen to work.
func (h Host) switchFiles(ctx context.Context, p plan, options Options) error {
	if err := errors.Join(ctx.Err(), h.saveRecord(p.after)); err != nil {
		return err
	}
	if err := h.apply(p.own); err != nil {
		return err
	}
	if err := h.startCrishim(ctx, p, options); err != nil {
		return err
	}
	if err := h.checkPackage(ctx); err != nil {
		return err
	}
	if err := h.apply(p.kubelets); err != nil {
		return err
	}
	return h.reloadUnits(ctx)
}

// prepare is an install that leaves the kubelet alone, to use crishim from its
// next start on. It needs no kubelet, runtime or systemd to be running.
func (h Host) prepare(ctx context.Context, p plan, options Options) error {
	err := h.switchFiles(ctx, p, options)
	if err == nil {
		p.after.Pending = false
		err = h.saveRecord(p.after)
	}
	if err != nil {
		h.Say("rolling back: %s", err)
		return rolledBack(err, h.unprepare(context.WithoutCancel(ctx), p, options))
	}
	if h.answered(ctx, p.kubelet.pid) > 0 {
		h.Say("the kubelet's calls come through crishim")
	} else {
		h.Say("the kubelet will use crishim from its next start on")
	}
	return nil
}

func (h Host) carryOut(ctx context.Context, p plan, options Options) error {
	if err := h.switchFiles(ctx, p, options); err != nil {
		return err
	}
	if p.restart && h.answered(ctx, p.kubelet.pid) == 0 {
		if err := h.restartKubelet(ctx); err != nil {
			return err
		}
	}
	err := h.awaitSteady(ctx, options.Timeout, "the kubelet's calls to come through crishim", func(pid int) int64 { return h.answered(ctx, pid) })
	if err != nil {
		return err
	}
	p.after.Complete, p.after.Pending = true, false
	return h.saveRecord(p.after)
}

func (h Host) restartKubelet(ctx context.Context) error {
	h.Say("restarting the kubelet")
	if err := h.run(ctx, "daemon-reload"); err != nil {
		return err
	}
	_ = h.run(ctx, "reset-failed "+kubeletUnit) // in case it has hit its start limit
	return h.run(ctx, "restart "+kubeletUnit)
}

// answered counts the calls of one process that crishim has answered.
func (h Host) answered(ctx context.Context, pid int) (calls int64) {
	status, _ := h.Status(ctx, Socket)
	for _, peer := range status.Peers {
		if peer.PID == pid {
			calls += peer.Answered
		}
	}
	return calls
}

// awaitSteady waits for one kubelet process to run, and its progress to grow,
// over a steady time.
func (h Host) awaitSteady(ctx context.Context, timeout time.Duration, what string, progress func(pid int) int64) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var (
		watched int
		since   time.Time
		from    int64
	)
	return await(ctx, what, func() bool {
		u, _ := h.unit(ctx, kubeletUnit)
		pid := u.pid()
		now := progress(pid)
		if pid != watched || pid == 0 || from == 0 || now < from {
			watched, since, from = pid, time.Now(), now
		}
		return time.Since(since) >= steady && now > from
	})
}

func await(ctx context.Context, what string, done func() bool) error {
	for !done() {
		select {
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.Canceled) {
				return errors.New("interrupted while waiting for " + what)
			}
			return errors.New("timed out waiting for " + what)
		case <-time.After(checkEvery):
		}
	}
	return nil
}
