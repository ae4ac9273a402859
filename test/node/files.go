//go:build linux

package node

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

const (
	systemPath   = "/usr/sbin:/usr/bin:/sbin:/bin"
	serviceRange = "203.0.113.0/24"
	apiURL       = "https://127.0.0.1:6443"
	nodeIP       = "192.0.2.2"
	adminToken   = "test-token"
)

const kubeletBaseConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
failSwapOn: false
failCgroupV1: false
oomScoreAdj: 0
resolvConf: ""
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
volumeStatsAggPeriod: 2s
evictionHard: {memory.available: 100Mi}
`

const kubeletConfig = kubeletBaseConfig + `authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
`

const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %q
  restrict_oom_score_adj = true
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = %q
    conf_dir = %q
`

const cniConfig = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
  "isGateway": true, "ipam": {"type": "host-local", "subnet": "198.51.100.0/24"}}]}`

// Kubeconfig returns a kubeconfig for the node's API server, with user as the
// JSON of its credentials.
func Kubeconfig(user string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "t",
  "clusters": [{"name": "t", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}],
  "users": [{"name": "t", "user": %s}], "contexts": [{"name": "t", "context": {"cluster": "t", "user": "t"}}]}`, apiURL, user)
}

func (n *Node) writeFiles() error {
	image, err := NewImage(n.Tools, "")
	if err != nil {
		return err
	}
	certificate := func(file string) string {
		return Kubeconfig(fmt.Sprintf(`{"client-certificate": %[1]q, "client-key": %[1]q}`, n.File(file)))
	}
	err = errors.Join(os.Mkdir(n.File("cni"), 0o700), n.IssueCertificate("kubelet.pem", 24*time.Hour), n.IssueCertificate("crishim.pem", 24*time.Hour))
	return errors.Join(err, n.write(map[string]string{
		"kubelet.yaml":       kubeletConfig,
		"containerd.toml":    fmt.Sprintf(containerdConfig, Busybox, n.Tools.Bin(""), n.File("cni")),
		"cni/pods.conflist":  cniConfig,
		"crishim.yaml":       WithMode(n.Config),
		"image.tar":          string(image.archive()),
		"tokens.csv":         adminToken + ",admin,admin,system:masters\n",
		"ca.crt":             string(n.ca.certificatePEM),
		"ca.key":             string(n.ca.keyPEM),
		"admin.kubeconfig":   Kubeconfig(fmt.Sprintf(`{"token": %q}`, adminToken)),
		"kubelet.kubeconfig": certificate("kubelet.pem"),
		"crishim.kubeconfig": certificate("crishim.pem"),
	}))
}

// WithMode makes a whole configuration file of some lines. It enforces unless they set the mode.
func WithMode(config string) string {
	if strings.Contains("\n"+config, "\nmode:") {
		return config
	}
	return config + "\nmode: enforce\n"
}
