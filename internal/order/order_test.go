package order

import (
	"slices"
	"strings"
	"testing"
)

// stagesOf plays a plan: each stage is what has nothing left before it.
func stagesOf(t *testing.T, plan Plan, left []string) (stages Stages) {
	for len(left) > 0 {
		free := slices.DeleteFunc(slices.Clone(left), func(b string) bool {
			return slices.ContainsFunc(left, func(a string) bool { return plan.Before(a, b) })
		})
		if len(free) == 0 {
			t.Fatalf("%v wait for each other", left)
		}
		stages, left = append(stages, free), slices.DeleteFunc(slices.Clone(left), func(name string) bool { return slices.Contains(free, name) })
	}
	return stages
}

func TestPlans(t *testing.T) {
	names := []string{"app", "daprd", "db", "fluent-bit", "istio-proxy"}
	const unordered = "app+daprd+db+fluent-bit+istio-proxy"
	for _, c := range []struct {
		order, first    string
		regular, native []string
		want, problem   string
	}{
		{want: "app+daprd+db, fluent-bit, istio-proxy"},
		{order: "istio-proxy, db+daprd", want: "app, istio-proxy, daprd+db, fluent-bit"},
		{order: " DB ,\n Daprd+, ", want: "app, db, daprd, fluent-bit, istio-proxy"},
		{first: "daprd, db", want: "daprd, db, app, fluent-bit, istio-proxy"},
		{first: "none", want: "app+daprd+db, fluent-bit, istio-proxy"},
		{order: " None ", first: "daprd", want: unordered},
		{order: "ghost, db", want: "app+daprd, db, fluent-bit, istio-proxy", problem: "no container ghost"},
		{order: "db; app", want: unordered, problem: "not a container name"},
		{order: "db, db", want: unordered, problem: "named twice"},
		{order: "db", first: "db", want: unordered, problem: "both name db"},
		{first: "db", regular: names[:2], native: names[2:], want: "app+daprd, istio-proxy, fluent-bit, db"},
		{regular: []string{"app", "istio-proxy"}, want: "app+daprd+db+fluent-bit, istio-proxy"},
	} {
		plan, problems := New(Pod{Annotations: map[string]string{StopOrder: c.order, StopFirst: c.first}, Containers: names, Regular: c.regular, Native: c.native}, DefaultSidecars())
		if got := stagesOf(t, plan, names).String(); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
		if got := strings.Join(slices.Concat(problems.InText, problems.WithPod), "\n"); !strings.Contains(got, c.problem) || (got == "") != (c.problem == "") {
			t.Errorf("%+v: the problems are %q", c, got)
		}
	}
}

// FuzzAnnotations checks that no annotation makes containers wait for each
// other, and that stages read back as they are written.
func FuzzAnnotations(f *testing.F) {
	f.Add("db, ship+Agent,", "daprd")
	f.Add("none", "\x1b[31m")
	f.Fuzz(func(t *testing.T, last, first string) {
		lastStages, _ := Parse(last)
		firstStages, _ := Parse(first)
		if again, err := Parse(lastStages.String()); err != nil || !slices.EqualFunc(again, lastStages, slices.Equal) {
			t.Errorf("%q reads back as %q, %v", lastStages, again, err)
		}
		names := slices.Concat(slices.Concat(lastStages, firstStages, Stages{{"app", "istio-proxy", "native"}})...)
		names = names[max(len(names)-12, 0):]
		plan, problems := New(Pod{Annotations: map[string]string{StopOrder: last, StopFirst: first}, Containers: names, Regular: names, Native: []string{"native"}}, DefaultSidecars())
		stagesOf(t, plan, names)
		if plan.Before("native", "app") || strings.ContainsAny(strings.Join(slices.Concat(problems.InText, problems.WithPod), ""), "\x1b\n") {
			t.Errorf("%+v, %q", plan, problems)
		}
	})
}
