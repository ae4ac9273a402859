package install

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

func kubeadm(flags string, more files) files {
	layout := files{
		unitFile: "[Service]\nExecStart=/usr/bin/kubelet\n",
		dropIns + "10-kubeadm.conf": `[Service]
Environment="KUBELET_CONFIG_ARGS=--kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
`,
		"/var/lib/kubelet/kubeadm-flags.env": `KUBELET_KUBEADM_ARGS="` + flags + "\"\n",
		"/var/lib/kubelet/config.yaml":       "kind: KubeletConfiguration\ncontainerRuntimeEndpoint: " + containerd + "\n",
	}
	maps.Copy(layout, more)
	return layout
}

const eksConfig = "/etc/kubernetes/kubelet/config.json"

func eks(flags string) files {
	return files{
		unitFile:                       "EnvironmentFile=/etc/eks/kubelet/environment\nExecStart=/usr/bin/kubelet $NODEADM_KUBELET_ARGS\n",
		"/etc/eks/kubelet/environment": `NODEADM_KUBELET_ARGS="--config=` + eksConfig + flags + `"`,
		eksConfig:                      "{\n    \"containerRuntimeEndpoint\": \"" + containerd + "\"\n}",
	}
}

var (
	plain    = kubeadm(flag+containerd, files{defaults: "KUBELET_EXTRA_ARGS=\n"})
	packaged = files{"/usr/lib/systemd/system/crishim.service": "[Service]"}
)

// layouts has, for each, the one file of the kubelet's that an install should change.
var layouts = map[string]struct {
	files
	changes string
}{
	"kubeadm 1.33": {plain, defaults},
	"kubeadm 1.34": {kubeadm("", nil), defaults},
	"kind":         {kubeadm(flag+containerd+" --node-ip=10.0.0.2", files{defaults: "KUBELET_EXTRA_ARGS=--runtime-cgroups=/system.slice/containerd.service"}), defaults},
	"kubeadm, with the flag inherited too": {
		kubeadm(flag+containerd, files{dropIns + "0-containerd.conf": `Environment="KUBELET_EXTRA_ARGS=--v=2 ` + flag + containerd + `"`}), defaults,
	},
	"kubeadm, with a foreign environment file": {
		kubeadm(flag+containerd, files{dropIns + "proxy.conf": "EnvironmentFile=/etc/environment\n", "/etc/environment": "NO_PROXY=*\n"}), defaults,
	},
	"kubeadm, with CRLF and a continued line": {kubeadm("", files{defaults: "# --v=4\r\nKUBELET_EXTRA_ARGS=\"--v=2 \\\n  --max-pods=50\"\r\n"}), defaults},
	"EKS":                {eks(""), dropIns + dropIn},
	"EKS, with drop-ins": {eks(" --config-dir=" + eksConfig + ".d"), dropIns + dropIn},
	"a folder of drop-ins": {
		files{unitFile: "ExecStart=/usr/bin/kubelet --config=/k.yaml --config-dir=/k.d", "/k.yaml": "kind: KubeletConfiguration"}, "/k.d/" + dropIn,
	},
	"EKS on Amazon Linux 2": {
		files{unitFile: "ExecStart=/usr/bin/kubelet --config /c.json \\\n  --container-runtime-endpoint " + containerd + " \\\n  $KUBELET_EXTRA_ARGS\n"}, unitFile,
	},
	"AKS": {files{
		unitFile:                       "ExecStart=/usr/local/bin/kubelet \\\n $KUBELET_CONTAINERD_FLAGS\n",
		dropIns + "10-containerd.conf": `Environment="KUBELET_CONTAINERD_FLAGS=--runtime-request-timeout=15m ` + flag + containerd + ` --v=2"`,
	}, dropIns + "10-containerd.conf"},
	"a configuration without the key": {files{unitFile: "ExecStart=/usr/bin/kubelet --config=/k.yaml", "/k.yaml": "kind: KubeletConfiguration # ours"}, "/k.yaml"},
}

