//go:build linux

package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/daemon"
)

// RuntimeSocket is containerd's socket, inside the node.
const RuntimeSocket = "/run/containerd/containerd.sock"

// Options says what a node runs.
type Options struct {
	// Name is the folder of its logs, under the cache's runs.
	Name string
	Versions
	// Crishim puts crishim before containerd, on a socket that is held open
	// across its restarts, as systemd does. Binary replaces the checkout's build.
	Crishim bool
	Binary  string
	Watch   bool
	Config  string
	// NoKubelet starts only containerd, and crishim if that is asked for.
	NoKubelet bool
	// Systemd makes systemd PID 1, and leaves starting the kubelet to the caller.
	Systemd bool
}

// Node is a running node.
type Node struct {
	box
	Options
	Tools Tools
	// API is an administrator's client.
	API *rest.RESTClient

	Runtime, APIServer, Kubelet, Proxy *Service

	ca      *authority
	closers []func()
}

// Start boots a node, which takes some ten seconds. Close it afterwards.
func Start(tools Tools, options Options) (*Node, error) {
	ca, err := newAuthority()
	if err != nil {
		return nil, err
	}
	n := &Node{box: box{Hostname: "node", IP: nodeIP}, Options: options, Tools: tools, ca: ca}
	if err := n.boot(n.startRuntime, n.startAPIServer, n.startCrishim, n.startKubelet); err != nil {
		return nil, err
	}
	return n, nil
}

// boot makes the node's files and namespaces, and takes the steps. If one fails, it closes the node.
func (n *Node) boot(steps ...func() error) error {
	n.Dir = filepath.Join(n.Tools.Cache, "runs", n.Name)
	n.path = strings.Join([]string{
		filepath.Join(n.Tools.Cache, "containerd-"+n.Containerd), n.Tools.kubeDir(n.Versions), systemPath, n.Tools.Bin(""),
	}, ":")
	if !n.Systemd { // where the crishim under test is the installed one
		n.path = n.Tools.Bin("") + ":" + n.path
	}
	if err := errors.Join(os.RemoveAll(n.Dir), os.MkdirAll(n.Dir, 0o700), n.writeFiles()); err != nil {
		return err
	}
	if err := n.open(map[bool]string{true: "systemd", false: "sleep"}[n.Systemd]); err != nil {
		return err
	}
	for _, step := range steps {
		if err := step(); err != nil {
			n.Close()
			return err
		}
	}
	return nil
}

// Close ends every process of the node. Its logs stay.
func (n *Node) Close() {
	n.close()
	for _, closer := range n.closers {
		closer()
	}
}

// KubeBin returns the path of a Kubernetes program.
func (n *Node) KubeBin(name string) string { return n.Tools.KubeBin(n.Versions, name) }

// Socket is the one that the kubelet dials.
func (n *Node) Socket() string {
	if n.Crishim {
		return n.File("crishim.sock")
	}
	return RuntimeSocket
}

func (n *Node) startRuntime() error {
	n.Runtime = n.service("containerd", func() error {
		_, err := daemon.Probe(context.Background(), n.Inside(RuntimeSocket))
		return err
	}, "containerd", "--config", n.File("containerd.toml"))
	if err := n.Runtime.Start(); err != nil {
		return err
	}
	_, err := n.Run("ctr", "-n", "k8s.io", "images", "import", n.File("image.tar"))
	return err
}

func (n *Node) startAPIServer() (err error) {
	if n.NoKubelet {
		return nil
	}
	n.API, err = coreClient(&rest.Config{Host: apiURL, BearerToken: adminToken, TLSClientConfig: rest.TLSClientConfig{Insecure: true}, Dial: n.DialFromNode})
	if err != nil {
		return err
	}
	n.APIServer, err = n.serveAPI(n.API, append(n.featureGates(), "--cert-dir", "/run/apiserver", "--bind-address", "127.0.0.1",
		"--token-auth-file", n.File("tokens.csv"), "--disable-admission-plugins", "ServiceAccount")...)
	return err
}

func (n *Node) startCrishim() error {
	if !n.Crishim {
		return nil
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: n.Socket(), Net: "unix"})
	if err != nil {
		return err
	}
	socket, err := listener.File()
	if err != nil {
		return err
	}
	n.closers = append(n.closers, func() { _, _ = socket.Close(), listener.Close() })
	n.Proxy = n.service("crishim", func() error {
		status, err := n.Status()
		if err == nil && status.Watch == "down" && n.APIServer.pid != 0 {
			err = errors.New("the watch is down")
		}
		return err
	}, "sh", "-c", `LISTEN_PID=$$ LISTEN_FDS=1 exec "$@"`, "sh", cmp.Or(n.Binary, "crishim"), "serve",
		"--config", n.File("crishim.yaml"), "--state-dir", n.File("state"))
	if n.Watch {
		n.Proxy.Args = append(n.Proxy.Args, "--kubeconfig", n.File("crishim.kubeconfig"), "--node-name", n.Hostname)
	}
	n.Proxy.files = []*os.File{socket}
	return n.Proxy.Start()
}

// Status asks the node's crishim.
func (n *Node) Status() (daemon.Status, error) {
	return daemon.FetchStatus(context.Background(), n.Socket())
}

// KubeletArgs is the kubelet's command line, but for its runtime.
func (n *Node) KubeletArgs() []string {
	args := []string{n.KubeBin("kubelet"), "--config", n.File("kubelet.yaml"), "--kubeconfig", n.File("kubelet.kubeconfig"), "--node-ip", n.IP, "-v", "2"}
	return append(args, n.featureGates()...)
}

func (n *Node) startKubelet() error {
	if n.NoKubelet || n.Systemd {
		return nil
	}
	n.Kubelet = n.service("kubelet", n.Ready, append(n.KubeletArgs(), "--container-runtime-endpoint", "unix://"+n.Socket())...)
	return n.Kubelet.Start()
}

// Ready is nil if the API server has the node as Ready.
func (n *Node) Ready() error {
	var object corev1.Node
	if err := n.API.Get().Resource("nodes").Name(n.Hostname).Do(context.Background()).Into(&object); err != nil {
		return err
	}
	for _, condition := range object.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			return nil
		}
	}
	return fmt.Errorf("the node is not Ready: %v", object.Status.Conditions)
}

// Listen serves a port on the node's loopback.
func (n *Node) Listen() (net.Listener, error) {
	return inNetwork(&n.box, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") })
}
