package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/crishim/crishim/internal/node/watch"
)

const (
	// TurnLabel brings the installer to a Node. Its value is the revision.
	TurnLabel = "crishim.io/installing"
	// InstalledKey is the annotation of a Node that has the revision, and the readiness gate of the release's pod on it.
	InstalledKey = "crishim.io/installed"
	// These two are on the release's pods. The proxy would warn of any there that begin with "crishim", and are not its own.
	revisionAnnotation = "rollout.crishim.io/revision"
	scrapeAnnotation   = "rollout.crishim.io/installed"
	// NameLabel tells the release's kinds of pod apart.
	NameLabel = "app.kubernetes.io/name"
	// AgentName is its value on the agent's pods.
	AgentName     = "crishim"
	installerName = "crishim-installer"

	stateKey = "state"
	// exitUnchanged is the installer's exit code if it stopped before it changed anything.
	exitUnchanged = 5
	// newFor is how long after it has joined a node counts as new.
	newFor = 10 * time.Minute
	// lookEvery is how often the limits of time are checked.
	lookEvery = 15 * time.Second
	maxReason = 300
)

// Options is what the chart says of a rollout.
type Options struct {
	Limits
	Namespace, Release string
	// Revision changes with the installer. Up to its "-", it is the same for all of one release.
	Revision string
	// Uninstalls says that the installer removes crishim, for which even a new node waits its turn.
	Uninstalls bool
	// StartupTaint is the key of a taint to remove from a node that is done, or "".
	StartupTaint string
}

// Reconciler rolls one release out.
type Reconciler struct {
	Options
	// Client may read from a cache that has all Nodes and the release's pods. Live may not.
	Client client.Client
	Live   client.Reader

	progress atomic.Pointer[Progress]
}

// Progress is how far a rollout is.
type Progress struct {
	Stopped string
	// Nodes says how far each node is that does not have the revision yet, by its name.
	Nodes map[string]string
}

// Progress is nil until the first reconcile. It is safe for concurrent use.
func (r *Reconciler) Progress() *Progress { return r.progress.Load() }

// seen is a Node with the release's pods on it. Either may be nil.
type seen struct {
	*corev1.Node
	agent, installer *corev1.Pod
	// mark is the value of InstalledKey that says that it has the revision. It changes at each
	// boot, since some nodes then lose their files, and when the release is deleted and installed again.
	mark string
}

// Reconcile looks at all nodes, whatever the request. It saves the state before it acts on that, so a crash gives out no turn twice.
func (r *Reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var (
		agents appsv1.DaemonSet
		saved  corev1.ConfigMap
	)
	if err := errors.Join(r.Live.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: r.Release}, &agents),
		r.Live.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: r.Release + "-rollout"}, &saved)); err != nil {
		return reconcile.Result{}, err
	}
	all, err := r.look(ctx, agents.UID)
	if err != nil {
		return reconcile.Result{}, err
	}
	var state State
	if json.Unmarshal([]byte(saved.Data[stateKey]), &state) != nil || state.Revision != r.Revision || state.Records == nil {
		state = State{Revision: r.Revision, Records: map[types.UID]Record{}}
	}
	nodes := make([]node, len(all))
	for i, s := range all {
		nodes[i] = r.judge(s, agents.CreationTimestamp.Time)
	}
	state.advance(nodes, r.Limits, time.Now().Truncate(time.Second))
	if data, _ := json.Marshal(state); string(data) != saved.Data[stateKey] {
		saved.Data = map[string]string{stateKey: string(data)}
		if err := r.Client.Update(ctx, &saved); err != nil {
			return reconcile.Result{}, err
		}
	}
	r.progress.Store(state.progress(nodes))
	for i, s := range all {
		installed := state.installed(nodes[i])
		err = errors.Join(err, r.patchNode(ctx, s, state.Records[s.UID].Phase, installed), r.openGate(ctx, s.agent, installed))
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: lookEvery}, nil
}

// look returns the cache's own objects, which must not be changed.
func (r *Reconciler) look(ctx context.Context, release types.UID) (all []seen, err error) {
	var (
		nodes corev1.NodeList
		pods  corev1.PodList
	)
	if err := errors.Join(r.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy),
		r.Client.List(ctx, &pods, client.InNamespace(r.Namespace), client.UnsafeDisableDeepCopy)); err != nil {
		return nil, err
	}
	podOf := map[[2]string]*corev1.Pod{}
	for i, pod := range pods.Items {
		if pod.DeletionTimestamp == nil && pod.Annotations[revisionAnnotation] == r.Revision {
			podOf[[2]string{pod.Labels[NameLabel], pod.Spec.NodeName}] = &pods.Items[i]
		}
	}
	for i, n := range nodes.Items {
		all = append(all, seen{
			Node: &nodes.Items[i], agent: podOf[[2]string{AgentName, n.Name}], installer: podOf[[2]string{installerName, n.Name}],
			mark: fmt.Sprintf("%s/%.8s/%.8s", r.Revision, release, n.Status.NodeInfo.BootID),
		})
	}
	return all, nil
}

