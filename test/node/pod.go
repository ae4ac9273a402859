//go:build linux

package node

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/crishim/crishim/internal/journal"
)

// Pod is a pod on a node.
type Pod struct {
	Life
	Spec PodSpec
	// Object is the pod as it was created.
	Object *corev1.Pod

	node   *Node
	dir    string
	closed atomic.Bool
}

// Create creates a pod, and its namespace if need be. Close it afterwards.
func (n *Node) Create(spec PodSpec) (*Pod, error) {
	dir, err := os.MkdirTemp(n.Dir, "pod-")
	if err != nil {
		return nil, err
	}
	p := &Pod{Spec: spec, Object: spec.object(n.Hostname, dir).DeepCopy(), node: n, dir: dir} // the reply is read into it, and pods may share a spec
	for _, c := range spec.Containers {
		if err := syscall.Mkfifo(p.File(c.Name), 0o600); err != nil {
			return nil, err
		}
		go p.listen(c.Name)
	}
	if spec.Namespace != "" {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: spec.Namespace}}
		if err := n.API.Post().Resource("namespaces").Body(namespace).Do(context.Background()).Error(); err != nil && !apierrors.IsAlreadyExists(err) {
			return nil, err
		}
	}
	return p, n.API.Post().Namespace(p.Object.Namespace).Resource("pods").Body(p.Object).Do(context.Background()).Into(p.Object)
}

// File returns the path of a file that the pod's containers see under /life.
func (p *Pod) File(name string) string { return filepath.Join(p.dir, name) }

// listen takes each run of a container in turn. Opening waits for the next one.
func (p *Pod) listen(container string) {
	for !p.closed.Load() {
		fifo, err := os.Open(p.File(container))
		if err != nil {
			return
		}
		started := false
		for lines := bufio.NewScanner(fifo); lines.Scan(); {
			started = started || lines.Text() == Started
			p.Note(container, lines.Text())
		}
		if _ = fifo.Close(); started {
			p.Note(container, Died)
		}
	}
}

// Close stops listening to the pod.
func (p *Pod) Close() {
	p.closed.Store(true)
	for _, c := range p.Spec.Containers {
		if fifo, err := os.OpenFile(p.File(c.Name), os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil {
			_ = fifo.Close()
		}
	}
	_ = os.RemoveAll(p.dir)
}

// Await returns when, since Mark, a container first reported an event.
func (p *Pod) Await(container, event string, limit time.Duration) (at time.Time, err error) {
	err = Await(limit, container+" to report "+event, func() error {
		if times := p.Times(container, event); len(times) > 0 {
			at = times[0]
			return nil
		}
		return fmt.Errorf("so far: %v", &p.Life)
	})
	return at, err
}

// AwaitStart waits for the containers to run, and for the kubelet to know it.
func (p *Pod) AwaitStart() error {
	const limit = 2 * time.Minute
	settles := true
	for _, c := range p.Spec.Containers {
		if settles = settles && !c.Unstarted && c.PostStart == nil && c.Script == ""; !c.Unstarted {
			if _, err := p.Await(c.Name, Started, limit); err != nil {
				return err
			}
		}
	}
	if !settles {
		return nil
	}
	return Await(limit, "the pod to be Running", func() error {
		pod, err := p.Get()
		if err == nil && pod.Status.Phase != corev1.PodRunning {
			err = errors.New("it is " + string(pod.Status.Phase))
		}
		return err
	})
}

// Get reads the pod from the API server.
func (p *Pod) Get() (*corev1.Pod, error) {
	var pod corev1.Pod
	return &pod, p.node.API.Get().Namespace(p.Object.Namespace).Resource("pods").Name(p.Object.Name).Do(context.Background()).Into(&pod)
}

// Delete deletes the pod with its own grace, and Marks the time.
func (p *Pod) Delete() error { return p.DeleteWith(p.Spec.Grace) }

// DeleteWith is Delete with another grace. 0 forces it.
func (p *Pod) DeleteWith(grace int64) error {
	p.Mark()
	return p.node.API.Delete().Namespace(p.Object.Namespace).Resource("pods").Name(p.Object.Name).
		Body(&metav1.DeleteOptions{GracePeriodSeconds: &grace}).Do(context.Background()).Error()
}

// Evict is Delete through the eviction API, as kubectl drain does it.
func (p *Pod) Evict() error {
	p.Mark()
	eviction := fmt.Appendf(nil, `{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}}`, p.Object.Name)
	return p.node.API.Post().Namespace(p.Object.Namespace).Resource("pods").Name(p.Object.Name).SubResource("eviction").
		SetHeader("Content-Type", "application/json").Body(eviction).Do(context.Background()).Error()
}

// Patch applies a strategic merge patch to the pod, or to a subresource of it.
func (p *Pod) Patch(patch string, subresource ...string) error {
	return p.node.API.Patch(types.StrategicMergePatchType).Namespace(p.Object.Namespace).Resource("pods").Name(p.Object.Name).
		SubResource(subresource...).Body([]byte(patch)).Do(context.Background()).Error()
}

// Debug leaves a sleep running in an ephemeral container, as kubectl debug can.
func (p *Pod) Debug() error {
	const debugger = `{"spec": {"ephemeralContainers": [{"name": "debugger-x7k2p", "image": %q, "imagePullPolicy": "Never", "command": ["sleep", "3600"]}]}}`
	if err := p.Patch(fmt.Sprintf(debugger, Busybox), "ephemeralcontainers"); err != nil {
		return err
	}
	_, err := p.AwaitStatus(time.Minute, "the debugger to run", func(s corev1.PodStatus) bool {
		return len(s.EphemeralContainerStatuses) > 0 && s.EphemeralContainerStatuses[0].State.Running != nil
	})
	return err
}

// AwaitStatus waits for a status that has reached something, and returns the last that it saw.
func (p *Pod) AwaitStatus(limit time.Duration, what string, reached func(corev1.PodStatus) bool) (status corev1.PodStatus, err error) {
	err = Await(limit, what, func() error {
		time.Sleep(200 * time.Millisecond)
		pod, err := p.Get()
		if status = pod.Status; err == nil && !reached(status) {
			err = errors.New(status.String())
		}
		return err
	})
	return status, err
}

// Records returns what the node's crishim has logged of the pod.
func (p *Pod) Records() (records []journal.Record, err error) {
	reader := journal.NewReader(p.node.File("state"))
	defer reader.Close()
	err = reader.Read(func(record journal.Record) error {
		if record.UID == string(p.Object.UID) {
			records = append(records, record)
		}
		return nil
	})
	return records, err
}

// AwaitGone waits until the API server no longer has the pod.
func (p *Pod) AwaitGone(limit time.Duration) error {
	return Await(limit, "the pod to be gone", func() error {
		if pod, err := p.Get(); !apierrors.IsNotFound(err) && (err != nil || pod.UID == p.Object.UID) {
			time.Sleep(200 * time.Millisecond)
			return errors.Join(errors.New("it is still there"), err)
		}
		return nil
	})
}
