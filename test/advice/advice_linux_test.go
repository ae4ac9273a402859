//go:build e2e

package advice

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
)

var only = flag.String("advice", "", "follow only the advice whose name matches this regular expression")

func TestAdvice(t *testing.T) {
	r := &run{T: t}
	r.must(node.Possible())
	filter, err := regexp.Compile(*only)
	r.must(err)
	all := trials()
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return !filter.MatchString(name) })
	if len(names) == 0 {
		t.Fatalf("no advice matches %q", *only)
	}

	tools, err := node.Fetch(os.Stderr, "node", "e2e", "programs")
	r.must(err)
	r.tools = tools

	t.Run("together", func(t *testing.T) {
		r := r.in(t)
		if slices.ContainsFunc(names, func(name string) bool { return all[name].alone == nil }) {
			r.startNode("advice")
		}
		for _, name := range names {
			if all[name].alone == nil {
				t.Run(name, func(t *testing.T) { t.Parallel(); all[name].try(r.in(t), name) })
			}
		}
	})
	for _, name := range names {
		if all[name].alone != nil {
			t.Run(name, func(t *testing.T) { all[name].try(r.in(t), name) })
		}
	}
}

func (r *run) in(t *testing.T) *run {
	return &run{T: t, tools: r.tools, node: r.node, neighbour: r.neighbour}
}

func (r *run) startNode(name string) {
	var err error
	r.node, err = node.Start(r.tools, node.Options{Name: name, Versions: node.Pairs()[0], Crishim: true, Watch: true, Config: config})
	r.must(err)
	r.Cleanup(r.node.Close)
	r.neighbour, err = r.node.AddNeighbour()
	r.must(err)
	r.must(programs.Install(r.node))
}

// try has a pod earn the advice, and then follows it in every way.
func (trial trial) try(parent *run, name string) {
	var finding api.Finding
	var took time.Duration
	earned := parent.Run("earned", func(t *testing.T) {
		r := parent.in(t)
		began := trial.start(r, name, way{})
		finding, took = r.awaitAdvice(name), time.Since(began)
		if trial.looks != nil {
			trial.looks(r)
		}
		if trial.mend != nil {
			trial.mend(r)
			trial.judge(r, finding, way{unreported: true})
		}
	})
	if !earned {
		return
	}
	ways := trial.ways
	if finding.Patch != nil {
		ways = append(slices.Clone(ways), way{name: "its patch", change: trial.withPatch, patch: finding.Patch})
	}
	if ways == nil && trial.mend == nil {
		parent.Error("the trial does nothing to follow the advice")
	}
	for i, w := range ways {
		parent.Run(w.name, func(t *testing.T) {
			r := parent.in(t)
			r.followed = true
			began := trial.start(r, fmt.Sprint(name, "-", i+1), w)
			if w.patch != nil && trial.patchLeadsTo != "" {
				r.awaitAdvice(trial.patchLeadsTo)
				return
			}
			r.outlast(began.Add(took + 3*second))
			trial.judge(r, finding, w)
		})
	}
}

// start returns when it began to provoke the pod.
func (trial trial) start(r *run, name string, w way) time.Time {
	if trial.alone != nil {
		if r.startNode("advice-" + name); w.alone != nil {
			w.alone(r)
		} else {
			trial.alone(r)
		}
	}
	spec := trial.pod
	spec.Name, spec.Grace, spec.Containers = name, cmp.Or(spec.Grace, 30), slices.Clone(spec.Containers)
	if w.change != nil {
		w.change(&spec)
	}
	if w.patch != nil {
		r.patching(name, w.patch)(&spec)
	}
	r.pod = r.create(spec)
	r.must(r.pod.AwaitStart())
	time.Sleep(2 * second) // for the kubelet to see the start
	began := time.Now()
	switch {
	case w.provoke != nil:
		w.provoke(r)
	case trial.provoke != nil:
		trial.provoke(r)
	default:
		deletes(r)
	}
	return began
}

func (r *run) awaitAdvice(name string) api.Finding {
	has := func(f api.Finding) bool { return f.Name == name }
	e := r.awaitEnding("the advice "+name, func(e api.Ending) bool { return slices.ContainsFunc(e.Findings, has) })
	return e.Findings[slices.IndexFunc(e.Findings, has)]
}

// outlast gives a pod that runs on as long to go wrong as the first one took, and then deletes it.
func (r *run) outlast(until time.Time) {
	for ; time.Now().Before(until); time.Sleep(second) {
		if pod, err := r.pod.Get(); err != nil || pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded {
			return
		}
	}
	deletes(r)
}

// judge wants the ending to be better, as explain tells it and as the containers themselves reported it.
func (trial trial) judge(r *run, was api.Finding, w way) {
	e := r.awaitEnding("the pod's end", func(e api.Ending) bool {
		return e.Over && e.Stuck == nil && !slices.ContainsFunc(e.Containers, func(c api.Termination) bool { return c.Exit.IsZero() })
	})
	for _, f := range e.Findings {
		if (f.Kind == was.Kind || !f.Hint) && !slices.Contains(trial.leaves, f.Kind) {
			r.Errorf("after %q, explain says: %s", was.Advice.Text, f.Text)
		}
	}
	for _, c := range r.pod.Spec.Containers {
		if starts := len(r.pod.Starts(c.Name)); starts > 1+trial.restarts {
			r.Errorf("%s started %d times", c.Name, starts)
		}
		if !w.unreported && len(r.pod.Times(c.Name, node.Drained)) != 1 {
			r.Errorf("%s did not finish: %v", c.Name, &r.pod.Life)
		}
	}
}

// patching has the API server apply a patch to the pod, as it would to a workload's template.
func (r *run) patching(name string, patch []byte) func(*node.PodSpec) {
	return editing(func(pod *corev1.Pod) {
		template := &corev1.PodTemplate{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Template:   corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Annotations: pod.Annotations}, Spec: pod.Spec},
		}
		err := r.node.API.Post().Namespace("default").Resource("podtemplates").Body(template).Do(context.Background()).Error()
		if err == nil {
			err = r.node.API.Patch(types.StrategicMergePatchType).Namespace("default").Resource("podtemplates").Name(name).
				Body(fmt.Appendf(nil, `{"template": %s}`, patch)).Do(context.Background()).Into(template)
		}
		if err != nil {
			r.Errorf("the patch %s does not apply: %v", patch, err)
		}
		pod.Annotations, pod.Spec = template.Template.Annotations, template.Template.Spec
	})
}
