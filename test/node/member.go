//go:build linux

package node

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// mostMembers is how many blocks of 32 addresses the pods' network has.
const mostMembers = 8

const memberCNI = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
  "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": %q}}]}`

const memberKubeletUnit = `[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=%s $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
Restart=always
RestartSec=1
StandardOutput=append:%s
`

// AddNode boots node-NUMBER, a machine under systemd that is laid out as kubeadm lays one out.
// The cluster does not know of it until it Joins. Close it afterwards.
func (p *ControlPlane) AddNode(number int) (*Node, error) {
	if number < 1 || number > mostMembers {
		return nil, fmt.Errorf("a node's number is 1 to %d, not %d", mostMembers, number)
	}
	name := fmt.Sprintf("node-%d", number)
	n := &Node{
		box:     box{Hostname: name, IP: fmt.Sprintf("192.0.2.%d", 10+number)},
		Options: Options{Name: filepath.Join(p.Name, name), Versions: p.Versions, Systemd: true},
		Tools:   p.Tools, API: p.API, ca: p.ca,
	}
	pods := fmt.Sprintf("198.51.100.%d/27", 32*(number-1))
	connect := func() error { return p.connect(n, pods) }
	layOut := func() error { return p.layOut(n) }
	startKubeProxy := func() error {
		_, err := n.Serve("kube-proxy", kubeProxy("--kubeconfig="+p.File("admin.kubeconfig"))...)
		return err
	}
	if err := n.boot(connect, n.startRuntime, layOut, startKubeProxy); err != nil {
		return nil, err
	}
	return n, nil
}

// connect plugs the far end of the node's eth0 into the switch, and routes the addresses of its pods to it.
func (p *ControlPlane) connect(n *Node, pods string) error {
	// Only from outside can both namespaces be named.
	move := exec.Command("nsenter", "--target", strconv.Itoa(n.init), "--net", "ip", "link", "set", "eth1", "netns", strconv.Itoa(p.init), "name", n.Hostname)
	if out, err := move.CombinedOutput(); err != nil {
		return fmt.Errorf("connect %s: %w: %s", n.Hostname, err, out)
	}
	_, planeErr := p.Run("sh", "-ec", `ip link set "$1" master switch up; ip route add "$2" via "$3"`, "sh", n.Hostname, pods, n.IP)
	_, nodeErr := n.Run("ip", "route", "add", "default", "via", planeIP)
	return errors.Join(planeErr, nodeErr, n.write(map[string]string{"cni/pods.conflist": fmt.Sprintf(memberCNI, pods)}))
}

func (p *ControlPlane) layOut(n *Node) (err error) {
	const certificate = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	// As on a kubeadm node, the kubelet serves only those whom the API server authorises.
	config := kubeletBaseConfig + "authentication: {x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}}\n"
	for path, content := range map[string]string{
		certificate:                                      n.Read("kubelet.pem"),
		"/etc/kubernetes/pki/ca.crt":                     n.Read("ca.crt"),
		"/etc/kubernetes/kubelet.conf":                   p.kubeconfig(certificate),
		"/var/lib/kubelet/config.yaml":                   config,
		"/var/lib/kubelet/kubeadm-flags.env":             `KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix://` + RuntimeSocket + ` --node-ip=` + n.IP + ` -v=2"` + "\n",
		"/etc/systemd/system/kubelet.service":            fmt.Sprintf(memberKubeletUnit, n.KubeBin("kubelet"), n.File("kubelet.log")),
		"/etc/systemd/system/crishim.service.d/log.conf": "[Service]\nStandardOutput=append:" + n.File("crishim.log") + "\n",
	} {
		err = errors.Join(err, n.WriteInside(path, content))
	}
	return err
}

// WriteInside writes a file at a path inside the node, and makes its folder.
func (n *Node) WriteInside(path, content string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(n.Inside(path)), 0o755), os.WriteFile(n.Inside(path), []byte(content), 0o600))
}

// Join starts the kubelet of a node from AddNode, with further flags such as
// --node-labels, and waits for its Node to be Ready.
func (n *Node) Join(kubeletFlags ...string) error {
	if err := n.WriteInside("/etc/default/kubelet", fmt.Sprintf("KUBELET_EXTRA_ARGS=%q\n", strings.Join(kubeletFlags, " "))); err != nil {
		return err
	}
	if _, err := n.Run("sh", "-ec", "systemctl daemon-reload; systemctl start kubelet"); err != nil {
		return err
	}
	return Await(time.Minute, n.Hostname+" (see "+n.File("kubelet.log")+")", n.Ready)
}
