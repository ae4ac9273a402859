package rollout

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// show has a node look as the cluster would show it, with the status and message of its Ready condition.
func (n *node) show(ready corev1.ConditionStatus, message string, edits ...func(*corev1.Node)) {
	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{UID: n.uid, Name: n.name}}
	object.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready, Message: message}}
	for _, edit := range edits {
		edit(object)
	}
	judged := (&Reconciler{}).judge(seen{Node: object}, time.Time{})
	judged.wanted, judged.marked, judged.result = n.wanted, n.marked, n.result
	*n = judged
}

func tainted(key string) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: key}} }
}

func silent(n *node) { n.show(corev1.ConditionUnknown, "Kubelet stopped posting node status.") }

func shuttingDown(n *node) { n.show(corev1.ConditionFalse, "node is shutting down") }

func turnedOff(n *node) {
	n.show(corev1.ConditionUnknown, "", tainted("node.cloudprovider.kubernetes.io/shutdown"))
}

// lose takes the first five nodes through steps that are 10 s apart, and then deletes them.
func (f *fleet) lose(steps ...func(*node)) {
	for _, step := range steps {
		for i := range 5 {
			step(&f.nodes[i])
		}
		f.now = f.now.Add(10 * time.Second)
		f.advance(f.nodes[:5], Limits{AtOnce: 5}, f.now)
	}
	f.nodes = f.nodes[5:]
}

func TestWhichLostNodesStopARollout(t *testing.T) {
	type steps = []func(*node)
	wait := func(*node) {}
	changed := steps{func(n *node) { n.result = Done }, wait, func(n *node) { n.marked = true }}
	for name, test := range map[string]struct {
		steps steps
		stops bool
	}{
		"down before their turn":            {steps{silent}, false},
		"deleted after their change":        {changed, false},
		"shut down after their change":      {append(changed, shuttingDown, silent), false},
		"turned off after their change":     {append(changed, silent, turnedOff, turnedOff), false},
		"being scaled away before any turn": {steps{func(n *node) { n.show(corev1.ConditionTrue, "", tainted("karpenter.sh/disrupted")) }}, false},
		"being deleted before any turn": {steps{func(n *node) {
			n.show(corev1.ConditionTrue, "", func(n *corev1.Node) { n.DeletionTimestamp = new(metav1.Now()) })
		}}, false},
		"new, and off before any turn": {steps{func(n *node) { turnedOff(n); n.fresh = true }}, false},

		"deleted in their turn":          {steps{wait}, true},
		"turned off in their turn":       {steps{wait, shuttingDown}, true},
		"down for no reason that shows":  {append(changed, silent), true},
		"down, and turned off by repair": {slices.Concat(changed, slices.Repeat(steps{silent}, 12), steps{turnedOff}), true},
		"relays that are turned off":     {append(changed, func(n *node) { n.relay = true }, func(n *node) { turnedOff(n); n.relay = true }), true},
	} {
		f := newFleet(30)
		f.lose(test.steps...)
		if f.run(t, func(n *node) { n.result = Done }); (f.Stopped != "") != test.stops {
			t.Errorf("with five nodes %s, it has stopped: %q", name, f.Stopped)
		}
	}
}
