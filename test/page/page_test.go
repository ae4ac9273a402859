//go:build e2e

// Package page tests the report's page in a real browser.
package page

import (
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/crishim/crishim/internal/history"
	"github.com/crishim/crishim/internal/render"
	"github.com/crishim/crishim/internal/report"
	"github.com/crishim/crishim/test/calllog"
)

var screenshot = flag.String("screenshot", "", "write a PNG of the page to this file")

// markup is a namespace that must stay text.
const markup = `"]){}</style><img src=x onerror=document.title=1>`

// cutShort is an observed ending that grace.max would have cut short.
const cutShort = `
	-9 cause - code: pod-delete, asked: 30, count: 1
	-9 profile app role: regular, restartPolicy: Always, grace: 30, mode: observe
	-9 forwarded app sent: 30, deadline: 21
	-9 changed app observed: true, method: StopContainer, rule: clamp-grace, limitedBy: clamp-grace, asked: 30, sent: 4, deadline: -5
	-1 exited app exitCode: 0
	0 teardown - code: teardown-done`

func writePage(t *testing.T) (path string) {
	dir := t.TempDir()
	for pod, script := range map[calllog.Pod]string{
		{Namespace: "shop", Name: "web-1", Workload: "deployment/web"}:   calllog.Killed,
		{Namespace: "shop", Name: "web-2", Workload: "deployment/web"}:   calllog.Killed,
		{Namespace: "shop", Name: "cart-1", Workload: "deployment/cart"}: cutShort,
		{Namespace: "bank", Name: "db-0", Workload: "statefulset/db"}:    cutShort,
		{Namespace: "bank", Name: "api-1", Workload: "deployment/api"}:   calllog.Ordered,
		{Namespace: markup, Name: "odd", Workload: "pod/odd"}:            calllog.Crash(0),
	} {
		pod.Append(t, dir, script)
	}
	var summary report.Report
	must(t, (&history.Sources{StateDir: dir}).Each(history.Scope{}, summary.Add))
	page, err := os.Create(filepath.Join(dir, "report.html"))
	must(t, err)
	must(t, render.Page(page, &summary))
	must(t, page.Close())
	return page.Name()
}

// shows checks the workloads in each part of the page. Of those, troubled have a finding.
func (b browser) shows(workloads, troubled string) {
	b.Helper()
	for selector, want := range map[string]string{
		"#workloads td:nth-child(2)": workloads, "section h3 span": workloads, ".latest td:nth-child(2)": workloads, ".finding h3 a": troubled,
	} {
		var names []string
		for _, text := range b.visible(selector) {
			name, _, _ := strings.Cut(text[strings.LastIndex(text, "/")+1:], "-")
			names = append(names, name)
		}
		if slices.Sort(names); strings.Join(slices.Compact(names), " ") != want {
			b.Errorf("%s shows %q, not %s", selector, names, want)
		}
	}
}

func (b browser) choose(label, option string) {
	b.Helper()
	b.click(`//label[starts-with(., "` + label + `")]//option[starts-with(., '` + option + `')]`)
}

func TestPage(t *testing.T) {
	b := startBrowser(t)
	b.open(writePage(t))
	if *screenshot != "" {
		var png []byte
		b.call(http.MethodGet, "/screenshot", nil, &png)
		must(t, os.WriteFile(*screenshot, png, 0o600))
	}

	var onFirstScreen bool
	b.evaluate("document.querySelector('form').getBoundingClientRect().bottom < innerHeight", &onFirstScreen)
	summary := strings.Join(strings.Fields(strings.Join(b.visible("#summary, #verdicts"), " ")), " ")
	const want = "5 workloads 5 shutdowns 0 requests lost, at least 2 ended with SIGKILL 1 restarts 0 stuck 0 ran past their grace " +
		"Workloads by what enforcing would do: 2 would be worse, 3 enforced."
	if summary != want || !onFirstScreen {
		t.Errorf("the summary is %q, and on the first screen: %v", summary, onFirstScreen)
	}

	b.shows("api cart db odd web", "cart db odd web")
	b.choose("Namespace", "shop")
	b.shows("cart web", "cart web")
	b.choose("If enforced", "would be worse")
	b.shows("cart", "cart")
	b.choose("Namespace", "All")
	b.shows("cart db", "cart db")
	b.choose("Namespace", markup)
	b.shows("", "")
	b.choose("If enforced", "All")
	b.shows("odd", "odd")
	b.click(`//button[. = "Show all"]`)
	b.shows("api cart db odd web", "cart db odd web")

	var patch appsv1.Deployment
	must(t, yaml.UnmarshalStrict([]byte(b.visible(".finding pre")[0]), &patch))
	if grace := patch.Spec.Template.Spec.TerminationGracePeriodSeconds; grace == nil || *grace != 30 {
		t.Errorf("the first advice, as a person would copy it, is %q", b.visible(".finding pre")[0])
	}

	b.call(http.MethodPost, "/window/rect", object{"width": 500, "height": 900}, nil)
	var faults []string
	b.evaluate(`[document.querySelector('script, img') && 'markup from a pod', performance.getEntriesByType('resource').length && 'something loaded',
		document.documentElement.scrollWidth > innerWidth && 'it is wider than a small window'].filter(Boolean)`, &faults)
	var console []object
	if b.call(http.MethodPost, "/se/log", object{"type": "browser"}, &console); len(faults)+len(console) > 0 {
		t.Errorf("faults: %q, and on the console: %v", faults, console)
	}
}