func TestEachLayout(t *testing.T) {
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node) {
				original := n.snapshot()
				n.must(n.do(n.Install, Options{DryRun: true}, 0))
				if n.expect(containerd, original); !strings.Contains(n.said.String(), "+++ "+layout.changes) {
					n.Errorf("the dry run said:\n%s", &n.said)
				}
				n.must(errors.Join(n.install("observe"), n.install("observe")))
				for path, text := range n.snapshot() {
					if changed := text != original[path]; changed != (path == layout.changes) && !strings.Contains(path, "crishim") {
						n.Errorf("%s: %q", path, text)
					}
				}
				problem := slices.ContainsFunc(n.Doctor(n.Context()), func(f Finding) bool { return f.Level == Problem })
				if n.expect(endpoint, nil); n.starts != 2 || n.mode != "observe" || problem {
					n.Errorf("%d starts, mode %s, doctor: %v", n.starts, n.mode, n.Doctor(n.Context()))
				}
				n.must(n.remove())
				n.expect(containerd, original)

				if n.deaf = true; n.install("") == nil {
					n.Error("it installed although the kubelet cannot start")
				}
				n.expect(containerd, original)
			}, layout.files)
		})
	}
}

func TestARunThatIsKilledAtAnyStepCanBeFinishedOrUndone(t *testing.T) {
	type run func(n *node, killAt int) error
	install := func(n *node, killAt int) error { return n.do(n.Install, Options{Mode: "observe"}, killAt) }
	uninstall := func(n *node, killAt int) error { return n.do(n.Uninstall, Options{}, killAt) }
	installed := func(n *node) { n.must(n.install("enforce")) }
	configured := layouts["a configuration without the key"].files
	reset := func(n *node) { // as a tool that manages the file does
		installed(n)
		n.put("/k.yaml", configured["/k.yaml"])
		n.startKubelet()
	}
	for name, test := range map[string]struct {
		layout       files
		before       func(*node)
		killed, next run
		uses         string
	}{
		"an install, finished":   {plain, func(*node) {}, install, install, endpoint},
		"an install, undone":     {plain, func(*node) {}, install, uninstall, containerd},
		"an uninstall":           {plain, installed, uninstall, uninstall, containerd},
		"a change of mode":       {plain, installed, install, install, endpoint},
		"an install after reset": {configured, reset, install, install, endpoint},
	} {
		t.Run(name, func(t *testing.T) {
			killAt := 0
			for killed := true; killed; {
				killAt++
				onNode(t, func(n *node) {
					original := n.snapshot()
					test.before(n)
					killed = errors.Is(test.killed(n, killAt), errKilled)
					n.must(test.next(n, 0))
					if n.expect(test.uses, nil); n.up && n.mode != "observe" {
						n.Errorf("killed at step %d, the mode is %s", killAt, n.mode)
					}
					n.must(n.remove())
					n.expect(containerd, original)
				}, test.layout)
			}
			if killAt < 5 {
				t.Errorf("only %d steps", killAt)
			}
		})
	}
}

func TestRefusalsChangeNothingAndGiveTheSteps(t *testing.T) {
	for name, unit := range map[string]string{
		"GKE":         "ExecStart=/home/kubernetes/bin/kubelet " + flag + containerd,
		"k3s-agent":   "",
		"rke2-server": "",
		"a wrapper":   "ExecStart=/bin/sh /opt/start-kubelet",
	} {
		onNode(t, func(n *node) {
			original := n.snapshot()
			if unit == "" {
				n.bundle = name + ".service"
			}
			refused, ok := errors.AsType[*Refusal](n.install(""))
			if n.expect(containerd, original); !ok || !strings.Contains(refused.Steps, "mode: observe") {
				n.Fatalf("%s: %v", name, refused)
			}
			if folder, _, _ := strings.Cut(name, "-"); unit == "" && !strings.Contains(refused.Steps, "/etc/rancher/"+folder+"/config.yaml.d/") {
				n.Errorf("%s: %v", name, refused)
			}
		}, files{unitFile: unit})
	}
}

