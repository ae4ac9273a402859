package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/handover"
	"github.com/crishim/crishim/internal/proxy"
)

const (
	// warmUp bounds the wait for the first listing and for the watch, while the old process still serves.
	warmUp = 3 * time.Second
	// relistLimit bounds the listing after the hand-over, for which the kubelet's calls wait.
	relistLimit = time.Second
)

// prove fails if this process would serve worse than the old one, which still does.
func (d *Daemon) prove(ctx context.Context, old *handover.Old, configErr error) error {
	theirs, err := fetchStatus(ctx, old.ControlSocket(), "the old process")
	if err != nil {
		return err
	}
	if configErr != nil && theirs.Relay == "" && !slices.ContainsFunc(theirs.Problems, isOnlyObserving) {
		return configErr
	}
	if _, err := RuntimeVersion(ctx, d.runtime); err != nil && theirs.Runtime != "" {
		return fmt.Errorf("the runtime at %s does not answer: %w", d.options.Runtime, err)
	}
	ctx, cancel := context.WithTimeout(ctx, warmUp)
	defer cancel()
	_ = d.pods.Sync(ctx) // a runtime that is slow now is as slow for the old process
	for d.watch != nil && theirs.Watch == "up" && d.watch.Err() != nil && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	if slices.ContainsFunc(d.layers, func(l proxy.Layer) bool { return l.Breaker.Off() }) {
		return errors.New("it keeps panicking; see journalctl -u crishim")
	}
	return nil
}

// takeOver gets the socket and the state folder from the old process.
func (d *Daemon) takeOver(ctx context.Context, old *handover.Old) (unlock func(), err error) {
	d.custody.Expect()
	if err := post(context.WithoutCancel(ctx), old.ControlSocket(), handOverPath, ""); err != nil {
		return func() {}, err
	}
	ctx, cancel := context.WithTimeout(ctx, relistLimit)
	defer cancel()
	_ = d.pods.Sync(ctx) // or else each call lists what it lacks
	return lockStateDir(d.options.StateDir)
}

// takeCharge begins to act on all pods that no old process has.
func (d *Daemon) takeCharge() {
	var finishing []*handover.Old
	if d.options.socket != nil {
		finishing = handover.Finishing(d.options.Listen)
	}
	for _, r := range d.custody.Begin(finishing) {
		d.record(r)
	}
	d.terminator.Start()
	for _, old := range finishing {
		d.background(d.layers[0].Breaker, func(ctx context.Context) { d.custody.Follow(ctx, old) })
	}
	close(d.inCharge)
}

// whileInCharge is background, for work that only the process with the socket may do.
func (d *Daemon) whileInCharge(breaker *proxy.Breaker, work func(context.Context)) {
	d.background(breaker, func(context.Context) {
		select {
		case <-d.inCharge:
			work(d.retired)
		case <-d.retired.Done():
		}
	})
}

// giveBack tells the old process why this one cannot serve, and makes it systemd's main process again.
func giveBack(ctx context.Context, old *handover.Old, why error) error {
	theirs, err := fetchStatus(ctx, old.ControlSocket(), "the old process")
	if err == nil {
		err = post(ctx, old.ControlSocket(), failedPath, why.Error())
	}
	if err != nil {
		return errors.Join(why, err)
	}
	reinstate(theirs.PID)
	return fmt.Errorf("%w; the old process, PID %d, serves on", why, theirs.PID)
}

// OldProcess is one that has handed over, and finishes the pods that it kept.
type OldProcess struct {
	PID int `json:"pid"`
	// Version is empty if it does not answer.
	Version string `json:"version"`
	Pods    int    `json:"pods"`
}

// addOldProcesses adds them, and the pods that are ending under them.
func (d *Daemon) addOldProcesses(ctx context.Context, s *Status) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	for _, old := range d.custody.Old() {
		theirs, _ := fetchStatus(ctx, old.ControlSocket(), "an old process") // it may be exiting
		s.Finishing, s.Ending = append(s.Finishing, OldProcess{old.PID(), theirs.Version, old.Pods()}), append(s.Ending, theirs.Ending...)
	}
}

// reloadOldProcesses passes a reload on, since systemd signals only this process.
func (d *Daemon) reloadOldProcesses() {
	for _, old := range d.custody.Old() {
		d.background(d.layers[0].Breaker, func(ctx context.Context) { _ = post(ctx, old.ControlSocket(), reloadPath, "") }) // it may be exiting
	}
}
