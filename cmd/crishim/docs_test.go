package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/fleet/plugin"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/metrics"
	"github.com/crishim/crishim/internal/node/pods"
)

const checkout = "../../"

// read returns the files that match, one after the other.
func read(t *testing.T, patterns ...string) (text string) {
	t.Helper()
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(checkout + pattern)
		if len(paths) == 0 {
			t.Fatalf("there is no %s", pattern)
		}
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			text += string(data)
		}
	}
	return text
}

func manual(t *testing.T) string { return read(t, "README.md", "docs/*.md") }

// all returns the first group of each match. There must be one.
func all(t *testing.T, pattern, text string) (groups []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	if groups == nil {
		t.Fatalf("nothing matches %s", pattern)
	}
	return groups
}

const firstCell = "(?m)^\\| `([^`]+)` \\|"

func same(t *testing.T, documented, actual []string) {
	t.Helper()
	if slices.Sort(documented); !slices.Equal(documented, slices.Sorted(slices.Values(actual))) {
		t.Errorf("the docs have %q, and the code %q", documented, actual)
	}
}

func TestDocsHaveEachFlagAndItsDefault(t *testing.T) {
	for _, command := range rootCommand().Commands() {
		if command.Hidden {
			continue
		}
		section := all(t, `(?s)\n## `+command.Name()+`\n(.*?)(?:\n## |$)`, read(t, "docs/commands.md"))[0]
		flags := 0
		command.Flags().VisitAll(func(f *pflag.Flag) {
			row := "| `--" + f.Name + "` |"
			if flags++; f.DefValue != "" && f.DefValue != "false" && f.DefValue != "[]" {
				row += " `" + f.DefValue + "` |"
			}
			if !strings.Contains(section, row) {
				t.Errorf("%s lacks %s", command.Name(), row)
			}
		})
		if rows := strings.Count(section, "| `--"); rows != flags {
			t.Errorf("%s has %d flags, and %d rows", command.Name(), flags, rows)
		}
	}
}

func TestDocsHaveEachRuleFieldAndEvent(t *testing.T) {
	same(t, all(t, firstCell, read(t, "docs/rules.md")), daemon.RuleNames())
	names := all(t, `Event = "(.*?)"`, read(t, "internal/journal/record.go"))
	for field := range reflect.TypeFor[journal.Record]().Fields() {
		names = append(names, strings.Split(field.Tag.Get("json"), ",")[0])
	}
	same(t, all(t, firstCell, read(t, "docs/formats.md")), names)
}

func TestDocsHaveEachCauseOutcomeAndVerdict(t *testing.T) {
	page, source := read(t, "docs/causes.md"), read(t, "internal/api/*.go")
	for heading, kind := range map[string]string{"Cause": "CauseCode", "Outcome": "Outcome", "Stuck on": "StuckOn", "Verdict": "Verdict"} {
		table := all(t, `(?s)\n\| `+heading+` \|(.*?)\n\n`, page)[0]
		same(t, all(t, firstCell, table), all(t, ` `+kind+` = "(.*?)"`, source))
	}
}

func TestDocsHaveEachKeyAndAnnotation(t *testing.T) {
	names := []string{pods.BeforeKillPrefix + "CONTAINER"}
	pods.OwnAnnotations(func(key string) string { names = append(names, key); return "" })
	// A refusal lists the keys that would do.
	keysAt := func(before, after string) []string {
		if _, err := config.Parse([]byte(before+"{qqqqqqqq: 1}"+after), []string{"NAME"}); err != nil {
			if _, keys, ok := strings.Cut(err.Error(), `"qqqqqqqq"; use one of `); ok {
				return strings.Split(keys, ", ")
			}
		}
		return nil
	}
	for _, key := range keysAt("", "") {
		inner := keysAt("{"+key+": ", "}")
		if inner == nil {
			names = append(names, key)
		}
		for _, name := range inner {
			names = append(names, key+"."+strings.Replace(name, "namespaces", "namespaces.NAME", 1))
		}
	}
	same(t, all(t, firstCell, read(t, "docs/configuration.md")), names)
}

