package install

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
)

const startSteps = `  2. echo "mode: observe" >` + configFile + `
  3. systemctl enable --now crishim.socket crishim.service && crishim status
`

const manualSteps = `To do it by hand:
  1. Install crishim's package, and put any flags of "crishim serve" into CRISHIM_ARGS in ` + envFile + `.
` + startSteps + `  4. Set the kubelet's container runtime endpoint to ` + endpoint + `, and restart the kubelet.`

// bundle is a distribution that runs the kubelet and containerd in one unit.
type bundle struct {
	name, folder string
	units        []string
}

var bundles = []bundle{
	{"k3s", "k3s", []string{"k3s.service", "k3s-agent.service"}},
	{"RKE2", "rke2", []string{"rke2-server.service", "rke2-agent.service"}},
}

func (b bundle) config() string { return "/etc/rancher/" + b.folder + "/config.yaml" }

// steps has k3s's socket for both: RKE2 keeps that path.
func (b bundle) steps() string {
	return `To do it by hand:
  1. Install crishim's package, and write to ` + envFile + `:
       CRISHIM_ARGS=--runtime-endpoint /run/k3s/containerd/containerd.sock --kubeconfig /var/lib/rancher/` + b.folder + `/agent/kubelet.kubeconfig
     If the node's name is not its host name, add --node-name.
` + startSteps + `  4. Write to ` + b.config() + `.d/crishim.yaml:
       kubelet-arg+: ["container-runtime-endpoint=` + endpoint + `", "image-service-endpoint=` + endpoint + `"]
     Do not set the top-level container-runtime-endpoint, which turns the embedded containerd off.
  5. Drain the node, and restart whichever runs of ` + strings.Join(b.units, " and ") + `.`
}

const gkeSteps = `To try it on one Ubuntu node, until its next boot:
  1. Install crishim's package, and write to ` + envFile + `:
       CRISHIM_ARGS=--kubeconfig /var/lib/kubelet/kubeconfig
` + startSteps + `  4. In /etc/default/kubelet, set --container-runtime-endpoint=` + endpoint + `, and restart the kubelet.`

// Refusal is a node that the installer cannot change safely.
type Refusal struct{ Why, Steps string }

func (r *Refusal) Error() string { return strings.TrimSpace(r.Why + ".\n" + r.Steps) }

func refusal(why, steps string) error { return &Refusal{why, steps} }

func (h Host) withoutKubeletUnit(ctx context.Context) error {
	for _, b := range bundles {
		for _, name := range b.units {
			if u, _ := h.unit(ctx, name); u.loaded() {
				return refusal(b.name+" runs the kubelet and containerd as one, so a restart or a rollback would take the runtime down too", b.steps())
			}
		}
	}
	return refusal("systemd has no "+kubeletUnit, manualSteps)
}

// supported refuses the kubelets that must not be changed.
func (k *kubelet) supported() error {
	switch {
	case strings.HasPrefix(k.args[0], "/home/kubernetes/"):
		return refusal("GKE writes the kubelet's unit and flags anew at each boot, and repairs nodes that it finds changed", gkeSteps)
	case strings.HasSuffix(k.endpoint, "run/crio/crio.sock"):
		return refusal("the kubelet picks its source of container statistics by CRI-O's socket path, which crishim would hide", "")
	case k.byFlag && k.source == "":
		return refusal("--"+endpointFlag+" is in none of the files of "+kubeletUnit, manualSteps)
	}
	return nil
}

// kubeadmOverrides returns the file whose flags come last and outlast a kubeadm
// upgrade, which rewrites both kubeadm-flags.env and the configuration. It is
// empty on other nodes.
func (h Host) kubeadmOverrides(k *kubelet) (overrides string) {
	i := slices.IndexFunc(k.envFiles, isKubeadmFlags)
	if i < 0 || !strings.Contains(k.execStart, "$"+extraArgs) {
		return ""
	}
	for _, file := range k.envFiles[i+1:] {
		data, _ := h.read(file)
		if _, _, assigns := findValue(string(data), extraArgs); assigns || (overrides == "" && path.Base(file) == "kubelet") {
			overrides = file
		}
	}
	return overrides
}

