package install

import (
	"errors"
	"strings"
	"testing"
)

func TestUninstallAndRollbacksTakeTheLabelsOff(t *testing.T) {
	onNode(t, func(n *node) {
		original, byChart := n.snapshot(), Options{Release: "kube-system.crishim"}
		n.must(n.do(n.Install, byChart, 0))
		n.must(n.do(n.Uninstall, Options{DryRun: true}, 0))
		if !n.labelled || n.get(releaseFile) != byChart.Release+"\n" {
			n.Errorf("labelled: %v, release: %q", n.labelled, n.get(releaseFile))
		}
		n.crashes = true
		if err := n.do(n.Install, Options{Mode: "observe"}, 0); err == nil || errors.Is(err, ErrUnchanged) || n.labelled {
			n.Errorf("a failed upgrade: %v, labelled: %v", err, n.labelled)
		}
		n.crashes = false
		n.must(errors.Join(n.install(""), n.remove()))
		if n.expect(containerd, original); n.labelled {
			n.Error("an uninstall left the labels")
		}
		n.deaf = true
		if err := n.do(n.Install, byChart, 0); err == nil || n.labelled {
			n.Errorf("a failed install: %v, labelled: %v", err, n.labelled)
		}
		n.expect(containerd, original)
	}, plain, joined)
}

func TestUninstallFinishesWithoutTheAPIServerAndUnlabelsWhenRunAgain(t *testing.T) {
	onNode(t, func(n *node) {
		n.must(n.install(""))
		n.apiErr = errDown
		if n.must(n.remove()); !strings.Contains(n.said.String(), "kubectl label node worker-1 crishim.io/version- ") {
			n.Error(&n.said)
		}
		if err := n.install(""); !errors.Is(err, ErrUnchanged) {
			n.Errorf("a refusal: %v", err)
		}
		n.apiErr = nil
		if n.must(n.remove()); n.labelled {
			n.Error("the labels are left")
		}
	}, plain, joined)
}
