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

const k3sSteps = `To do it by hand:
  1. Install crishim's package, and write to ` + envFile + `:
       CRISHIM_ARGS=--runtime-endpoint /run/k3s/containerd/containerd.sock --kubeconfig /var/lib/rancher/k3s/agent/kubelet.kubeconfig
` + startSteps + `  4. Write to ` + k3sConfig + `.d/crishim.yaml, and restart k3s:
       kubelet-arg+: ["container-runtime-endpoint=` + endpoint + `", "image-service-endpoint=` + endpoint + `"]
     Do not set the top-level container-runtime-endpoint, which turns the embedded containerd off.`

const gkeSteps = `To try it on one Ubuntu node, until its next boot:
  1. Install crishim's package, and write to ` + envFile + `:
       CRISHIM_ARGS=--kubeconfig /var/lib/kubelet/kubeconfig
` + startSteps + `  4. In /etc/default/kubelet, set --container-runtime-endpoint=` + endpoint + `, and restart the kubelet.`

const k3sConfig = "/etc/rancher/k3s/config.yaml"

// Refusal is a node that the installer cannot change safely.
type Refusal struct{ Why, Steps string }

func (r *Refusal) Error() string { return strings.TrimSpace(r.Why + ".\n" + r.Steps) }

func refusal(why, steps string) error { return &Refusal{why, steps} }

func (h Host) withoutKubeletUnit(ctx context.Context) error {
	for _, name := range []string{"k3s.service", "k3s-agent.service"} {
		if u, _ := h.unit(ctx, name); u.loaded() {
			return refusal(name+" runs the kubelet and containerd as one, so a restart or a rollback would take the runtime down too", k3sSteps)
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
	switch overrides := h.kubeadmOverrides(k); {
	case overrides != "" && (!k.byFlag || isKubeadmFlags(k.source)):
		return h.edit(overrides, func(text string) (string, error) {
			if hasFlag(text, target) {
				return text, nil
			}
			return addToVariable(text, extraArgs, flag, k.getenv(extraArgs)), nil
		})
	case k.byFlag:
		return h.edit(k.source, func(text string) (string, error) { return replaceFlag(text, k.endpoint, target), nil })
	case k.flag("config-dir") != "":
		return h.edit(path.Join(k.flag("config-dir"), dropIn), func(string) (string, error) {
			return fmt.Sprintf("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n%s: %s\n", endpointKey, target), nil
		})
	case k.flag("config") != "":
		return h.edit(k.flag("config"), func(text string) (string, error) { return setKey(text, endpointKey, target) })
	}
	return change{}, refusal("the kubelet has neither --"+endpointFlag+" nor a configuration file", manualSteps)
}

// caveats lists what its operator should know of a kubelet.
func (k *kubelet) caveats() (notes []string) {
	if !k.byFlag && k.flag("config-dir") == "" && k.getenv("NODEADM_KUBELET_ARGS") != "" {
		notes = append(notes, "nodeadm rewrites the kubelet's configuration at each boot. To keep crishim, set spec.kubelet.config."+endpointKey+" in the NodeConfig")
	}
	if k.imageEndpoint != "" && !isCrishim(k.imageEndpoint) {
		notes = append(notes, "the kubelet's image service endpoint sends pulls past crishim, so it cannot cancel those of deleted pods")
	}
	if k.flag("kubeconfig") == "" {
		notes = append(notes, "the kubelet has no --kubeconfig, so the rules that need the API watch will rest")
	}
	return notes
}
