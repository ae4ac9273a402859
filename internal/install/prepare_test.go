package install

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

func (n *node) prepare() error { return n.do(n.Install, Options{Mode: "observe", NoRestart: true}, 0) }

func (n *node) problems() []Finding {
	return slices.DeleteFunc(n.Doctor(n.Context()), func(f Finding) bool { return f.Level != Problem })
}

func TestAPreparedImageBootsWithCrishim(t *testing.T) {
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node) {
				original := n.snapshot()
				n.powerOff()
				if err := n.install(""); !errors.Is(err, errOffline) {
					n.Errorf("without --no-restart: %v", err)
				}
				n.must(errors.Join(n.prepare(), n.prepare()))
				if problems := n.problems(); len(problems) > 0 || n.get(layout.changes) == original[layout.changes] {
					n.Errorf("doctor: %v; files: %q", problems, n.snapshot())
				}
				n.boot()
				n.must(n.install("enforce"))
				if n.expect(endpoint, nil); n.starts != 1 || n.mode != "enforce" {
					n.Errorf("%d starts of the kubelet, in mode %s", n.starts, n.mode)
				}

				n.powerOff()
				n.must(n.remove())
				n.boot()
				if n.expect(containerd, original); n.up {
					n.Error("crishim still starts")
				}
			}, layout.files)
		})
	}
}

func TestAnImageWhoseKubeletIsSetUpAtBoot(t *testing.T) {
	for name, test := range map[string]struct {
		layout     files
		atBoot     []string
		kubeconfig string
	}{
		"kubeadm": {plain, []string{"/var/lib/kubelet/kubeadm-flags.env", "/var/lib/kubelet/config.yaml"}, "/etc/kubernetes/kubelet.conf"},
		"nodeadm": {eks(""), []string{"/etc/eks/kubelet/environment", eksConfig}, "/var/lib/kubelet/kubeconfig"},
		"a script": {
			files{unitFile: "ExecStart=/usr/bin/kubelet --kubeconfig /k.conf \\\n --hostname-override=%H --config /k.yaml", "/k.yaml": endpointKey + ": " + containerd},
			[]string{"/k.yaml"}, "/k.conf",
		},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node) {
				n.powerOff()
				for _, file := range test.atBoot {
					n.must(os.Remove(n.Root + file))
				}
				n.must(n.prepare())
				for range 2 { // and at each boot after
					for _, file := range test.atBoot {
						n.put(file, test.layout[file])
					}
					n.boot()
					n.expect(endpoint, nil)
				}
				if got, want := n.get(envFile), "CRISHIM_ARGS=--runtime-endpoint="+DefaultRuntime+" --kubeconfig="+test.kubeconfig+"\n"; got != want {
					n.Errorf("got %q, want %q", got, want)
				}
			}, test.layout)
		})
	}
}

func TestNoRestartLeavesARunningKubeletAlone(t *testing.T) {
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node) {
				n.must(n.prepare())
				told := slices.ContainsFunc(n.Doctor(n.Context()), func(f Finding) bool { return strings.Contains(f.Text, "from its next start") })
				if n.expect(containerd, nil); n.starts != 1 || !n.up || !told || len(n.problems()) > 0 {
					n.Errorf("%d starts, crishim up: %v, doctor: %v", n.starts, n.up, n.Doctor(n.Context()))
				}
				n.must(n.install(""))
				n.expect(endpoint, nil)
			}, layout.files)
		})
	}
	onNode(t, func(n *node) {
		original := n.snapshot()
		n.must(errors.Join(n.prepare(), n.remove()))
		if n.expect(containerd, original); n.starts != 1 {
			n.Error("the uninstall restarted a kubelet that never had crishim")
		}
	}, plain)
}

func TestAFailureAroundAPreparedNodeRestartsNoKubelet(t *testing.T) {
	onNode(t, func(n *node) {
		original := n.snapshot()
		if n.crashes = true; n.prepare() == nil || n.enabled || n.starts != 1 || !maps.Equal(n.snapshot(), original) {
			n.Errorf("%d starts, enabled: %v, files: %q", n.starts, n.enabled, n.snapshot())
		}

		n.crashes = false
		n.powerOff()
		n.must(n.prepare())
		n.boot()
		n.crashes = true
		if err := n.do(n.Install, Options{MetricsAddress: new(":9464")}, 0); err == nil || n.starts != 1 || !n.enabled || strings.Contains(n.get(envFile), "9464") {
			n.Errorf("%v; %d starts, enabled: %v, files: %q", err, n.starts, n.enabled, n.snapshot())
		}
	}, plain)
}