func TestUninstallLeavesNoFileThatNamesCrishim(t *testing.T) {
	for name, layout := range map[string]files{
		"a flag":    kubeadm("", files{defaults: "KUBELET_EXTRA_ARGS=" + flag + endpoint + "\n"}),
		"a key":     kubeadm("", files{"/var/lib/kubelet/config.yaml": endpointKey + ": " + endpoint + "\n"}),
		"a drop-in": kubeadm("--config-dir /etc/k.d", files{"/etc/k.d/40.conf": endpointKey + ": " + endpoint + "\n"}),
	} {
		for _, state := range []string{"active", "activating", "inactive"} {
			t.Run(name+" "+state, func(t *testing.T) {
				onNode(t, func(n *node) {
					n.up = state == "active"
					n.startKubelet()
					n.state = state
					if n.must(n.remove()); state == "inactive" {
						n.startKubelet()
					}
					n.expect(containerd, nil)
				}, layout, packaged)
			})
		}
	}
	for _, b := range bundles {
		onNode(t, func(n *node) {
			if n.bundle, n.up = b.units[0], true; n.remove() == nil || !n.up {
				n.Error("it stopped crishim under", b.name)
			}
		}, packaged, files{b.config() + ".d/crishim.yaml": "kubelet-arg+: [container-runtime-endpoint=" + endpoint + "]"})
	}
}

func TestUninstallKeepsLaterEdits(t *testing.T) {
	onNode(t, func(n *node) {
		n.must(n.install(""))
		n.put(defaults, n.get(defaults)+"# ours\n")
		n.put(envFile, n.get(envFile)+"HTTPS_PROXY=ours\n")
		n.must(n.remove())
		if n.expect(containerd, nil); n.get(defaults) != "KUBELET_EXTRA_ARGS=\n# ours\n" || !strings.Contains(n.get(envFile), "ours") {
			n.Errorf("left %q", n.snapshot())
		}
	}, plain)
}

func TestUninstallFinishesUnderAKubeletThatFailsAnyway(t *testing.T) {
	onNode(t, func(n *node) {
		original := n.snapshot()
		n.must(n.install(""))
		n.broken = true
		if n.must(n.remove()); !maps.Equal(n.snapshot(), original) || !strings.Contains(n.said.String(), "warning") {
			n.Errorf("left %q, and said %s", n.snapshot(), &n.said)
		}
	}, plain)
}

func TestModeIsSetInAnyConfigurationAndTakesEffect(t *testing.T) {
	for _, text := range []string{
		"mode: observe\n", "Mode: enforce\n", "\ufeffmode: enforce\r\n", "mode: enforce\ngrace:\n\tmax: 30\n", "mode: \u201cenforce\u201d\n",
		"\xff\xfem\x00o\x00d\x00e\x00:\x00", "# all default\n", "{}\n", "  grace: {max: 3}\n", "# caf\xe9\nmode: enforce\n",
	} {
		onNode(t, func(n *node) {
			n.must(n.install("enforce"))
			n.put(configFile, text)
			if err := n.install("observe"); err != nil || n.mode != "observe" {
				n.Errorf("%q: mode %s, %v", text, n.mode, err)
			}
		}, plain)
	}
}

func TestFlagsThatSomeoneAddedStay(t *testing.T) {
	const ours = " --runtime-endpoint=" + DefaultRuntime + " --kubeconfig=/etc/kubernetes/kubelet.conf"
	for before, after := range map[string]string{
		"-v \\\r\n --node-name=n \t":                             "-v \\\n --node-name=n" + ours,
		"-v '--runtime-endpoint=/old' --kubeconfig=/etc/\\\nold": "-v" + ours,
		"--log-level \\\n  debug":                                "--log-level \\\n  debug" + ours,
		"\"--log-level\n  debug\"":                               "\"--log-level\n  debug" + ours + `"`,
		`--state-dir="/var/lib/my state"`:                        `--state-dir="/var/lib/my state"` + ours,
		`"--state-dir \"/var/lib/my state\""`:                    `"--state-dir \"/var/lib/my state\"` + ours + `"`,
		`-v --runtime-endpoint '/run/a b' --kubeconfig="/c d"`:   "-v" + ours,
		"-v \\\n--runtime-endpoint \\\n /old --kubeconfig=/old":  "-v \\\n" + ours,
	} {
		onNode(t, func(n *node) {
			n.must(errors.Join(n.install(""), n.install("")))
			if got, want := n.get(envFile), "CRISHIM_ARGS="+after+"\nA=b\n"; got != want {
				n.Errorf("got %q, want %q", got, want)
			}
		}, plain, files{envFile: "CRISHIM_ARGS=" + before + "\nA=b\n"})
	}
}

