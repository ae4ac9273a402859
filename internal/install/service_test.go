package install

import (
	"errors"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/daemon"
)

func TestAnUpgradeLeavesABusyCrishimServing(t *testing.T) {
	onNode(t, func(n *node) {
		n.must(n.install("observe"))
		n.put("/proc/self/exe", "a newer program")
		n.busy = true
		began := time.Now()
		n.must(n.install("enforce"))
		if n.processes != 1 || n.pending == nil || n.mode != "enforce" || n.starts != 2 || !strings.Contains(n.said.String(), "serves on") {
			n.Errorf("%d crishims and %d kubelets, pending: %v, mode %s, after:\n%s", n.processes, n.starts, n.pending, n.mode, &n.said)
		}
		if took := time.Since(began); took > changeOverLimit+2*steady {
			n.Errorf("it waited for %v", took)
		}
	}, plain)
}

func TestAPlainRelayIsNoSuccess(t *testing.T) {
	onNode(t, func(n *node) {
		if err := n.install(""); err == nil || !strings.Contains(err.Error(), "unknown flag: --bad") || n.starts != 1 {
			n.Errorf("%v, after %d starts of the kubelet", err, n.starts)
		}
	}, plain, files{envFile: "CRISHIM_ARGS=--bad\n"})

	onNode(t, func(n *node) {
		n.must(n.install(""))
		n.relay = "the state folder was a file"
		if n.must(n.install("")); n.relay != "" || n.starts != 2 {
			n.Errorf("after %d starts of the kubelet, the relay is %q", n.starts, n.relay)
		}
	}, plain)
}

func TestAConfigurationThatAnOlderPackageRefusesIsRolledBack(t *testing.T) {
	newer := Options{Config: []byte("mode: enforce\nnamespaces: {shop: {drain: true}}\n")}
	for _, busy := range []bool{false, true} {
		onNode(t, func(n *node) {
			n.older = true
			if n.must(n.install("enforce")); !strings.Contains(n.said.String(), "note: crishim 0.0.1 runs here from a package") {
				n.Error(&n.said)
			}
			before := n.snapshot()
			n.busy = busy
			if err := n.do(n.Install, newer, 0); err == nil || !strings.Contains(err.Error(), "upgrade the package") || n.mode != "enforce" || n.starts != 2 {
				n.Errorf("%v, in mode %s after %d starts of the kubelet", err, n.mode, n.starts)
			}
			n.expect(endpoint, before)
			n.older = false
			n.must(n.do(n.Install, newer, 0))
		}, plain, packaged)
	}

	// With no package, the process that refuses is only waiting to make way for this program.
	onNode(t, func(n *node) {
		n.must(n.install("enforce"))
		n.older, n.busy = true, true
		n.must(n.do(n.Install, newer, 0))
	}, plain)
}

func TestAnInstallDoesNotEnforceForAFileThatLostItsMode(t *testing.T) {
	for _, damaged := range []string{"", "keepLogs: true\n"} {
		onNode(t, func(n *node) {
			if err := n.install(""); !errors.Is(err, config.ErrNoMode) || n.get(configFile) != damaged {
				t.Errorf("%v, and the file is %q", err, n.get(configFile))
			}
			if n.must(n.install("enforce")); n.get(configFile) != damaged+"mode: enforce\n" {
				t.Errorf("the file is %q", n.get(configFile))
			}
		}, plain, files{configFile: damaged})
	}
}

func TestASystemdThatCannotRunTheUnitIsRefused(t *testing.T) {
	onNode(t, func(n *node) {
		n.systemd = 219
		before := n.snapshot()
		if err := n.install("observe"); !errors.Is(err, ErrUnchanged) || !strings.Contains(err.Error(), "needs 239") {
			n.Error(err)
		}
		if first := n.Doctor(n.Context())[0]; first.Level != Problem || !strings.Contains(first.Text, "systemd 219") {
			n.Error(first)
		}
		n.expect(containerd, before)
	}, plain)
}

const enforcing, exemption = "mode: enforce\n", "namespaces: {shop: observe}\n"

func TestAnInstallRefusesAFileThatWasCutOff(t *testing.T) {
	onNode(t, func(n *node) {
		n.must(n.install("enforce"))
		n.put(StateDir+"/config.last", enforcing+exemption)
		if err := n.install(""); !errors.Is(err, ErrUnchanged) || !strings.Contains(err.Error(), "cut off") {
			t.Error(err)
		}
		n.must(n.do(n.Install, Options{Config: []byte("mode: observe\n")}, 0))
	}, plain)
}

func TestAFileThatAnInstallBringsIsNotTakenForCutOff(t *testing.T) {
	for _, brought := range []string{enforcing, strings.TrimSpace(enforcing)} {
		for _, earlier := range []string{enforcing + exemption, enforcing + endsHere + "\n" + exemption} {
			onNode(t, func(n *node) {
				n.must(n.do(n.Install, Options{Config: []byte(earlier)}, 0))
				n.put(StateDir+"/config.last", earlier)
				n.must(n.do(n.Install, Options{Config: []byte(brought)}, 0))
				written := n.get(configFile)
				if cfg, err := config.Load(n.Root+configFile, nil); err != nil || cfg.CutFrom([]byte(earlier), daemon.RuleNames()) {
					t.Errorf("%q after %q: %v", written, earlier, err)
				}
				n.put(StateDir+"/config.last", written)
				if n.must(n.do(n.Install, Options{Config: []byte(brought)}, 0)); n.get(configFile) != written {
					t.Errorf("a second install made %q of %q", n.get(configFile), written)
				}
			}, plain)
		}
	}
}

func TestAFileInUTF16IsStillReadOnceItIsMarkedWhole(t *testing.T) {
	encode := func(text string) []byte {
		data, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(text))
		return data
	}
	whole := encode(enforcing + exemption)
	got := Host{Root: t.TempDir()}.asWhole(encode(enforcing), whole)
	if _, err := config.ParseFile(got, nil); err != nil || isCutFrom(got, whole) {
		t.Errorf("%q: %v", got, err)
	}
}

func TestARollbackHidesNoCutAndShowsNoneThatIsNotThere(t *testing.T) {
	for last, wantCut := range map[string]bool{enforcing: false, enforcing + exemption: true} {
		onNode(t, func(n *node) {
			n.must(n.install("enforce"))
			n.put(StateDir+"/config.last", last)
			n.crashes = true
			if err := n.do(n.Install, Options{Config: []byte(enforcing + exemption)}, 0); err == nil {
				t.Fatal("it was not rolled back")
			}
			if got := n.get(configFile); !strings.HasPrefix(got, enforcing) || isCutFrom([]byte(got), []byte(enforcing+exemption)) != wantCut {
				t.Errorf("with %q last in force, the file is %q", last, got)
			}
		}, plain)
	}
}

func TestAnInstallAddsTheModeToYAMLOrJSON(t *testing.T) {
	for _, text := range []string{"{}", "{}\n", "# nothing\n", `{"keepLogs": true}`, "{\n  \"keepLogs\": true\n}\n", "---\nkeepLogs: true\n", "namespaces:\n  shop:\n    mode: observe"} {
		added, err := configuration([]byte(text), Options{Mode: "enforce"})
		if cfg, _ := config.ParseFile([]byte(added), nil); err != nil || cfg.Mode != config.Enforce {
			t.Errorf("%q became %q: %v", text, added, err)
		}
	}
}
