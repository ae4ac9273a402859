package install

import (
	"strings"
	"testing"
)

func TestARuntimeThatWasSetAfterPreparingStays(t *testing.T) {
	const custom = "/run/custom/containerd.sock"
	onNode(t, func(n *node) {
		n.powerOff()
		n.must(n.prepare())
		n.put(envFile, strings.ReplaceAll(n.get(envFile), DefaultRuntime, custom))
		n.boot()
		for range 2 {
			if n.must(n.install("enforce")); !strings.Contains(n.get(envFile), "--runtime-endpoint="+custom) {
				n.Fatalf("the flags are now %q", n.get(envFile))
			}
		}
	}, plain)
}

func TestAnUninstallRestartsNoKubeletThatNeverHadCrishim(t *testing.T) {
	for _, name := range []string{"kubeadm 1.33", "kubeadm 1.34", "EKS", "AKS"} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node) {
				original := n.snapshot()
				n.must(n.prepare())
				n.must(n.remove())
				if n.expect(containerd, original); n.starts != 1 {
					n.Error("the kubelet was restarted")
				}
			}, layouts[name].files)
		})
	}
}

func TestAnUninstallOfAPreparedNodeRestartsAKubeletThatHasCrishim(t *testing.T) {
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node) {
				n.must(n.prepare())
				n.startKubelet()
				n.up = false // so that no call tells of it
				n.must(n.remove())
				n.expect(containerd, nil)
			}, layout.files)
		})
	}
}

func TestAnUninstallLeavesNoHookBehind(t *testing.T) {
	const hook = Socket + ".hooks/id.v1"
	onNode(t, func(n *node) {
		n.must(n.install(""))
		n.put(hook, "a secret")
		if n.must(n.remove()); n.get(hook) != "" {
			n.Error("a hook's command is left behind")
		}
	}, plain)
}

func TestAnUninstallInAChrootSparesTheSocketAroundIt(t *testing.T) {
	onNode(t, func(n *node) {
		n.powerOff()
		n.must(n.prepare())
		n.put(Socket, "that of the machine around the chroot")
		if n.must(n.do(n.Uninstall, Options{Purge: true}, 0)); n.get(Socket) == "" {
			n.Error("another machine's socket was removed")
		}
	}, plain)
}
