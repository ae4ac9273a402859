//go:build linux

package compat

import (
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/crishim/crishim/test/memapi"
	mem "github.com/crishim/crishim/test/memruntime"
)

// node is the program under test, between a model kubelet and the in-memory runtime.
type node struct {
	*testing.T
	dir, metricsAddress string
	runtime             *mem.Runtime
	api                 *memapi.API
	kubelet             mem.Kubelet

	mu     sync.Mutex
	events []string // such as "web/app term"
}

// newNode has no crishim until serve is called.
func newNode(t *testing.T) *node {
	dir, err := os.MkdirTemp("", "compat") // short enough for a socket's path
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	n := &node{T: t, dir: dir, runtime: mem.New(), api: memapi.New()}
	n.runtime.Report = func(pod, container, event string) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.events = append(n.events, fmt.Sprintf("%s/%s %s", pod, container, event))
	}
	stop, err := n.runtime.Serve(dir + "/runtime.sock")
	must(t, err)
	t.Cleanup(stop)
	n.dial("runtime.sock")
	return n
}

func (n *node) dial(socket string) {
	conn, err := mem.Dial(n.dir + "/" + socket)
	must(n.T, err)
	n.Cleanup(func() { _ = conn.Close() })
	n.kubelet = mem.NewKubelet(conn)
}

// watchFlags starts an API server, and returns the flags that name it.
func (n *node) watchFlags() []string {
	server := httptest.NewTLSServer(n.api)
	n.Cleanup(server.Close)
	write(n.T, n.dir+"/kubeconfig", string(memapi.Kubeconfig(server.URL, "token")))
	return []string{"--kubeconfig", n.dir + "/kubeconfig", "--node-name", "node"}
}

// serve starts crishim with the flags that cd95766's unit and installer gave
// it, and points the kubelet at it.
func (n *node) serve(config string, flags ...string) {
	n.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(n.T, err)
	n.metricsAddress = free.Addr().String()
	must(n.T, free.Close())
	write(n.T, n.dir+"/config.yaml", config)
	if _, refusal, _ := run(n.T, "check", n.dir+"/config.yaml"); strings.Contains(refusal, "does not set the node's mode") {
		write(n.T, n.dir+"/config.yaml", config+"\nmode: enforce\n") // the changelog's upgrade step
	}
	log, err := os.Create(n.dir + "/stderr")
	must(n.T, err)
	defer log.Close()
	command := exec.Command(*program, append([]string{
		"serve", "--config", n.dir + "/config.yaml", "--observe-on-bad-config", "--runtime-endpoint=" + n.dir + "/runtime.sock",
		"--metrics-address=" + n.metricsAddress, "--listen", n.dir + "/crishim.sock", "--state-dir", n.dir + "/state",
	}, flags...)...)
	command.Stderr = log
	must(n.T, command.Start())
	n.Cleanup(func() {
		_, _ = command.Process.Kill(), command.Wait()
		if n.Failed() {
			n.Logf("crishim said:\n%s\nthe runtime saw %q", read(n.T, log.Name()), n.seen())
		}
	})
	await(n.T, "a healthy crishim", func() bool {
		_, _, code := run(n.T, "status", "--listen", n.dir+"/crishim.sock")
		return code == 0
	})
	n.dial("crishim.sock")
}

func (n *node) status() string {
	n.Helper()
	return output(n.T, "status", "--listen", n.dir+"/crishim.sock", "-o", "json")
}

func (n *node) start(pod mem.Pod) *mem.Pod {
	n.Helper()
	running, err := n.kubelet.Run(n.Context(), pod)
	must(n.T, err)
	return running
}

func (n *node) seen() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.events)
}

// inOrder waits for the events, and checks that they came in this order.
func (n *node) inOrder(events ...string) {
	n.Helper()
	var places []int
	for _, event := range events {
		await(n.T, event, func() bool { return slices.Contains(n.seen(), event) })
		places = append(places, slices.Index(n.seen(), event))
	}
	if !slices.IsSorted(places) {
		n.Errorf("these came in another order: %q", events)
	}
}

// object is a pod as the API server has it.
func object(pod *mem.Pod) *corev1.Pod {
	object := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: types.UID(pod.UID), Annotations: pod.Annotations}}
	for _, c := range pod.Containers {
		object.Spec.Containers = append(object.Spec.Containers, corev1.Container{Name: c.Name})
	}
	return object
}
