package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	checkEvery = 500 * time.Millisecond
	// steady is how long a kubelet must keep running, and calling, to count as back.
	steady = 3 * time.Second
)

// Install points the kubelet at crishim and waits until its calls come
// through. If they do not, or ctx ends, it rolls back.
func (h Host) Install(ctx context.Context, options Options) error {
	unlock, err := h.lock()
	if err != nil {
		return err
	}
	defer unlock()
	p, err := h.plan(ctx, options)
	if err != nil {
		return err
	}
	h.Say("the kubelet has %s, %s", p.kubelet.endpoint, p.kubelet.where())
	for _, note := range p.kubelet.caveats() {
		h.Say("note: %s", note)
	}
	if options.DryRun {
		h.showDiffs(slices.Concat(p.own, p.kubelets))
		return nil
	}
	if err = h.carryOut(ctx, p, options); err == nil {
		h.Say("the kubelet's calls come through crishim")
		status, _ := h.Status(ctx, Socket)
		for _, problem := range status.Problems {
			h.Say("note: %s", problem)
		}
		return nil
	}
	h.Say("rolling back: %s", err)
	if undoErr := h.rollBack(context.WithoutCancel(ctx), p, options); undoErr != nil {
		return fmt.Errorf("%w; and the rollback failed: %w; run crishim uninstall", err, undoErr)
	}
	return fmt.Errorf("rolled back: %w", err)
}

func (h Host) showDiffs(changes []change) {
	for _, c := range changes {
		for line := range strings.Lines(c.diff()) {
			h.Say("%s", strings.TrimRight(line, "\r\n"))
		}
	}
	h.Say("dry run: files that would change: %d", len(changes))
}

// carryOut touches the kubelet only once crishim is seen to work.
func (h Host) carryOut(ctx context.Context, p plan, options Options) error {
	if err := errors.Join(ctx.Err(), h.saveRecord(p.after)); err != nil {
		return err
	}
	if err := h.apply(p.own); err != nil {
		return err
	}
	if err := h.startCrishim(ctx, len(p.own) > 0 || !p.before.settled(), options.Timeout); err != nil {
		return err
	}
	if err := h.awaitMode(ctx, options); err != nil {
		return err
	}
	if err := h.apply(p.kubelets); err != nil {
		return err
	}
	// A kubelet that has crishim's endpoint already redials by itself.
	settled := p.before.settled() && len(p.kubelets) == 0 && isCrishim(p.kubelet.endpoint)
	if !settled && h.answered(ctx, p.kubelet.pid) == 0 {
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

func (h Host) startCrishim(ctx context.Context, anew bool, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	start := "reload-or-restart" // its configuration may have been edited
	if anew {
		start = "restart"
	}
	h.Say("starting crishim")
	if err := h.run(ctx, "daemon-reload", "enable crishim.socket crishim.service", "start crishim.socket", start+" crishim.service"); err != nil {
		return err
	}
	return await(ctx, "the runtime to answer through crishim", func() bool {
		_, err := h.Probe(ctx, Socket)
		return err == nil
	})
}

func (h Host) awaitMode(ctx context.Context, options Options) error {
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	return await(ctx, "crishim to run in the mode of "+configFile, func() bool {
		status, _ := h.Status(ctx, Socket)
		return options.Mode == "" || options.Mode == string(status.Mode)
	})
}

func (h Host) restartKubelet(ctx context.Context) error {
	h.Say("restarting the kubelet; running pods are not affected")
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

// rollBack undoes a first install wholly, and a later one to the install before it.
func (h Host) rollBack(ctx context.Context, p plan, options Options) error {
	if !p.before.Complete && (!isCrishim(p.kubelet.endpoint) || p.before.Endpoint != "") {
		return h.uninstall(ctx, Options{Timeout: options.Timeout})
	}
	changes := slices.Concat(p.kubelets, p.own)
	for i, c := range changes {
		changes[i].before, changes[i].after = c.after, c.before
	}
	err := errors.Join(h.apply(changes), h.saveRecord(p.before), h.startCrishim(ctx, true, options.Timeout))
	if len(p.kubelets) > 0 {
		err = errors.Join(err, h.restartKubelet(ctx))
	}
	return err
}