func (r *Reconciler) isStartupTaint(taint corev1.Taint) bool { return taint.Key == r.StartupTaint }

func (r *Reconciler) judge(s seen, released time.Time) node {
	n := node{
		uid: s.UID, name: s.Name, wanted: s.agent != nil, marked: s.Annotations[InstalledKey] == s.mark, relay: s.Labels[watch.ModeLabel] == "relay",
		ready: slices.ContainsFunc(s.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}),
		leaving: s.Spec.Unschedulable || isBeingRemoved(s.Node), removed: isBeingRemoved(s.Node), off: isOff(s.Node),
		// The nodes that a release found are paced however young they are, or a young fleet would restart all at once.
		fresh: !r.Uninstalls && s.Labels[watch.VersionLabel] == "" && s.CreationTimestamp.After(released) &&
			(time.Since(s.CreationTimestamp.Time) < newFor || slices.ContainsFunc(s.Spec.Taints, r.isStartupTaint)),
	}
	if s.installer == nil || len(s.installer.Status.InitContainerStatuses) == 0 {
		return n
	}
	status := s.installer.Status.InitContainerStatuses[0]
	exit := status.State.Terminated
	if status.State.Waiting != nil {
		exit = status.LastTerminationState.Terminated
	}
	switch {
	case exit == nil:
		return n
	case exit.ExitCode == 0:
		n.result = Done
		return n
	case exit.ExitCode == exitUnchanged:
		n.result = Refused
	default:
		n.result = Failed
	}
	output := strings.Join(strings.Fields(exit.Message), " ")
	if n.output = output; len(output) > maxReason {
		n.output = "…" + strings.ToValidUTF8(output[len(output)-maxReason:], "")
	}
	return n
}

func (s *State) progress(nodes []node) *Progress {
	p := &Progress{Stopped: s.Stopped, Nodes: map[string]string{}}
	for _, n := range nodes {
		switch r := s.Records[n.uid]; {
		case s.installed(n):
		case r.Reason != "":
			p.Nodes[n.name] = string(r.Phase) + ": " + r.Reason
		case r.Phase != "":
			p.Nodes[n.name] = string(r.Phase)
		case n.wanted:
			p.Nodes[n.name] = "waiting"
		}
	}
	return p
}

// patchNode gives a Node the label, annotation and taint that go with its phase.
func (r *Reconciler) patchNode(ctx context.Context, s seen, phase Phase, installed bool) error {
	n := s.DeepCopy()
	release, _, _ := strings.Cut(r.Revision, "-")
	switch {
	case phase == Changing || phase == Failed:
		metav1.SetMetaDataLabel(&n.ObjectMeta, TurnLabel, r.Revision)
		delete(n.Annotations, InstalledKey) // or a rollback would take it for unchanged
	case strings.HasPrefix(n.Labels[TurnLabel], release+"-"):
		delete(n.Labels, TurnLabel)
	}
	if installed {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, InstalledKey, s.mark)
		n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, r.isStartupTaint)
	}
	if equality.Semantic.DeepEqual(n, s.Node) {
		return nil
	}
	patch := client.MergeFrom(s.Node)
	if len(n.Spec.Taints) != len(s.Spec.Taints) { // a patch replaces all of them
		patch = client.MergeFromWithOptions(s.Node, client.MergeFromWithOptimisticLock{})
	}
	return client.IgnoreNotFound(r.Client.Patch(ctx, n, patch))
}

// openGate lets the release's pod be Ready only on a node that is installed, so that kubectl rollout status waits for the nodes.
func (r *Reconciler) openGate(ctx context.Context, pod *corev1.Pod, installed bool) error {
	if pod == nil || installed == slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == InstalledKey && c.Status == corev1.ConditionTrue
	}) {
		return nil
	}
	condition := corev1.PodCondition{Type: InstalledKey, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if installed {
		condition.Status = corev1.ConditionTrue
	}
	patch, err := json.Marshal(map[string]any{
		"status": map[string]any{"conditions": []corev1.PodCondition{condition}},
		// The PodMonitor scrapes the proxy from now on. It cannot go by Ready, which a pod stops being when its node fails.
		"metadata": map[string]any{"annotations": map[string]string{scrapeAnnotation: "true"}},
	})
	if err != nil {
		return err
	}
	return client.IgnoreNotFound(r.Client.Status().Patch(ctx, pod.DeepCopy(), client.RawPatch(types.StrategicMergePatchType, patch)))
}
