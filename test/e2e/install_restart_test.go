//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/crishim/crishim/test/node"
)

// These steps of TestInstall are about what a restart of the kubelet costs, and how to do without one.

func tolerant(pod *corev1.Pod) {
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}

func (m machine) patchNode(patch string) {
	m.Helper()
	must(m, m.node.API.Patch(types.MergePatchType).Resource("nodes").Name("node").Body([]byte(patch)).Do(m.Context()).Error())
}

func (m machine) awaitPod(pod *node.Pod, what string, reached func(*corev1.Pod) bool) (object *corev1.Pod) {
	m.Helper()
	must(m, node.Await(time.Minute, pod.Spec.Name+" "+what, func() (err error) {
		if object, err = pod.Get(); err == nil && !reached(object) {
			err = errors.New(object.Status.String())
		}
		return err
	}))
	return object
}

// readySince is zero for a pod that is not Ready.
func readySince(pod *corev1.Pod) time.Time {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
			return condition.LastTransitionTime.Time
		}
	}
	return time.Time{}
}

// installPastRejections holds what the installer foresees against what the kubelet then does.
func installPastRejections(m machine) {
	m.patchNode(`{"metadata": {"labels": {"pool": "web"}}}`)
	app := []node.Container{{Name: "app"}}
	intolerant := create(m, m.node, node.PodSpec{Name: "intolerant", Grace: 5, Containers: app})
	probed := create(m, m.node, node.PodSpec{Name: "probed", Grace: 5, Containers: app, Edit: func(pod *corev1.Pod) {
		tolerant(pod)
		pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"sleep", "1"}}}, TimeoutSeconds: 10, PeriodSeconds: 2,
		}
	}})
	isReady := func(pod *corev1.Pod) bool { return !readySince(pod).IsZero() }
	wasReady := readySince(m.awaitPod(probed, "to be Ready", isReady))
	selective := create(m, m.node, node.PodSpec{Name: "selective", Grace: 5, Containers: app, Edit: func(pod *corev1.Pod) {
		tolerant(pod)
		pod.Spec.NodeSelector = map[string]string{"pool": "web"}
	}})
	m.awaitPod(selective, "to be Ready", isReady)
	m.awaitPod(intolerant, "to be Ready", isReady)
	m.patchNode(`{"metadata": {"labels": {"pool": null}}, "spec": {"taints": [{"key": "test", "effect": "NoExecute"}]}}`)

	kubelet, files := m.pid("kubelet"), m.files()
	dropsReadiness := !kubeletAtLeast(m.node, 35)
	for _, command := range []string{"doctor", "install"} {
		out, err := m.node.Run("crishim", command)
		if m.Log(out); err == nil || !strings.Contains(out, "kill default/selective") || !strings.Contains(out, "kill default/intolerant") ||
			strings.Contains(out, "again: default/probed\n") != dropsReadiness || strings.Contains(out, "resident") {
			m.Errorf("%s did not fail, or did not name just the pods at risk", command)
		}
	}
	if m.pid("kubelet") != kubelet || m.files() != files {
		m.Fatal("the install went on unasked")
	}

	if !dropsReadiness { // even then, a container that is under 10 s old starts anew as not ready
		time.Sleep(time.Until(wasReady.Add(11 * second)))
	}
	m.sh("crishim install --allow-rejections")
	for _, pod := range []*node.Pod{selective, intolerant} {
		_, err := pod.Await("app", node.Died, time.Minute)
		must(m, err)
		m.Logf("%s: %s", pod.Spec.Name, m.sh("grep 'admission denied.*default/"+pod.Spec.Name+"' "+m.node.File("kubelet.log")))
	}
	if !dropsReadiness {
		time.Sleep(5 * second) // in which a drop would show
	}
	m.awaitPod(probed, "to do as was foreseen", func(pod *corev1.Pod) bool { return readySince(pod).After(wasReady) == dropsReadiness })
	m.patchNode(`{"spec": {"taints": null}}`)
	must(m, errors.Join(selective.Delete(), intolerant.Delete()))

	// The chart's uninstall stops for such a pod too.
	exposed := create(m, m.node, node.PodSpec{Name: "exposed", Grace: 5, Containers: app})
	m.awaitPod(exposed, "to be Ready", isReady)
	m.patchNode(`{"spec": {"taints": [{"key": "test", "effect": "NoExecute"}]}}`)
	kubelet, files = m.pid("kubelet"), m.files()
	if out, err := m.node.Run("crishim", "uninstall", "--spare-pods"); err == nil || !strings.Contains(out, "kill default/exposed") || m.pid("kubelet") != kubelet || m.files() != files {
		m.Errorf("the uninstall did not spare the pod: %s", out)
	}
	m.patchNode(`{"spec": {"taints": null}}`)
	must(m, errors.Join(exposed.Delete(), probed.Delete()))
}

// prepareAsAnImage installs where no systemd is to be seen, on a node laid out
// as nodeadm does, whose flags are written only at boot. It puts the layout back.
func prepareAsAnImage(m machine) {
	const flags = "/etc/eks/kubelet/environment"
	args := append(m.node.KubeletArgs(), "--kubeconfig=/var/lib/kubelet/kubeconfig")
	m.sh("systemctl stop kubelet && cp /etc/systemd/system/kubelet.service /run/kubelet.service")
	m.write("/etc/systemd/system/kubelet.service", fmt.Sprintf(
		"[Service]\nEnvironmentFile=%s\nExecStart=%s $NODEADM_KUBELET_ARGS\nStandardOutput=append:%s\n", flags, args[0], m.node.File("kubelet.log")))
	m.Log(m.sh(`unshare --mount sh -ec 'mount -t tmpfs run /run; crishim install && exit 1; crishim install --mode observe --no-restart; crishim doctor'`))

	m.write(flags, fmt.Sprintf("NODEADM_KUBELET_ARGS=%q\n", strings.Join(args[1:], " ")))
	m.sh("cp /etc/kubernetes/kubelet.conf /etc/kubernetes/kubelet.pem /var/lib/kubelet/ && mv /var/lib/kubelet/kubelet.conf /var/lib/kubelet/kubeconfig")
	m.sh("systemctl daemon-reload && systemctl restart sockets.target && systemctl start kubelet")
	kubelet := m.pid("kubelet")
	must(m, node.Await(time.Minute, "the kubelet to call crishim", func() error {
		out, err := m.node.Run("crishim", "doctor")
		if err == nil && !strings.Contains(out, "watch up") {
			err = errors.New(out)
		}
		return err
	}))
	if m.Log(m.sh("crishim install --mode enforce")); m.pid("kubelet") != kubelet || !m.usesCrishim() {
		m.Error("the kubelet did not start with crishim, or was restarted for it")
	}
	m.sh("crishim uninstall && mv /run/kubelet.service /etc/systemd/system/ && systemctl daemon-reload && systemctl restart kubelet")
}
