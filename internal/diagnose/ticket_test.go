package diagnose_test

import (
	"regexp"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/diagnose"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/render"
)

func explained(e api.Ending) string {
	var out strings.Builder
	render.Explain(display.NewPrinter(&out), e, time.Time{})
	return out.String()
}

var yamlBlock = regexp.MustCompile(`(?m)^    # .*\n(    .*\n)+`)

// expectFitForATicket is asked of every ending in these tests.
func expectFitForATicket(t *testing.T, e api.Ending) {
	t.Helper()
	text := explained(e)
	first, _, _ := strings.Cut(text, "\n")
	sentences, leads := []string{e.Cause.Text}, !e.Ended || len(e.Problems) == 0
	for _, f := range e.Findings {
		sentences, leads = append(sentences, f.Text, f.Advice.Text), leads || (!f.Hint && strings.Contains(first, display.Text(f.Text)))
		if (f.Advice.Text == "") != (f.Name == "") {
			t.Errorf("advice needs both words and a name: %+v", f)
		}
	}
	if !strings.HasPrefix(first, display.Text(e.Cause.Text)) || !leads {
		t.Errorf("the first line lacks the cause, or what went wrong:\n%s", text)
	}
	for _, sentence := range sentences {
		if n := strings.Count(text, display.Text(sentence)); sentence != "" && (n == 0 || n > 2) {
			t.Errorf("%q is said %d times:\n%s", sentence, n, text)
		}
	}
	if !yamlBlock.MatchString(text) {
		return
	}
	for workload, object := range map[string]any{"pod/a": &corev1.Pod{}, "deployment/a": &appsv1.Deployment{}, "cronjob/a": &batchv1.CronJob{}} {
		e.Workload = workload
		for _, block := range yamlBlock.FindAllString(explained(e), -1) {
			if err := yaml.UnmarshalStrict([]byte(block), object); err != nil {
				t.Errorf("this does not fit a %s: %v\n%s", workload, err, block)
			}
		}
	}
}

func TestAdviceForTwoContainersIsGivenOnce(t *testing.T) {
	e := read(t, script(t, "web", zero, deleteBegins+`
		0 profile worker role: regular, grace: 30
		0.3 forwarded worker sent: 30, deadline: 30.3
		30.4 exited worker exitCode: 137`+killedInTheEnd), diagnose.Options{})[0]
	const want = `
What to change
  - app, worker: Make it exit on SIGTERM, or if it needs longer set terminationGracePeriodSeconds: 60

    # deployment/web
    spec:
      template:
        spec:
          terminationGracePeriodSeconds: 60
`
	if text := explained(e); !strings.HasSuffix(text, want) {
		t.Errorf("it says\n%s", text)
	}
}

func TestAReportGivesAdviceOnce(t *testing.T) {
	twoKilled := deleteBegins + `
		0 profile worker role: regular, grace: 30
		0.3 forwarded worker sent: 30, deadline: 30.3
		30.4 exited worker exitCode: 137` + killedInTheEnd
	for advice, text := range map[string]string{"Make it exit on SIGTERM": twoKilled, "It is safe with": observed("a", 27, 5, 30, 2)} {
		summary := sumUp(read(t, script(t, "web", zero, text), diagnose.Options{}))
		var table, page strings.Builder
		render.Report(display.NewPrinter(&table), summary)
		if err := render.Page(&page, summary); err != nil {
			t.Fatal(err)
		}
		if inTable, onPage := strings.Count(table.String(), advice), strings.Count(page.String(), advice); inTable != 1 || onPage != 1 {
			t.Errorf("%q is said %d times, and %d on the page:\n%s", advice, inTable, onPage, &table)
		}
	}
}

func TestAPatchOfReservesSaysThatItReplacesThem(t *testing.T) {
	e := read(t, script(t, "web", zero, observed("a", 27, 5, 0.1, 2)), diagnose.Options{})[0]
	expectWords(t, explained(e), words{"crishim.io/reserve: ship=7s # this replaces the whole list"}, nil)
}

func TestAnAdvisedOrderKeepsTheOneThatThePodHas(t *testing.T) {
	e := read(t, script(t, "web", zero, deleteBegins+`
		0.3 forwarded cache sent: 30, deadline: 30.3
		0.3 forwarded db sent: 30, deadline: 30.3
		1 exited cache exitCode: 0
		1 exited db exitCode: 0
		9 exited app exitCode: 0
		9 held ship sent: 30, heldSeconds: 9, sidecar: true, after: [app, cache, db], orderAsked: true, rule: stop-order
		9.1 exited ship exitCode: 0`+tornDown), diagnose.Options{})[0]
	expectWords(t, explained(e), words{"\n            crishim.io/stop-order: cache+db, ship\n"}, nil)
}