func isKubeadmFlags(file string) bool { return path.Base(file) == "kubeadm-flags.env" }

// dropIn sorts after the files that people and tools number.
const dropIn = "zz-crishim.conf"

// pointAt returns the one change that gives the kubelet another endpoint.
func (h Host) pointAt(k *kubelet, target string) (change, error) {
	flag := "--" + endpointFlag + "=" + target
	config, _ := h.read(k.flag("config")) // findEndpoint has reported any error
	switch overrides := h.kubeadmOverrides(k); {
	case overrides != "" && (!k.byFlag || isKubeadmFlags(k.source)):
		return h.edit(overrides, func(text string) (string, error) {
			if hasFlag(text, target) {
				return text, nil
			}
			return addToVariable(text, extraArgs, flag, k.getenv(extraArgs)), nil
		})
	case k.byNodeadm() && (!k.byFlag || slices.Contains(k.envFiles, k.source)):
		return h.appendToCommand(k, flag)
	case k.byFlag:
		return h.edit(k.source, func(text string) (string, error) { return replaceFlag(text, k.endpoint, target), nil })
	case k.pid == 0 && config == nil: // whatever sets the node up has yet to write it
		return h.appendToCommand(k, flag)
	case k.flag("config-dir") != "":
		return h.edit(path.Join(k.flag("config-dir"), dropIn), func(string) (string, error) {
			return fmt.Sprintf("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n%s: %s\n", endpointKey, target), nil
		})
	case k.flag("config") != "":
		return h.edit(k.flag("config"), func(text string) (string, error) { return setKey(text, endpointKey, target) })
	}
	return change{}, refusal("the kubelet has neither --"+endpointFlag+" nor a configuration file", manualSteps)
}

// appendToCommand puts a flag last on the kubelet's command line, in a drop-in
// of its unit. That outlasts any rewriting of its flags and configuration.
func (h Host) appendToCommand(k *kubelet, flag string) (change, error) {
	file := path.Join(localUnits, kubeletUnit+".d", dropIn)
	s, err := h.readService(slices.DeleteFunc(slices.Clone(k.unitFiles), func(f string) bool { return f == file }))
	if err != nil {
		return change{}, err
	}
	return h.edit(file, func(string) (string, error) {
		return fmt.Sprintf("[Service]\nExecStart=\nExecStart=%s %s\n", s.execStart(), flag), nil
	})
}

// byNodeadm reports whether this is an EKS node, whose flags and configuration
// nodeadm writes anew at each boot.
func (k *kubelet) byNodeadm() bool { return strings.Contains(k.execStart, "$NODEADM_KUBELET_ARGS") }

// kubeconfig is empty if the kubelet has none, or if that is not known yet.
func (k *kubelet) kubeconfig() string {
	if k.byNodeadm() && k.flag("config") == "" {
		return "/var/lib/kubelet/kubeconfig"
	}
	return k.flag("kubeconfig")
}

// caveats lists what its operator should know of a kubelet.
func (k *kubelet) caveats() (notes []string) {
	if k.byNodeadm() && isCrishim(k.endpoint) && k.source == k.flag("config") {
		notes = append(notes, "nodeadm rewrites "+k.source+" at the next boot, and the kubelet then leaves crishim. To keep it, run crishim uninstall and crishim install")
	}
	if k.imageEndpoint != "" && !isCrishim(k.imageEndpoint) {
		notes = append(notes, "the kubelet's image service endpoint sends pulls past crishim, so it cannot cancel those of deleted pods")
	}
	if k.kubeconfig() == "" {
		notes = append(notes, "the kubelet has no --kubeconfig, so the rules that need the API watch will rest unless "+envFile+" gives one")
	}
	return notes
}
