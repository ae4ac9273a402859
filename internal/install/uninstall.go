package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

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
	h = h.detectOffline(ctx)
	// This is also the way out of trouble, so only pods that are known to be at risk can stop it.
	if k, err := h.findKubelet(ctx); err == nil && isCrishim(k.endpoint) {
		f := h.forecast(ctx, k)
		if h.sayForecast(f); options.SparePods && len(f.rejected) > 0 {
			return unchanged{f.refusal(uninstallSteps)}
		}
	}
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
	if kubelets, err = h.pointBack(ctx, kubelets, r); err != nil {
		return err
	}
	if options.DryRun {
		h.showDiffs(slices.Concat(kubelets, own))
		return nil
	}
	if err := h.releaseKubelet(ctx, kubelets, r, options); err != nil {
		return err
	}

	removeLabels := h.labelRemover(ctx)
	if err := h.stopCrishim(ctx); err != nil {
		return err
	}
	if err := errors.Join(h.apply(own), h.reloadUnits(ctx), h.write(recordFile, nil, 0)); err != nil {
		return err
	}
	remove := os.Remove // which spares a folder that is not empty
	if options.Purge {
		remove = os.RemoveAll
	}
	for _, dir := range []string{configDir, StateDir} {
		_ = remove(h.Root + dir)
	}
	// A chroot may see the folder of the machine around it, and a crishim that was started by hand runs on.
	if _, err := h.Status(ctx, Socket); err != nil && !h.offline {
		_ = errors.Join(os.RemoveAll(h.Root+filepath.Dir(Socket)), os.Remove(h.Root+stateLink))
	}
	removeLabels() // last, since the chart's pod may be on this node only for one of them
	h.Say("the kubelet does not use crishim")
	return nil
}

// pointBack adds to changes whatever it takes for no file of the kubelet to
// name crishim, whoever put it there.
func (h Host) pointBack(ctx context.Context, changes []change, r record) ([]change, error) {
	u, err := h.unit(ctx, kubeletUnit)
	if err != nil {
		return nil, err
	}
	runtime, err := proxy.SocketPath(h.runtimeEndpoint(ctx, r))
	if err != nil {
		return nil, err
	}
	for _, b := range bundles {
		files, _ := filepath.Glob(h.Root + b.config() + ".d/*")
		for _, file := range append(files, h.Root+b.config()) {
			if data, _ := os.ReadFile(file); replaceSocket(string(data), runtime) != string(data) {
				return nil, fmt.Errorf("%s names crishim: take that out, and restart %s first", strings.TrimPrefix(file, h.Root), b.name)
			}
		}
	}
	for _, file := range h.settingFiles(u) {
		if !slices.ContainsFunc(changes, func(c change) bool { return c.path == file }) {
			data, err := h.read(file)
			if err != nil {
				return nil, err
			}
			changes = append(changes, change{path: file, before: data, after: data})
		}
	}
	for i, c := range changes {
		if bytes.Contains(c.after, []byte(Socket)) {
			changes[i].after = []byte(replaceSocket(string(c.after), runtime))
		}
	}
	changes = slices.DeleteFunc(changes, change.empty)
	if k, err := h.findKubelet(ctx); err == nil && isCrishim(k.endpoint) && k.source == "" && len(changes) == 0 && r.Endpoint == "" {
		return nil, fmt.Errorf("the kubelet uses crishim, %s: set its endpoint to unix://%s and restart it first", k.where(), runtime)
	}
	return changes, nil
}

// releaseKubelet restores the kubelet's files, and restarts it if it uses
// crishim or is failing. It makes sure that nobody is left calling.
func (h Host) releaseKubelet(ctx context.Context, changes []change, r record, options Options) error {
	before, err := h.findKubelet(ctx)
	neverChanged := err == nil && !isCrishim(before.endpoint) && r.prepared() && len(changes) > 0 && h.answered(ctx, before.pid) == 0
	if err := h.apply(changes); err != nil {
		return err
	}
	u, err := h.unit(ctx, kubeletUnit)
	if err != nil {
		return err
	}
	// An earlier run may have restored the files and got no further.
	pointed := len(changes) > 0 || h.answered(ctx, u.pid()) > 0 || (r.Endpoint != "" && (r.Complete || u.pid() == 0))
	if k, err := h.findKubelet(ctx); neverChanged || (err == nil && k.byFlag && !isCrishim(k.endpoint)) {
		pointed = false // its command line or its files show that it never took the change
	}
	if u.loaded() && u["ActiveState"] != "inactive" && pointed {
		var checks int64
		if err = h.restartKubelet(ctx); err == nil {
			err = h.awaitSteady(ctx, options.Timeout, "the kubelet to run again", func(int) int64 { checks++; return checks })
		}
		if ctx.Err() != nil && err != nil {
			return err
		} else if err != nil {
			h.Say("warning: %s. None of its files names crishim now; see journalctl -u kubelet", err)
		}
	} else if len(changes) > 0 {
		if err := h.reloadUnits(ctx); err != nil {
			return err
		}
	}

	status, _ := h.Status(ctx, Socket)
	if i := slices.IndexFunc(status.Peers, func(p proxy.Peer) bool { return p.PID != status.PID && p.Answered > 0 }); i >= 0 {
		return fmt.Errorf("process %d still calls crishim, which was left running: point it at %s first", status.Peers[i].PID, status.RuntimeEndpoint)
	}
	return nil
}
