//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/crishim/crishim/internal/daemon"
)

const unitSocket = "/run/crishim/crishim.sock"

// The unit can see into neither home folders nor /tmp, where the node's files may be.
const unitScript = `
mkdir -p /etc/crishim /etc/systemd/system/crishim.service.d
cp "$1" /usr/bin/crishim
cp "$NODE"/units/crishim.service "$NODE"/units/crishim.socket /etc/systemd/system/
cp "$NODE/crishim.yaml" /etc/crishim/config.yaml
cp "$NODE/crishim.pem" /etc/crishim/
sed "s|$NODE|/etc/crishim|g" "$NODE/crishim.kubeconfig" >/etc/crishim/kubeconfig
ln -s lib/crishim "$NODE/state"`

// StartUnit is for a node with Systemd. It runs crishim under the units that
// the packages install, with the watch, and starts the kubelet on its socket.
func (n *Node) StartUnit() error {
	// The node has a /tmp of its own, and the checkout may be under the machine's.
	if err := os.CopyFS(n.File("units"), os.DirFS(n.Tools.Checkout+"/deploy/systemd")); err != nil {
		return err
	}
	if _, err := n.Run("sh", "-ec", unitScript, "sh", n.Tools.Bin("crishim")); err != nil {
		return err
	}
	if err := n.RestartUnit(""); err != nil {
		return err
	}
	n.Kubelet = n.service("kubelet", n.Ready, append(n.KubeletArgs(), "--container-runtime-endpoint", "unix://"+unitSocket)...)
	return n.Kubelet.Start()
}

// RestartUnit restarts that crishim, with lines of a drop-in for its [Service].
func (n *Node) RestartUnit(dropIn string) error {
	content := fmt.Sprintf("[Service]\nStandardOutput=append:%s\nEnvironment=%q\n%s\n",
		n.File("crishim.log"), "CRISHIM_ARGS=--kubeconfig /etc/crishim/kubeconfig --node-name node", dropIn)
	if err := os.WriteFile(n.Inside("/etc/systemd/system/crishim.service.d/test.conf"), []byte(content), 0o600); err != nil {
		return err
	}
	if _, err := n.Run("sh", "-ec", "systemctl daemon-reload; systemctl restart crishim"); err != nil {
		return err
	}
	return Await(time.Minute, "crishim.service", func() error {
		status, err := daemon.FetchStatus(context.Background(), n.Inside(unitSocket))
		if err == nil && status.Watch == "down" {
			err = errors.New("the watch is down")
		}
		return err
	})
}
