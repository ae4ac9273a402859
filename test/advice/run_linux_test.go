package advice

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/test/node"
)

const (
	second   = time.Second
	patience = 2 * time.Minute
)

// config has the namespaces between which a pod moves, to follow advice on crishim's configuration.
const config = `grace: {namespaces: {capped: 3s}}
namespaces:
  hard-observed: {mode: observe, rules: {overtime: off}}
  observed: {mode: observe}
  hard: {rules: {overtime: off}}`

// run is one pod on the node.
type run struct {
	*testing.T
	tools     node.Tools
	node      *node.Node
	neighbour *node.Neighbour
	// pod is nil while the node is prepared.
	pod *node.Pod
	// followed says that the pod has followed the advice.
	followed bool
}

func (r *run) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *run) create(spec node.PodSpec) *node.Pod {
	r.Helper()
	pod, err := r.node.Create(spec)
	r.must(err)
	r.Cleanup(func() {
		_ = pod.DeleteWith(1) // most are gone
		pod.Close()
	})
	return pod
}

func (r *run) explain(args ...string) (string, error) {
	name := r.pod.Object.Namespace + "/" + r.pod.Object.Name
	out, err := exec.CommandContext(context.Background(), r.node.Tools.Bin("crishim"), append([]string{"explain", name, "--state-dir", r.node.File("state")}, args...)...).CombinedOutput()
	return string(out), err
}

// awaitEnding waits until explain tells something.
func (r *run) awaitEnding(what string, told func(api.Ending) bool) (e api.Ending) {
	r.Helper()
	err := node.Await(patience, what, func() error {
		time.Sleep(second)
		out, err := r.explain("-o", "json")
		if e = (api.Ending{}); err != nil || json.Unmarshal([]byte(out), &e) != nil || !told(e) {
			return fmt.Errorf("the containers reported: %v", &r.pod.Life)
		}
		return nil
	})
	text, _ := r.explain()
	r.Log(text)
	r.must(err)
	return e
}

func (r *run) onNode(script string) string {
	r.Helper()
	out, err := r.node.Run("sh", "-ec", script)
	r.must(err)
	return strings.TrimSpace(out)
}

func (r *run) write(file, text string) { r.must(os.WriteFile(r.pod.File(file), []byte(text), 0o600)) }

func (r *run) finds(where, text, words string) {
	r.Helper()
	if !strings.Contains(text, words) {
		r.Errorf("%s does not have %q", where, words)
	}
}

func (r *run) awaitAddress() string {
	status, err := r.pod.AwaitStatus(patience, "the pod's address", func(s corev1.PodStatus) bool { return s.PodIP != "" })
	r.must(err)
	return status.PodIP
}

// sandboxPID returns the ID, inside the node, of the sandbox's process.
func (r *run) sandboxPID() string {
	r.awaitAddress()
	crictl := "crictl --config /dev/null -r unix://" + node.RuntimeSocket
	id := r.onNode(crictl + " pods -q --label io.kubernetes.pod.uid=" + string(r.pod.Object.UID))
	return r.onNode(crictl + " inspectp -o go-template --template '{{.info.pid}}' " + id)
}

// The steps that many trials share.

func deletes(r *run) { r.must(r.pod.DeleteWith(*r.pod.Object.Spec.TerminationGracePeriodSeconds)) }

// waits is for a pod that gets into trouble by itself.
func waits(*run) {}

// finishes lets a container that runs untilTold exit.
func finishes(r *run) {
	r.pod.Mark()
	r.write("go", "")
}

// withoutTheWatch restarts crishim with no access to the API server.
func withoutTheWatch(r *run) {
	args := r.node.Proxy.Args
	r.node.Proxy.Args = args[:slices.Index(args, "--kubeconfig")]
	r.must(r.node.Proxy.Restart(syscall.SIGTERM, 0))
}
