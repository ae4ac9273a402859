//go:build e2e && linux

package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
)

// startTeam runs the workloads of testdata/team.yaml, for a user who has the role edit in their namespace.
func (p proof) startTeam() {
	p.kubectl("create namespace team")
	p.kubectl("create -n team -f", testdata("team.yaml"))
	must(p, p.plane.AddUser("developer"))
	p.kubectl("create rolebinding developer --clusterrole edit --user developer -n team")
}

// summary returns that of a workload, which is empty if there is none.
func (p proof) summary(namespace, workload string) api.Summary {
	var object api.EndingSummary
	client, err := fleet.NewClient(p.plane.Config())
	must(p, err)
	_ = fleet.Send(context.Background(), client.Own("GET", namespace, fleet.Summaries).Name(fleet.SummaryName(workload)), nil, &object)
	return object.Summary
}

// awaitLatest waits for the latest ending of one of the team's workloads to be over, and returns it.
func (p proof) awaitLatest(workload string) (e api.Ending) {
	p.Helper()
	p.await("an ending of "+workload, func() error {
		latest := p.summary("team", workload).Latest
		if latest == nil || !latest.Over {
			return errors.New("there is none")
		}
		e = *latest
		return nil
	})
	return e
}

func (p proof) expectWhy(workload, detail, words string) {
	p.Helper()
	if e := p.awaitLatest(workload); e.Cause.Detail != detail {
		p.Errorf("%s should have ended for %q: %+v", e.Pod, detail, e.Cause)
	}
	p.expectText("explain", p.as("developer", "kubectl", "crishim", "explain", workload, "-n", "team"), words)
}

// askAsDeveloper does, side by side, what a team does with its own workloads.
func (p proof) askAsDeveloper() {
	p.kubectl("wait pods --all --for condition=Ready -n team --timeout", patience.String())
	var asking sync.WaitGroup
	for name, ask := range map[string]func(proof){
		"RehearsalPasses": proof.rehearseWell, "RehearsalFails": proof.rehearseBadly, "BudgetAndRollout": proof.rehearseGuarded,
		"ScaleDown": func(p proof) {
			p.kubectl("scale deployment/scaled -n team --replicas 0")
			p.expectWhy("deployment/scaled", api.ForScaleDown, "deleted in a scale-down of deployment/scaled")
		},
		"Autoscaler": func(p proof) {
			p.kubectl("autoscale deployment/autoscaled -n team --max 1")
			p.expectWhy("deployment/autoscaled", api.ForAutoscaler, "HorizontalPodAutoscaler")
		},
		"CronJob": func(p proof) {
			p.kubectl("create job by-hand --from cronjob/nightly -n team")
			p.awaitLatest("cronjob/nightly")
			p.expectText("explain by the Job's name", p.as("developer", "kubectl", "crishim", "explain", "job/by-hand", "-n", "team"), "cronjob/nightly")
		},
	} {
		asking.Go(func() { p.Run(name, func(t *testing.T) { ask(proof{t, p.cluster}) }) })
	}
	asking.Wait()
}

func (p proof) rehearse(args ...string) result {
	return p.try("developer", append([]string{"kubectl", "crishim", "rehearse", "-n", "team"}, args...)...)
}

func (p proof) rehearseWell() {
	pod := p.awaitPod("team", "app=tidy", "", "to run", isRunning)
	if r := p.rehearse("deployment/tidy"); r.code != 1 || !strings.Contains(r.stderr, "Evict team/"+pod.Name) || !isRunning(p.pods("team", "", "metadata.name="+pod.Name)[0]) {
		p.Fatalf("with no answer, it should name the pod and leave it: %v", r)
	}
	if r := p.rehearse("deployment/tidy", "--yes"); r.code != 0 || !strings.Contains(r.stdout, pod.Name) || !strings.Contains(r.stdout, "Nothing went wrong") {
		p.Errorf("a clean ending should pass: %v", r)
	}
}

func (p proof) rehearseBadly() {
	pod := p.awaitPod("team", "app=stubborn", "", "to run", isRunning)
	r := p.rehearse("deployment/stubborn", "--yes")
	if p.Log(r); r.code != 3 || !strings.Contains(r.stderr, "the rehearsal failed: killed") {
		p.Errorf("a kill should fail: %v", r)
	}
	p.await("the published log", func() error {
		if told := p.as("developer", "kubectl", "crishim", "explain", pod.Name, "-n", "team", "--logs"); !strings.Contains(told, "still-flushing") {
			return errors.New(told)
		}
		return nil
	})
	// A plain delete is for nothing that the cluster shows.
	next := p.awaitPod("team", "app=stubborn", "", "to run", isRunning)
	p.kubectl("delete pod -n team", next.Name)
	p.await("the next pod's ending", func() error {
		if e := p.awaitLatest("deployment/stubborn"); e.Pod != next.Name || e.Cause.Text != "The pod was deleted" {
			return fmt.Errorf("%s: %+v", e.Pod, e.Cause)
		}
		return nil
	})
}

func (p proof) rehearseGuarded() {
	if r := p.rehearse("statefulset/db", "--yes"); r.code != 1 || !strings.Contains(r.stderr, "disruption budget") || !isRunning(p.pods("team", "app=db", "")[0]) {
		p.Fatalf("the budget should keep the pod: %v", r)
	}
	p.kubectl("rollout restart statefulset/db -n team")
	p.expectWhy("statefulset/db", api.ForRollout, "deleted in a rollout of statefulset/db")
}
