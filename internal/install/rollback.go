package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// rollBack undoes a first install wholly, and a later one to the install before it.
func (h Host) rollBack(ctx context.Context, p plan, options Options) error {
	if !p.before.Complete && (!isCrishim(p.kubelet.endpoint) || p.before.Endpoint != "") {
		return h.uninstall(ctx, Options{Timeout: options.Timeout})
	}
	err := h.revert(ctx, p, options)
	if p.restart && len(p.kubelets) > 0 {
		err = errors.Join(err, h.restartKubelet(ctx))
	}
	return err
}

// unprepare puts back what this run changed, and restarts no kubelet.
func (h Host) unprepare(ctx context.Context, p plan, options Options) error {
	if p.before.Endpoint != "" || isCrishim(p.kubelet.endpoint) {
		return h.revert(ctx, p, options)
	}
	defer h.labelRemover(ctx)()
	return errors.Join(h.apply(reversed(p.kubelets)), h.stopCrishim(ctx), h.apply(reversed(p.own)), h.reloadUnits(ctx), h.write(recordFile, nil, 0))
}

// revert goes back to the install before this one.
func (h Host) revert(ctx context.Context, p plan, options Options) error {
	defer h.labelRemover(ctx)() // a crishim that runs puts the right ones back
	p.renew, options.Mode = true, ""
	undo := reversed(slices.Concat(p.kubelets, p.own))
	for i, c := range undo {
		if c.path == configFile && !p.cutOff {
			undo[i].after = h.asWhole(c.after, c.before)
		}
	}
	return errors.Join(h.apply(undo), h.saveRecord(p.before), h.startCrishim(ctx, p, options))
}

func reversed(changes []change) []change {
	changes = slices.Clone(changes)
	for i, c := range changes {
		changes[i].before, changes[i].after = c.after, c.before
	}
	return changes
}

func rolledBack(cause, undoErr error) error {
	if undoErr != nil {
		return fmt.Errorf("%w; and the rollback failed: %w; run crishim uninstall", cause, undoErr)
	}
	return fmt.Errorf("rolled back: %w", cause)
}
