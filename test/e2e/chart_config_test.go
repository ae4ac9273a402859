//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/daemon"
)

// configCases puts good and bad values, in YAML, into each place of a configuration.
func configCases(t *testing.T) (cases []string) {
	cross := func(places, values []string) {
		for _, place := range places {
			for _, value := range values {
				cases = append(cases, "{"+strings.Replace(place, "%", value, 1)+"}")
			}
		}
	}
	many := func(format string, count int) string {
		items := make([]string, count)
		for i := range items {
			items[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(items, ", ")
	}
	list := func(text string) []string { return strings.Split(text, " | ") }

	anything := list(`null | "" | " " | banana | true | false | "On" | " NO " | "off" | None | enforce | " Observe" | 0 | 1 | 5s | 50Mi | [] | [a] | [[a], b] | {} | ` +
		`{mode: observe} | {Mode: null} | {max: 5s} | {MAX: null} | {enabled: yes} | {a: 1s} | {a: null} | "mode: observe"`)
	cross(list(`rules: % | rules: {drain: %} | rules: {drain: {mode: %}} | grace: % | grace: {max: %} | grace: {namespaces: %} | grace: {namespaces: {a: %}} | `+
		`sidecars: % | sidecars: [%] | sidecars: [[%]] | reserves: % | reserves: {a: %} | drain: % | drain: {enabled: %} | drain: {max: %} | drain: {floor: %} | `+
		`deliverSigterm: % | keepLogs: % | journal: % | journal: {maxSize: %} | namespaces: % | namespaces: {a: %} | namespaces: {a: {mode: %}} | `+
		`namespaces: {a: {drain: %}} | namespaces: {a: {rules: {drain: %}}} | namespaces: {a: {grace: %}}`), anything)

	cross(list(`grace: {max: %} | drain: {max: %} | reserves: {a: %}`), list(
		`30 | 1.5 | 0.5 | -1 | "-0" | "-0s" | "+5s" | 1000000 | 1e+21 | "1e3" | "1E-30" | "0x1p4" | "1_000" | "010" | inf | nan | ".5m" | 5.m | . | s | 1m5 | 1d | 0s | 0h0m | `+
			`999ms | 1000ms | 1000000us | 1µs | 1μs | 0.1ns | 1h30m | 1H 30M | 1.5 Minutes | 2 hrs 1 sec | 1 msec | 1 s ec | 1 0s | 1m-5s | "--5s" | "1\u00a0min" | "\u20135s" | `+
			`9223285636 | 9223285637 | 2562047h | 2562048h | 99999999999999999999h`))
	cross(list(`journal: {maxSize: %}`), list(`4Mi | 5M | 5 mb | 05MiB | 0g | 1G | 1  G | 1.5Gi | 999999m | 1000000m | 50 | 5Ki | 1ib`))
	cross(list(`sidecars: %`), list(`"a, B + c" | "a,,+b" | a b | "a, A" | [a, [b, a]] | ["a+b", "c,d"] | [[[a]]] | [12345678] | [1.5] | a_b | "-a" | "a\u2011b" | `+
		strings.Repeat("a", 63)+" | "+strings.Repeat("a", 64)+" | ["+many("c%d", 256)+"] | ["+many("c%d", 257)+"]"))
	cross(list(`namespaces: {%: {}} | reserves: {%: 1s} | grace: {namespaces: {%: 1s}}`), list(
		`shop | Shop | "no" | 123 | a-b | a_b | a.b | "-a" | "a-" | "" | " a" | "*" | "team-*" | "-*" | "a?" | a: null, A | `+strings.Repeat("a", 64)+` | "`+strings.Repeat("a", 63)+`*"`))
	cross(list(`%: null | namespaces: {a: {%: null}} | drain: {%: null} | grace: {%: null} | journal: {%: null}`), list(
		`rules | reserves | drain | grace | sidecars | journal | namespaces | Namespaces | deliverSigterm | deliver-sigterm | KEEP_LOGS | keep logs | `+
			`enabled | max | floor | maxSize | max-size | grace.max | keeplog | keepLogs: true, keep-logs`))
	for _, rule := range daemon.RuleNames() {
		cross(list(`rules: {%: "off"}`), []string{rule, strings.ToUpper(strings.ReplaceAll(rule, "-", "_")), rule + "x"})
	}
	cross(list(`drain: {max: 10s, floor: %} | drain: {max: 10s}, namespaces: {a: {drain: {floor: %}}} | drain: {floor: 10s}, namespaces: {a: {drain: {max: %}}} | `+
		`namespaces: {a: {drain: {max: 10s}}, b: {drain: {floor: %}}} | drain: {max: 10s}, Namespaces: {a: {drain: {floor: %}}}`), list(`9 | 10s | 11s`))
	cross([]string{"reserves: {" + many("c%d: 1", 256) + "}, namespaces: {a: {reserves: {%: 2}}}"}, list(`C1 | another`))
	cross(list(`namespaces: {%}`), []string{many("n%d: {}", 1000), many("n%d: {}", 1001)})

	example, err := os.ReadFile(tools.Checkout + "/deploy/config.example.yaml")
	must(t, err)
	return append(cases, strings.Replace(string(example), "\nmode: enforce\n", "\n", 1))
}

// judgeEach is a template that prints, for each case, what the node would get and what the chart says of it.
const judgeEach = `{{- $verdicts := list }}
{{- range .Values.cases }}
{{- $root := dict "Release" $.Release "Capabilities" $.Capabilities "Values" (merge (dict "config" (fromYaml .)) (omit $.Values "cases" "config")) }}
{{- $verdicts = append $verdicts (dict "file" (include "crishim.configFile" $root) "problems" (include "crishim.problems" $root | trim)) }}
{{- end }}
verdicts: {{ toJson $verdicts }}
ruleNames: {{ include "crishim.ruleNames" . | toJson }}
`

func TestChartJudgesAsTheNodeDoes(t *testing.T) {
	t.Parallel()
	cases, dir := configCases(t), copyChart(t)
	for _, text := range cases {
		if _, err := yaml.YAMLToJSON([]byte(text)); err != nil {
			t.Fatalf("%s: %v", text, err)
		}
	}
	values, err := yaml.Marshal(map[string]any{"cases": cases})
	must(t, errors.Join(err, os.WriteFile(dir+"/cases.yaml", values, 0o644), os.Remove(dir+"/values.schema.json"),
		os.WriteFile(dir+"/templates/judge.yaml", []byte(judgeEach), 0o644)))
	var judged struct {
		Verdicts  []struct{ File, Problems string }
		RuleNames string
	}
	out := outside(t, nil, tools.Bin("helm"), "template", dir, "--values", dir+"/cases.yaml", "--show-only", "templates/judge.yaml")
	if must(t, yaml.Unmarshal([]byte(out), &judged)); len(judged.Verdicts) != len(cases) || len(strings.Fields(judged.RuleNames)) != len(daemon.RuleNames()) {
		t.Fatalf("%d verdicts for %d cases, and the rules %s", len(judged.Verdicts), len(cases), judged.RuleNames)
	}
	refused := 0
	for i, verdict := range judged.Verdicts {
		_, err := config.Parse([]byte(verdict.File), daemon.RuleNames())
		if err != nil {
			refused++
		}
		if (err == nil) != (verdict.Problems == "") || (err != nil && !strings.HasPrefix(verdict.Problems, "config")) {
			t.Errorf("%.200s\n  the node:  %v\n  the chart: %.300s", cases[i], err, verdict.Problems)
		}
	}
	t.Logf("%d cases, of which %d are refused", len(cases), refused)
}
