//go:build linux

package node

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/rest"
)

const (
	planeIP  = "192.0.2.1"
	planeURL = "https://" + planeIP + ":6443"
	// apiServiceIP is the address of the Service "kubernetes", the first of serviceRange.
	apiServiceIP = "203.0.113.1"
)

// The control plane is the switch between the nodes, and the router between their pods.
// It has no route to anywhere else.
const switchScript = `
ip link add switch address 02:00:00:00:01:00 up type bridge
ip link set eth1 master switch up
echo 1 >/proc/sys/net/ipv4/ip_forward`

// PlaneOptions says what a control plane runs.
type PlaneOptions struct {
	// Name is the folder of its logs and of its nodes' logs, under the cache's runs.
	Name string
	Versions
	// Controllers adds the controller manager and the scheduler. Without them nothing
	// makes service accounts, so a pod needs none, and the role "view" stays empty.
	Controllers bool
	// APIServerFlags come after the API server's other flags.
	APIServerFlags []string
}

// ControlPlane is etcd and an API server on a machine of their own, which nodes can Join.
type ControlPlane struct {
	box
	PlaneOptions
	Tools Tools
	// API is an administrator's client.
	API *rest.RESTClient
	// Scheduler is nil without Controllers.
	APIServer, Scheduler *Service

	ca, admin *authority
}

// StartControlPlane takes some five seconds. Close it afterwards.
func StartControlPlane(tools Tools, options PlaneOptions) (*ControlPlane, error) {
	p := &ControlPlane{box: box{Hostname: "control-plane", IP: planeIP}, PlaneOptions: options, Tools: tools}
	p.Dir = filepath.Join(tools.Cache, "runs", options.Name)
	p.path = strings.Join([]string{tools.Bin(""), tools.kubeDir(options.Versions), systemPath}, ":")
	if err := errors.Join(os.RemoveAll(p.Dir), os.MkdirAll(p.Dir, 0o700), p.writeFiles()); err != nil {
		return nil, err
	}
	if err := p.open("sleep"); err != nil {
		return nil, err
	}
	if err := p.start(); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Close ends every process of the control plane, but not its nodes. Its logs stay.
func (p *ControlPlane) Close() { p.close() }

func (p *ControlPlane) writeFiles() (err error) {
	if p.ca, err = newAuthority(); err != nil {
		return err
	}
	if p.admin, err = p.ca.client(24*time.Hour, "admin", "system:masters"); err != nil {
		return err
	}
	serving, err := p.ca.server(planeIP, apiServiceIP)
	if err != nil {
		return err
	}
	return p.write(map[string]string{
		"ca.crt": string(p.ca.certificatePEM), "ca.key": string(p.ca.keyPEM), "serving.pem": serving.bundle(),
		"admin.pem": p.admin.bundle(), "admin.kubeconfig": p.kubeconfig(p.File("admin.pem")),
	})
}

func (p *ControlPlane) start() (err error) {
	if _, err := p.Run("sh", "-ec", switchScript); err != nil {
		return err
	}
	if p.API, err = coreClient(p.Config()); err != nil {
		return err
	}
	flags := []string{
		"--tls-cert-file", p.File("serving.pem"), "--tls-private-key-file", p.File("serving.pem"), "--kubelet-preferred-address-types", "InternalIP",
		"--kubelet-client-certificate", p.File("admin.pem"), "--kubelet-client-key", p.File("admin.pem"),
	}
	if !p.Controllers {
		flags = append(flags, "--disable-admission-plugins", "ServiceAccount")
	}
	if p.APIServer, err = p.serveAPI(p.API, append(flags, p.APIServerFlags...)...); err != nil {
		return err
	}
	err = Await(time.Minute, "the API server to be ready", func() error {
		return p.API.Get().AbsPath("/readyz").Do(context.Background()).Error()
	})
	if err != nil || !p.Controllers {
		return err
	}
	admin := "--kubeconfig=" + p.File("admin.kubeconfig")
	_, managerErr := p.Serve("kube-controller-manager", "kube-controller-manager", admin, "--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=200", "--kube-api-burst=200", "--flex-volume-plugin-dir=/run/volume-plugins",
		"--root-ca-file", p.File("ca.crt"), "--service-account-private-key-file", p.File("ca.key"))
	p.Scheduler, err = p.Serve("kube-scheduler", "kube-scheduler", admin, "--leader-elect=false", "--secure-port=0")
	return errors.Join(managerErr, err)
}

// Config returns an administrator's way from this process to the API server, with no limit on its rate.
// A client that ignores its Dial, as that of exec does, must run inside: see As.
func (p *ControlPlane) Config() *rest.Config {
	return &rest.Config{
		Host: planeURL, Dial: p.Dial, QPS: -1, WarningHandler: rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{CAData: p.ca.certificatePEM, CertData: p.admin.certificatePEM, KeyData: p.admin.keyPEM},
	}
}

// Dial connects from the control plane, which reaches every node and pod.
func (p *ControlPlane) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return dialIn(ctx, &p.box, network, address)
}

// AddUser makes credentials for As. The user has no rights until a role is bound to it.
func (p *ControlPlane) AddUser(name string) error {
	issued, err := p.ca.client(24*time.Hour, name)
	if err != nil {
		return err
	}
	return p.write(map[string]string{name + ".pem": issued.bundle(), name + ".kubeconfig": p.kubeconfig(p.File(name + ".pem"))})
}

// As prepares a command that runs inside, with the cache's tools on its PATH and
// the KUBECONFIG of a user: "admin", or one from AddUser.
func (p *ControlPlane) As(user string, args ...string) *exec.Cmd {
	command := p.Command(args...)
	command.Env = append(command.Env, "KUBECONFIG="+p.File(user+".kubeconfig"))
	return command
}

// kubeconfig is for the user whose certificate and key are in a file.
func (p *ControlPlane) kubeconfig(file string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
  "clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority-data": %q}}],
  "users": [{"name": "test", "user": {"client-certificate": %[3]q, "client-key": %[3]q}}],
  "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}`,
		planeURL, base64.StdEncoding.EncodeToString(p.ca.certificatePEM), file)
}
