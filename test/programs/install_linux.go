package programs

import (
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/test/node"
)

//go:embed app
var app embed.FS

// Install lets the node run this package's containers. Its tools must include the group "programs".
func Install(n *node.Node) error {
	if err := os.CopyFS(n.Dir, app); err != nil {
		return err
	}
	const mount = `chmod -R a+rx "$3"; mkdir "$1"; ln -s "$2/usr" "$2/etc" "$3" "$1"`
	if _, err := n.Run("sh", "-ec", mount, "sh", hostDir, filepath.Join(n.Tools.Cache, "deb/programs"), n.File("app")); err != nil {
		return err
	}
	return n.ImportSkeleton(images)
}

// AwaitReady waits until every container has started and listens, and returns the pod's IP address.
func AwaitReady(pod *node.Pod) (ip string, err error) {
	if err := pod.AwaitStart(); err != nil {
		return "", fmt.Errorf("%s: %w", pod.Object.Name, err)
	}
	status, err := pod.AwaitStatus(3*time.Minute, pod.Object.Name+" to be ready", func(s corev1.PodStatus) bool {
		return slices.ContainsFunc(s.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
	})
	return status.PodIP, err
}
