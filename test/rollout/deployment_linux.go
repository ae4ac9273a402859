package rollout

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
)

const (
	replicas  = 3
	namespace = "default"
)

// deployment is a Case's Deployment and Service.
type deployment struct {
	Case
	cluster   *node.Cluster
	clusterIP string
	rollouts  int

	mu      sync.Mutex
	deleted map[string]time.Time // by the pod's name
	exited  map[string]time.Time // the same
	pods    map[string]bool      // whether each that exists is ready and not deleted
}

// lives is the folder in which each pod keeps a file of its name locked for as long as it runs.
func (d *deployment) lives() string { return d.cluster.File("lives") }

// deploy returns once every pod is ready. The pods are watched until ctx ends.
func deploy(ctx context.Context, cluster *node.Cluster, c Case) (*deployment, error) {
	d := &deployment{Case: c, cluster: cluster, deleted: map[string]time.Time{}, exited: map[string]time.Time{}, pods: map[string]bool{}}
	if err := os.MkdirAll(d.lives(), 0o700); err != nil {
		return nil, err
	}
	pods, err := cluster.Core.Get().Namespace(namespace).Resource("pods").Param("labelSelector", "app="+c.Name).
		Param("watch", "true").Param("resourceVersion", "0").Watch(ctx)
	if err != nil {
		return nil, err
	}
	go func() {
		for event := range pods.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok {
				d.see(pod, event.Type == watch.Deleted)
			}
		}
	}()
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: c.Name},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": c.Name}, Ports: []corev1.ServicePort{{Port: int32(c.App.Port)}}},
	}
	if err := cluster.Core.Post().Namespace(namespace).Resource("services").Body(service).Do(ctx).Into(service); err != nil {
		return nil, err
	}
	d.clusterIP = service.Spec.ClusterIP
	if err := cluster.Apps.Post().Namespace(namespace).Resource("deployments").Body(d.object()).Do(ctx).Error(); err != nil {
		return nil, err
	}
	return d, d.await(replicas)
}

// object is a Deployment as a careful user writes one: it has a readiness
// probe, and no pod goes before its successor is ready.
func (d *deployment) object() *appsv1.Deployment {
	labels := map[string]string{"app": d.Name}
	probe := corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt(d.App.Port)}}
	if d.App.GRPC {
		probe = corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: int32(d.App.Port)}}
	}
	server := programs.Edited(d.App.container, func(c *corev1.Container) {
		c.Env = []corev1.EnvVar{
			{Name: "POD", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
			{Name: "LIFE", Value: "/life/$(POD)"},
		}
		c.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 5, ProbeHandler: probe}
	})
	if d.Sleep > 0 {
		server.PreStop = node.SleepHook(d.Sleep)
	}
	template := node.PodSpec{Grace: 30, Containers: []node.Container{server}}.Template(d.lives())
	if template.Labels = labels; d.Drain {
		template.Annotations = map[string]string{"crishim.io/drain": "true"}
	}
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: d.Name}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(replicas)), Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: template,
		Strategy: appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(0)), MaxSurge: new(intstr.FromInt32(1))}},
	}}
}

func (d *deployment) see(pod *corev1.Pod, gone bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, known := d.deleted[pod.Name]; !known && pod.DeletionTimestamp != nil {
		d.deleted[pod.Name] = time.Now()
		go d.awaitExit(pod.Name)
	}
	d.pods[pod.Name] = pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	if gone {
		delete(d.pods, pod.Name)
	}
}

// await waits until the earlier rollouts' pods are gone, and so many others are ready.
func (d *deployment) await(count int) error {
	return node.Await(3*time.Minute, "the pods of "+d.Name, func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		ready := 0
		for _, is := range d.pods {
			if is {
				ready++
			}
		}
		if ready != count || len(d.pods) != count || len(d.deleted) < d.rollouts*replicas {
			return fmt.Errorf("%d of %d are ready, and %d have been deleted", ready, len(d.pods), len(d.deleted))
		}
		return nil
	})
}

func (d *deployment) patch(ctx context.Context, patch string) error {
	return d.cluster.Apps.Patch(types.MergePatchType).Namespace(namespace).Resource("deployments").Name(d.Name).Body([]byte(patch)).Do(ctx).Error()
}

// roll replaces every pod, as kubectl rollout restart does.
func (d *deployment) roll(ctx context.Context) error {
	d.rollouts++
	if err := d.patch(ctx, fmt.Sprintf(`{"spec": {"template": {"metadata": {"annotations": {"rollout": "%d"}}}}}`, d.rollouts)); err != nil {
		return err
	}
	return d.await(replicas)
}

// remove scales the Deployment to nothing, and waits for its pods to go.
func (d *deployment) remove(ctx context.Context) error {
	if err := d.patch(ctx, `{"spec": {"replicas": 0}}`); err != nil {
		return err
	}
	return d.await(0)
}

// awaitExit notes when a pod's last process has let go of its lock.
func (d *deployment) awaitExit(pod string) {
	life, err := os.Open(filepath.Join(d.lives(), pod))
	if err != nil {
		return
	}
	defer life.Close()
	if syscall.Flock(int(life.Fd()), syscall.LOCK_SH) == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.exited[pod] = time.Now()
	}
}

// endings times each deleted pod to its exit.
func (d *deployment) endings() (times []time.Duration, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for pod, deleted := range d.deleted {
		if d.exited[pod].IsZero() {
			return nil, fmt.Errorf("the exit of %s was not seen", pod)
		}
		times = append(times, d.exited[pod].Sub(deleted))
	}
	slices.Sort(times)
	return times, nil
}
