package fleet

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"

	"github.com/crishim/crishim/internal/api"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// keep places endings with these problems, a minute apart, and returns the ones that are kept.
func keep(problems ...string) (pods []string) {
	var kept []api.PodEnding
	for i, problem := range problems {
		at := time.Unix(int64(60*(i+1)), 0)
		e := api.Ending{Pod: fmt.Sprint(problem, i), Workload: "deployment/web", Changed: true, End: at, OverAt: at}
		if problem != noProblem {
			e.Problems, e.Findings = []string{problem}, []api.Finding{{Kind: problem}}
		}
		if object := Place(e, kept); object != nil {
			kept = append(slices.DeleteFunc(kept, func(old api.PodEnding) bool { return old.Name == object.Name }), *object)
		}
	}
	for _, object := range kept {
		pods = append(pods, object.Ending.Pod)
	}
	return pods
}

func TestWhichEndingsAreKept(t *testing.T) {
	for problems, want := range map[string]string{
		"a a a a a a a":                    "a2 a3 a4 a5 a6",
		"oom a a a a a a":                  "oom0 a3 a4 a5 a6",
		"oom none none none none none":     "oom0 none2 none3 none4 none5",
		"a b c d e none":                   "a0 b1 c2 d3 e4",
		"a b c d e f":                      "b1 c2 d3 e4 f5",
		"none none none none none a a a a": "none4 a5 a6 a7 a8",
	} {
		if got := strings.Join(keep(strings.Fields(problems)...), " "); got != want {
			t.Errorf("of %s it keeps %s, and not %s", problems, got, want)
		}
	}
}

func TestAnyWorkloadAndPodGiveValidNames(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`(job|pod)/[a-z0-9.-]{1,253}`))
	rapid.Check(t, func(t *rapid.T) {
		a, b := text.Draw(t, "a"), text.Draw(t, "b")
		e := api.Ending{Pod: a, Workload: a, Changed: true}
		object, notice := Place(e, nil), NoticeOf(e, []api.Finding{{Text: strings.Repeat(b, 20)}})
		faults := slices.Concat(validation.IsDNS1123Subdomain(object.Name), validation.IsDNS1123Subdomain(notice.Name), validation.IsValidLabelValue(stem(a)))
		if len(faults) > 0 || (a != b && stem(a) == stem(b)) || strings.ContainsAny(notice.Message, "\x1b\n") {
			t.Errorf("%q, %q and %q: %v", object.Name, notice.Name, notice.Message, faults)
		}
	})
}