func TestAnOpenQuoteStopsAnInstall(t *testing.T) {
	onNode(t, func(n *node) {
		original := n.snapshot()
		if err := n.install(""); err == nil || !strings.Contains(err.Error(), "quote") {
			n.Error(err)
		}
		n.expect(containerd, original)
	}, plain, files{envFile: "CRISHIM_ARGS=--state-dir=/home/o'neil\n"})
}

func TestAnInheritedValueIsRepeatedAsItWas(t *testing.T) {
	const inherited = "--a=1 \t--b=\"c d\" --e=f\\g"
	text := addToVariable("", extraArgs, "--h", inherited)
	if got, _ := valueOf(text, extraArgs); got != inherited+" --h" || strings.Contains(text, `\t`) {
		t.Errorf("got %q from %q", got, text)
	}
}

// The kubelet is stopped, so only its unit tells where its configuration is.
func TestTheKubeletsConfigurationIsFoundInAnyUnit(t *testing.T) {
	for lines, isPlain := range map[string]bool{
		"ExecStart=/usr/bin/kubelet \\\n# it's off: --config=/old \\\n  --config=/c.yaml\n":                      true,
		"ExecStart=/usr/bin/kubelet \\\r\n  --config /c.yaml\r\n":                                                true,
		"ExecStart=/bin/sh -c 'exec /usr/bin/kubelet --config=/c.yaml'\n":                                        false,
		"Environment=NO_PROXY=" + strings.Repeat("a,", 2000) + "\nExecStart=/usr/bin/kubelet --config=/c.yaml\n": false,
		"Environment=A=b # don't\nEnvironment=C=--config=/c.yaml\nExecStart=/usr/bin/kubelet $C\n":               false,
	} {
		h, u := Host{Root: t.TempDir()}, unit{"FragmentPath": "/unit"}
		if err := os.WriteFile(h.Root+"/unit", []byte("[Service]\n"+lines), 0o600); err != nil {
			t.Fatal(err)
		}
		next := kubeletOf(u)
		if err := h.readNextCommand(next); isPlain && (err != nil || next.flag("config") != "/c.yaml") {
			t.Errorf("%q starts %q: %v", lines, next.args, err)
		}
		if found := h.settingFiles(u); !slices.Contains(found, "/c.yaml") || slices.Contains(found, "/old") {
			t.Errorf("%.99q has %q", lines, found)
		}
	}
}

func TestAValueMayHaveSpaces(t *testing.T) {
	for _, value := range []string{
		`--kubeconfig="/a b" -v`, `--kubeconfig '/a b'`, `"--kubeconfig=\"/a b\" -v"`, `'--kubeconfig "/a b"'`, "\"-v\r\n--kubeconfig='/a b'\"",
	} {
		text := "CRISHIM_ARGS=" + value + "\r\n"
		inUnit := split(service{}.variable("CRISHIM_ARGS", []string{text}))
		if got := serveArgs(text); got.flag("kubeconfig") != "/a b" || !slices.Equal(got, inUnit) {
			t.Errorf("%s: got %q, and in a unit %q", value, got, inUnit)
		}
	}
}

func TestVersion1OfTheRecordOpens(t *testing.T) {
	const installed = "KUBELET_EXTRA_ARGS=" + flag + endpoint + "\n"
	onNode(t, func(n *node) {
		n.must(n.remove())
		n.expect(containerd, kubeadm("", files{defaults: "# before\n"}))
	}, kubeadm("", files{defaults: installed, recordFile: `{"version": 1, "complete": true, "endpoint": "` + containerd + `", "files": [
		{"path": "/etc/default/kubelet", "kubelet": true, "original": "IyBiZWZvcmUK", "written": "` + digest([]byte(installed)) + `"}]}`}))
}