func TestDocsAlertsAndDashboardHaveTheRealMetrics(t *testing.T) {
	m := metrics.New(func() metrics.State { return metrics.State{Watching: true} })
	m.Call("Version", 0, 0)
	m.Record(journal.Record{Event: journal.Held})
	m.Record(journal.Record{Event: journal.Warning})
	m.Record(journal.Record{Event: journal.Overran})
	m.Panic("")
	page := httptest.NewRecorder()
	m.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	for _, name := range all(t, `"(crishim_\w+)"`, read(t, "internal/fleet/agent/metrics.go")) { // TestFleet queries them on a real Prometheus
		fmt.Fprintf(page, "# TYPE %[1]s\n%[1]s \n%[1]s_bucket \n%[1]s_count \n%[1]s_sum \n", name)
	}
	same(t, all(t, firstCell, read(t, "docs/monitoring.md")), all(t, `# TYPE (crishim_\w+)`, page.Body.String()))
	for _, name := range all(t, `(crishim_\w+)`, read(t, "deploy/monitoring/*")+read(t, "deploy/helm/crishim/files/alerts.yaml")) {
		if !regexp.MustCompile(`(?m)^` + name + `[ {]`).Match(page.Body.Bytes()) {
			t.Errorf("there is no metric %s", name)
		}
	}
}

func TestTheExamplesWork(t *testing.T) {
	for _, text := range append(all(t, "(?s)```yaml\n(.*?)```", manual(t)), read(t, "deploy/config.example.yaml")) {
		cfg, err := config.Parse([]byte(text), daemon.RuleNames())
		if err != nil || !reflect.DeepEqual(cfg.Sidecars, config.Default().Sidecars) {
			t.Errorf("%v, or other sidecars than the default, in\n%s", err, text)
		}
	}
	decoder := json.NewDecoder(strings.NewReader(all(t, "(?s)```json\n(.*?)```", manual(t))[0]))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(new(journal.Record)); err != nil {
		t.Error(err)
	}

	examples := strings.Join(all(t, "(?s)```sh\n(.*?)```", manual(t)), "")
	for _, command := range slices.Concat(rootCommand().Commands(), plugin.Command().Commands(), []*cobra.Command{rootCommand(), plugin.Command()}) {
		examples += command.Example + "\n"
	}
	for program, root := range map[string]func() *cobra.Command{"(?:sudo )?crishim": rootCommand, "kubectl crishim": plugin.Command} {
		for _, line := range all(t, `(?m)^\s*`+program+` ([^#|\n]*)`, examples) {
			command, args, err := root().Find(strings.Fields(line))
			if err == nil {
				err = command.ParseFlags(args)
			}
			if err != nil {
				t.Errorf("%s %s: %v", program, line, err)
			}
		}
	}
}

func TestWhatTheDocsNameExists(t *testing.T) {
	var tests []string
	_ = fs.WalkDir(os.DirFS(checkout), ".", func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasSuffix(path, "_test.go") {
			tests = append(tests, path)
		}
		return nil
	})
	source := read(t, tests...)
	for _, name := range all(t, "`(Test[\\w/]+)`", manual(t)) {
		test, subtest, _ := strings.Cut(name, "/")
		if !strings.Contains(source, "func "+test+"(") || !strings.Contains(source, `"`+subtest+`"`) {
			t.Errorf("there is no %s", name)
		}
	}
	for _, target := range all(t, "(?m)(?:^|`|sudo )make ([a-z][-a-z0-9]*)", manual(t)) {
		if !strings.Contains(read(t, "Makefile"), "\n"+target+":") {
			t.Errorf("there is no make %s", target)
		}
	}
	for dir, text := range map[string]string{"": read(t, "README.md"), "docs/": read(t, "docs/*.md")} {
		for _, link := range all(t, `\]\(([^)#]+)`, text) {
			if _, err := os.Stat(checkout + dir + link); err != nil {
				t.Error(err)
			}
		}
	}
}
