package memruntime

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Ignores is the Drain of a container that does not heed SIGTERM.
const Ignores time.Duration = -1

// Pod is a pod to run, and once it runs has the IDs.
type Pod struct {
	// Namespace, UID and Grace default to "default", one made from the name, and 30.
	Namespace, Name, UID string
	Grace                int64
	Labels, Annotations  map[string]string
	Containers           []Container

	Sandbox string
	Config  *cri.PodSandboxConfig
	IDs     map[string]string
}

// Container is one container of a Pod.
type Container struct {
	Name string
	// Drain is how long it takes from SIGTERM to its exit with Code.
	Drain   time.Duration
	Code    int
	PreStop *corev1.LifecycleHandler
	// Edit, if set, has the last word on its configuration.
	Edit func(*cri.ContainerConfig)
}

// ExecHook is a hook that takes a while.
func ExecHook(takes time.Duration) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sleep", takes.String()}}}
}

// Kubelet makes the calls that a kubelet does, in its order and with its labels.
type Kubelet struct {
	cri.RuntimeServiceClient
	cri.ImageServiceClient
}

// NewKubelet calls through conn.
func NewKubelet(conn grpc.ClientConnInterface) Kubelet {
	return Kubelet{cri.NewRuntimeServiceClient(conn), cri.NewImageServiceClient(conn)}
}

func (p *Pod) identity() map[string]string {
	return map[string]string{"io.kubernetes.pod.name": p.Name, "io.kubernetes.pod.namespace": p.Namespace, "io.kubernetes.pod.uid": p.UID}
}

// Run starts a pod.
func (k Kubelet) Run(ctx context.Context, p Pod) (*Pod, error) {
	p.Namespace, p.Grace, p.IDs = cmp.Or(p.Namespace, "default"), cmp.Or(p.Grace, 30), map[string]string{}
	p.UID = cmp.Or(p.UID, fmt.Sprintf("%.18x", sha256.Sum256([]byte(p.Namespace+"/"+p.Name))))
	labels := p.identity()
	maps.Copy(labels, p.Labels)
	p.Config = &cri.PodSandboxConfig{
		Metadata:     &cri.PodSandboxMetadata{Name: p.Name, Namespace: p.Namespace, Uid: p.UID},
		LogDirectory: fmt.Sprintf("/var/log/pods/%s_%s_%s", p.Namespace, p.Name, p.UID), Labels: labels, Annotations: p.Annotations,
	}
	reply, err := k.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: p.Config})
	p.Sandbox = reply.GetPodSandboxId()
	for _, c := range p.Containers {
		if err == nil {
			err = k.Start(ctx, &p, c)
		}
	}
	return &p, err
}

// Start creates and starts one container of a pod.
func (k Kubelet) Start(ctx context.Context, p *Pod, c Container) error {
	config := &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: c.Name}, LogPath: c.Name + "/0.log", Labels: p.identity(),
		Image:   &cri.ImageSpec{Image: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(c.Name))), UserSpecifiedImage: "registry.example.com/team/" + c.Name + ":1.2.3"},
		Command: []string{c.Drain.String(), strconv.Itoa(c.Code)},
		Mounts: []*cri.Mount{
			{ContainerPath: "/var/run/secrets/kubernetes.io/serviceaccount", HostPath: "/var/lib/kubelet/pods/" + p.UID + "/volumes/kubernetes.io~projected/kube-api-access"},
			{ContainerPath: "/etc/hosts", HostPath: "/var/lib/kubelet/pods/" + p.UID + "/etc-hosts"},
		},
		Annotations: map[string]string{
			"io.kubernetes.container.hash": "5e8f3a1c", "io.kubernetes.container.restartCount": "0",
			"io.kubernetes.container.ports":                    `[{"name":"http","containerPort":8080,"protocol":"TCP"}]`,
			"io.kubernetes.container.terminationMessagePath":   "/dev/termination-log",
			"io.kubernetes.container.terminationMessagePolicy": "File",
			"io.kubernetes.pod.terminationGracePeriod":         strconv.FormatInt(p.Grace, 10),
		},
	}
	config.Labels["io.kubernetes.container.name"] = c.Name
	if c.PreStop != nil {
		hook, _ := json.Marshal(c.PreStop)
		config.Annotations["io.kubernetes.container.preStopHandler"] = string(hook)
	}
	if c.Edit != nil {
		c.Edit(config)
	}
	created, err := k.CreateContainer(ctx, &cri.CreateContainerRequest{PodSandboxId: p.Sandbox, Config: config, SandboxConfig: p.Config})
	if err != nil {
		return err
	}
	p.IDs[c.Name] = created.GetContainerId()
	_, err = k.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: created.GetContainerId()})
	return err
}

// Kill stops a pod's containers in parallel, then its sandbox, and reads the final statuses.
func (k Kubelet) Kill(ctx context.Context, p *Pod) error {
	errs := make([]error, len(p.Containers))
	var stops sync.WaitGroup
	for i, c := range p.Containers {
		stops.Go(func() {
			timeout := max(p.Grace-k.preStop(ctx, p, c), 2)
			ctx, cancel := context.WithTimeout(ctx, 2*time.Minute+time.Duration(timeout)*time.Second) // overflows, as the kubelet's does
			defer cancel()
			if errs[i] = ctx.Err(); errs[i] == nil {
				_, errs[i] = k.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: p.IDs[c.Name], Timeout: timeout})
			}
		})
	}
	stops.Wait()
	_, err := k.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: p.Sandbox})
	for _, id := range p.IDs {
		_, statusErr := k.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id})
		errs = append(errs, statusErr)
	}
	return errors.Join(append(errs, err)...)
}

// preStop returns the whole seconds that the hook took.
func (k Kubelet) preStop(ctx context.Context, p *Pod, c Container) int64 {
	if c.PreStop == nil {
		return 0
	}
	began, done := time.Now(), make(chan struct{})
	go func() {
		defer close(done)
		if c.PreStop.Exec != nil {
			_, _ = k.ExecSync(ctx, &cri.ExecSyncRequest{ContainerId: p.IDs[c.Name], Cmd: c.PreStop.Exec.Command})
		} else {
			_ = sleep(ctx, time.Duration(c.PreStop.Sleep.Seconds)*time.Second)
		}
	}()
	select {
	case <-done:
	case <-time.After(time.Duration(p.Grace) * time.Second):
	}
	return int64(time.Since(began).Seconds())
}

// Remove tries once to remove a container. A try gives up on the first error.
func (k Kubelet) Remove(ctx context.Context, id string) error {
	for range 2 {
		if _, err := k.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id}); err != nil {
			return err
		}
	}
	_, err := k.RemoveContainer(ctx, &cri.RemoveContainerRequest{ContainerId: id})
	return err
}

// Clean tries twice to remove each container of a stopped pod, and then
// removes its sandbox. It returns how many tries failed.
func (k Kubelet) Clean(ctx context.Context, p *Pod) (failures int) {
	for range 2 {
		for _, id := range p.IDs {
			if k.Remove(ctx, id) != nil {
				failures++
			}
		}
	}
	if _, err := k.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: p.Sandbox}); err != nil {
		failures++
	}
	return failures
}
