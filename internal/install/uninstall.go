package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/crishim/crishim/internal/proxy"
)

// Uninstall points the kubelet back, and only then stops crishim and removes
// what an install added.
func (h Host) Uninstall(ctx context.Context, options Options) error {
	unlock, err := h.lock()
	if err != nil {
		return err
	}
	defer unlock()
	return h.uninstall(ctx, options)
}

func (h Host) uninstall(ctx context.Context, options Options) error {
	r, err := h.loadRecord()
	if err != nil {
		return err
	}
	kubelets, own, err := h.undo(r)
	if err != nil {
		return err
	}
	if len(kubelets) == 0 && !slices.ContainsFunc(r.Files, func(f recordedFile) bool { return f.Kubelet }) {
		if kubelets, err = h.undoByHand(ctx, r); err != nil {
			return err
		}
	}
	if options.DryRun {
		h.showDiffs(slices.Concat(kubelets, own))
		return nil
	}
	if err := h.releaseKubelet(ctx, kubelets, r, options); err != nil {
		return err
	}

	if service, _ := h.unit(ctx, "crishim.service"); service.loaded() {
		h.Say("stopping crishim")
		if err := h.run(ctx, "disable --now crishim.socket crishim.service"); err != nil {
			return err
		}
	}
	if err := errors.Join(h.apply(own), h.run(ctx, "daemon-reload"), h.write(recordFile, nil, 0)); err != nil {
		return err
	}
	remove := os.Remove // which spares a folder that is not empty
	if options.Purge {
		remove = os.RemoveAll
	}
	for _, dir := range []string{configDir, StateDir, "/run/crishim"} {
		_ = remove(h.Root + dir)
	}
	h.Say("the kubelet does not use crishim")
	return nil
}

// undoByHand returns the change that points back a kubelet which no install pointed here.
func (h Host) undoByHand(ctx context.Context, r record) ([]change, error) {
	k, err := h.findKubelet(ctx)
	if err != nil || !isCrishim(k.endpoint) {
		return nil, nil //nolint:nilerr // releaseKubelet checks that nobody still calls
	}
	runtime := h.runtimeEndpoint(ctx, k, r)
	if k.source == "" {
		return nil, fmt.Errorf("the kubelet uses crishim, %s: set its endpoint to %s and restart it first", k.where(), runtime)
	}
	c, err := h.edit(k.source, func(text string) (string, error) {
		if k.byFlag {
			return replaceFlag(text, k.endpoint, runtime), nil
		}
		return setKey(text, endpointKey, runtime)
	})
	return slices.DeleteFunc([]change{c}, change.empty), err
}

// releaseKubelet restores the kubelet's files, and restarts it if it uses
// crishim or is failing. It makes sure that nobody is left calling.
func (h Host) releaseKubelet(ctx context.Context, changes []change, r record, options Options) error {
	if err := h.apply(changes); err != nil {
		return err
	}
	u, err := h.unit(ctx, kubeletUnit)
	if err != nil {
		return err
	}
	pid, _ := strconv.Atoi(u["MainPID"])
	// With a record, an earlier run may have restored the files and got no further.
	pointed := len(changes) > 0 || (r.Endpoint != "" && (r.Complete || pid == 0 || h.answered(ctx, pid) > 0))
	if u.loaded() && u["ActiveState"] != "inactive" && pointed {
		if err := h.restartKubelet(ctx); err != nil {
			return err
		}
		var checks int64
		if err := h.awaitSteady(ctx, options.Timeout, "the kubelet to run again", func(int) int64 { checks++; return checks }); err != nil {
			return err
		}
	} else if len(changes) > 0 {
		if err := h.run(ctx, "daemon-reload"); err != nil {
			return err
		}
	}

	status, _ := h.Status(ctx, Socket)
	if i := slices.IndexFunc(status.Peers, func(p proxy.Peer) bool { return p.PID != status.PID && p.Answered > 0 }); i >= 0 {
		return fmt.Errorf("process %d still calls crishim, which was left running: point it at %s first", status.Peers[i].PID, status.RuntimeEndpoint)
	}
	return nil
}
