package render

import (
	"fmt"
	"maps"
	"slices"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/report"
)

// filter has the choices by which the page can be narrowed. Styles know a choice
// by its place in a list, so no name from a pod gets into a style.
type filter struct {
	Namespaces, Verdicts []choice
	verdictOf            map[[2]string]api.Verdict
}

type choice struct {
	Name, Words string
	Workloads   int
}

func newFilter(workloads []*report.Workload) filter {
	f := filter{verdictOf: map[[2]string]api.Verdict{}}
	namespaces, verdicts := map[string]int{}, map[api.Verdict]int{}
	for _, w := range workloads {
		namespaces[w.Namespace]++
		verdicts[w.Verdict]++
		f.verdictOf[[2]string{w.Namespace, w.Name}] = w.Verdict
	}
	for _, name := range slices.Sorted(maps.Keys(namespaces)) {
		f.Namespaces = append(f.Namespaces, choice{name, name, namespaces[name]})
	}
	for _, verdict := range api.Verdicts {
		if verdicts[verdict] > 0 {
			f.Verdicts = append(f.Verdicts, choice{string(verdict), verdict.Words(), verdicts[verdict]})
		}
	}
	return f
}

func (f filter) classes(w *report.Workload) string { return f.classesOf(w.Namespace, w.Name) }

func (f filter) classesOfEnding(e *api.Ending) string { return f.classesOf(e.Namespace, e.Workload) }

// classesOf are those of a part of the page that is about one workload.
func (f filter) classesOf(namespace, workload string) string {
	index := func(choices []choice, name string) int {
		return slices.IndexFunc(choices, func(c choice) bool { return c.Name == name })
	}
	return fmt.Sprintf("item n%d v%d", index(f.Namespaces, namespace), index(f.Verdicts, string(f.verdictOf[[2]string{namespace, workload}])))
}
