//go:build e2e && linux

package e2e

import (
	"fmt"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/crishim/crishim/test/node"
)

var statusScenarios = []scenario{{
	name: "EvictedExitCode", rule: "exit-status",
	pod: node.PodSpec{
		Grace: 6,
		Containers: containers{
			{Name: "app", Code: 42},
			{
				Name: "filler", Drain: node.Ignores, PreStop: node.ExecHook(second),
				Script: `until [ -e /life/fill ]; do sleep 0.5 & wait; done; dd if=/dev/zero of=/scratch/file bs=1M count=2`,
				Edit: func(c *corev1.Container) {
					c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: "scratch", MountPath: "/scratch"})
				},
			},
		},
		Edit: func(pod *corev1.Pod) {
			scratch := &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Mi"))}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: scratch}})
		},
	},
	check: func(r *run) {
		r.pod.Mark()
		must(r, os.WriteFile(r.pod.File("fill"), nil, 0o600))
		status := r.awaitStatus("the eviction", func(s corev1.PodStatus) bool {
			return s.Reason == "Evicted" && s.Phase == corev1.PodFailed && s.ContainerStatuses[0].State.Terminated != nil
		})
		exit := status.ContainerStatuses[0].State.Terminated
		if r.Logf("reported as %d, %s", exit.ExitCode, exit.Reason); r.stock {
			r.expect(exit.ExitCode == 137 && exit.Reason == "ContainerStatusUnknown", "the exit code is lost")
			return
		}
		r.expect(exit.ExitCode == 42, "the exit code is kept")
		must(r, node.Await(20*second, "the removal that was put off", func() error {
			if time.Sleep(second); len(r.containerIDs("--name", "app")) > 0 {
				return fmt.Errorf("the container is still listed")
			}
			return nil
		}))
		time.Sleep(2 * second)
		r.awaitStatus("the code to outlast the removal", func(s corev1.PodStatus) bool { return s.ContainerStatuses[0].State.Terminated.ExitCode == 42 })
	},
}}
