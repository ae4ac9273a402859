package install

import (
	"context"
	"errors"
	"fmt"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/proxy"
)

// The levels of a Finding.
const (
	OK      = "ok"
	Note    = "note"
	Problem = "problem"
)

// Finding is the result of one check.
type Finding struct {
	Level string `json:"level"`
	Text  string `json:"text"`
	// Fix says what to do, perhaps in several lines.
	Fix string `json:"fix,omitempty"`
}

type findings []Finding

func (f *findings) add(level, fix, format string, args ...any) {
	*f = append(*f, Finding{level, fmt.Sprintf(format, args...), fix})
}

func (f *findings) addError(err error) {
	if refused, ok := errors.AsType[*Refusal](err); ok {
		f.add(Problem, refused.Steps, "crishim install would refuse: %s", refused.Why)
	} else if err != nil {
		f.add(Problem, "", "%v", err)
	}
}

// Doctor checks the chain from the kubelet to the runtime. It changes nothing.
func (h Host) Doctor(ctx context.Context) []Finding {
	var f findings
	h = h.detectOffline(ctx)
	f.addError(h.checkSystemd(ctx))
	r, err := h.loadRecord()
	f.addError(err)
	if r.Pending {
		f.add(Problem, "Run crishim install to finish it, or crishim uninstall to undo it.", "an install was interrupted")
	}
	if data, _ := h.read(configFile); data != nil {
		if _, err := config.ParseFile(data, daemon.RuleNames()); err != nil {
			f.add(Problem, "Mend it, and run systemctl reload crishim.", "%s: %v", configFile, err)
		}
	}

	if h.offline {
		h.checkImage(ctx, &f)
		return f
	}
	k, err := h.findKubelet(ctx)
	if err != nil {
		f.addError(err)
		return f
	}
	f.add(OK, "", "the kubelet (PID %d) has %s, %s", k.pid, k.endpoint, k.where())
	for _, note := range k.caveats() {
		f.add(Note, "", "%s", note)
	}
	runtime := h.runtimeOf(ctx, k, r)
	socket, _ := proxy.SocketPath(runtime)
	if version, err := h.Probe(ctx, socket); err != nil {
		f.add(Problem, "See systemctl status containerd.", "the runtime at %s does not answer: %v", runtime, err)
	} else {
		f.add(OK, "", "%s answers at %s", version, runtime)
	}

	waiting := r.prepared() && h.nextUsesCrishim(ctx) && (!k.byFlag || !isCrishim(k.endpoint))
	switch {
	case waiting || isCrishim(k.endpoint):
		h.checkCrishim(ctx, k, waiting, &f)
	default:
		h.checkInstallable(k, "", &f)
	}
	f.addForecast(h.forecast(ctx, k), !waiting && !isCrishim(k.endpoint))
	return f
}

// addForecast makes a problem of a risk only if it stands in the way of an install.
func (f *findings) addForecast(restart forecast, blocks bool) {
	risks := restart.risks()
	for i, risk := range risks {
		switch {
		case !blocks:
			f.add(Note, "", "%s", risk)
		case i == len(risks)-1:
			f.add(Problem, installSteps, "%s", risk)
		default:
			f.add(Problem, "", "%s", risk)
		}
	}
	for _, note := range restart.notes() {
		f.add(Note, "", "%s", note)
	}
}

func (h Host) nextUsesCrishim(ctx context.Context) bool {
	k, err := h.findNextKubelet(ctx)
	return err == nil && isCrishim(k.endpoint)
}

// checkImage checks a machine on which nothing runs.
func (h Host) checkImage(ctx context.Context, f *findings) {
	k, err := h.findNextKubelet(ctx)
	if err != nil {
		f.addError(err)
		return
	}
	f.add(OK, "", "systemd does not run here; the kubelet will start with %s, %s", k.endpoint, k.where())
	if isCrishim(k.endpoint) {
		h.checkEnabled(ctx, f)
	} else {
		h.checkInstallable(k, " --no-restart", f)
	}
}

func (h Host) checkInstallable(k *kubelet, flags string, f *findings) {
	if c, err := h.pointAt(k, endpoint); err != nil || k.supported() != nil {
		f.addError(errors.Join(k.supported(), err))
	} else {
		f.add(Note, "To see the change: crishim install --mode observe --dry-run"+flags, "the kubelet does not use crishim; an install would set its endpoint in %s", c.path)
	}
}

func (h Host) checkEnabled(ctx context.Context, f *findings) {
	if _, err := h.Systemctl(ctx, "is-enabled", "crishim.socket"); err != nil {
		f.add(Problem, "systemctl enable "+ownUnits, "crishim.socket is not enabled, so the kubelet would not start after a reboot")
	}
}

// checkCrishim expects no calls from a kubelet that may be waiting for its next start.
func (h Host) checkCrishim(ctx context.Context, k *kubelet, waiting bool, f *findings) {
	const rescue = "See journalctl -u crishim. To take crishim out of the way: crishim uninstall"
	h.checkEnabled(ctx, f)
	if _, err := h.Probe(ctx, Socket); err != nil {
		f.add(Problem, rescue, "the runtime does not answer through crishim: %v", err)
	}
	status, err := h.Status(ctx, Socket)
	if err != nil {
		f.add(Problem, rescue, "%v", err)
		return
	}
	f.add(OK, "", "crishim %s runs in %s mode, with the watch %s", status.Version, status.Mode, status.Watch)
	for _, problem := range status.Problems {
		f.add(Problem, "See crishim status.", "%s", problem)
	}
	if calls := h.answered(ctx, k.pid); calls > 0 {
		f.add(OK, "", "%d of the kubelet's calls have come through crishim", calls)
	} else if waiting {
		f.add(Note, "To change over now: crishim install", "the kubelet will use crishim from its next start on")
	} else {
		f.add(Problem, "systemctl restart kubelet", "none of the kubelet's calls has come through crishim")
	}
}
