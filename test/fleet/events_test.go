//go:build e2e && linux

package fleet

import (
	"context"
	"errors"
	"net"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/test/rollout"
)

// troubles has the pods of testdata/endings.yaml that end badly, with
// the problem of each one's PodEnding, and what its Event must say.
var troubles = []struct{ pod, problem, says string }{
	{"stubborn", "killed", "killed"},
	{"deaf", "unheard", "PID 1"},
	{"hungry", "child-out-of-memory", "memory"},
	{"busy", "late-requests", "after the app had closed its port"},
}

// events returns what crishim has posted in the namespace shop, by the pod's name.
func (p proof) events() map[string][]corev1.Event {
	p.Helper()
	var list corev1.EventList
	must(p, p.plane.API.Get().Namespace("shop").Resource("events").Param("fieldSelector", "source=crishim").Do(context.Background()).Into(&list))
	events := map[string][]corev1.Event{}
	for _, event := range list.Items {
		events[event.InvolvedObject.Name] = append(events[event.InvolvedObject.Name], event)
	}
	return events
}

func (p proof) awaitEvent(pod string) corev1.Event {
	p.Helper()
	p.await("an Event on "+pod, func() error {
		if len(p.events()[pod]) == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	return p.events()[pod][0]
}

// awaitPodEnding returns a pod's row in kubectl get podendings, once that has each of the words.
func (p proof) awaitPodEnding(user, pod string, words ...string) (row string) {
	p.Helper()
	p.await("a PodEnding of "+pod+" with "+strings.Join(words, " and "), func() error {
		table := p.as(user, "kubectl", "get", "podendings", "-n", "shop")
		row = lineWith(table, pod)
		for _, word := range words {
			if lineWith(row, word) == "" {
				return errors.New("there are only\n" + table)
			}
		}
		return nil
	})
	return row
}

// endPodsBadly has pods go wrong in each way that earns an Event.
func (p proof) endPodsBadly() {
	p.kubectl("exec -n shop shaky -- touch /tmp/crash")
	p.kubectl("exec -n shop hungry -- touch /tmp/grow")
	p.await("hungry's child to be killed", func() error {
		if log := p.kubectl("logs -n shop hungry"); !strings.Contains(log, "survived") {
			return errors.New("its log is " + log)
		}
		return nil
	})
	busy := net.JoinHostPort(p.awaitNamedPod("shop", "busy", "to run", isRunning).Status.PodIP, "8080")
	requests := rollout.Load{Dial: p.plane.Dial, Target: func() string { return busy }, PerSecond: 10}.Start()
	defer requests.Stop()

	created := map[string]corev1.Pod{}
	for _, pod := range p.pods("shop", "", "") {
		created[pod.Name] = pod
	}
	p.kubectl("delete pods -n shop stubborn deaf hungry busy held typo")
	for _, trouble := range troubles {
		event := p.awaitEvent(trouble.pod)
		p.Logf("%s: %s: %s", trouble.pod, event.Reason, event.Message)
		p.expectText("the Event on "+trouble.pod, event.Message, trouble.says, "See: kubectl crishim explain shop/"+trouble.pod)
		pod := created[trouble.pod]
		if event.Type != corev1.EventTypeWarning || event.InvolvedObject.UID != pod.UID || event.Source.Host != pod.Spec.NodeName {
			p.Errorf("this is no warning from %s on the pod %s: %v", pod.Spec.NodeName, pod.UID, event)
		}
		p.awaitPodEnding("admin", trouble.pod, "deleted", trouble.problem)
	}
	p.awaitPodEnding("admin", "held", "deleted")
	if overran := p.kubectl("get podendings -n shop pod.held-0 -o jsonpath={.ending.overran.container}"); overran != "ship" {
		p.Errorf("the PodEnding of held says that %q ran past the grace", overran)
	}
	p.Log("\n" + p.kubectl("get podendings --all-namespaces"))
}

// countEvents comes late, so that a second Event has had its time to appear, also from an agent that was replaced.
func (p proof) countEvents() {
	want := map[string]int{"tidy": 0, "held": 0, "before": 1, "during": 1, "after": 1, p.drained: 1}
	for _, trouble := range troubles {
		want[trouble.pod] = 1
	}
	for _, pod := range p.orderly {
		want[pod] = 0
	}
	events := p.events()
	for pod, count := range want {
		if len(events[pod]) != count || (count == 1 && events[pod][0].Count > 1) {
			p.Errorf("%s should have %d Events, and has %v", pod, count, events[pod])
		}
	}
	if own := p.kubectl("get events --field-selector source=crishim,reason=BadAnnotation -o name -n", releaseNamespace); own != "" {
		p.Errorf("crishim complains of its own pods: %s", own)
	}
	if row := lineWith(p.kubectl("get podendings -n shop"), "tidy"); row != "" {
		p.Errorf("a clean ending that crishim did not change is kept: %s", row)
	}
}
