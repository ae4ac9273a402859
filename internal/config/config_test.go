package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/crishim/crishim/internal/order"
)

var rules = []string{"stop-order", "admission"}

const sample = `# café
mode: observe
rules:
  stop-order: enforce
  admission: off
grace:
  max: 90s
  namespaces:
    databases: none
sidecars: "a+b, c"
journal:
  maxSize: 1GiB
`

func encoded(e encoding.Encoding) string {
	text, err := e.NewEncoder().String(sample)
	if err != nil {
		panic(err)
	}
	return text
}

func with(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(sample) }

var sameAsSample = map[string]string{
	"as it is":               sample,
	"BOM and CRLF":           "\ufeff" + with("\n", "\r\n"),
	"CR":                     with("\n", "\r"),
	"no last newline":        strings.TrimSpace(sample),
	"Ctrl-Z":                 sample + "\x1a",
	"UTF-16":                 encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
	"UTF-16, big-endian":     encoded(unicode.UTF16(unicode.BigEndian, unicode.UseBOM)),
	"merged":                 with("mode: observe", "<<: [{mode: observe, sidecars: x}, {mode: enforce}]", "  admission: off", "  <<: {admission: off, stopOrder: off}"),
	"a comment in Latin-1":   encoded(charmap.Windows1252),
	"tabs":                   with("  ", "\t"),
	"pasted":                 with(" ", "\u00a0", `"a`, "\u201ca", `c"`, "c\u201d", "-", "\u2013"),
	"indented":               "  " + with("\n", "\n  "),
	"document markers":       "---\n" + sample + "...\n---\n",
	"fenced, with a comment": "```yaml\n// ours\n" + sample + "```\n",
	"upper case":             strings.ToUpper(sample),
	"other key styles":       with("stop-order", "stopOrder", "maxSize", "max_size"),
	"bare seconds":           with("90s", "90"),
	"units in words":         with("90s", "1.5 minutes", "1GiB", "1024 MB"),
	"long forms":             with("off", "{mode: false}", "none", "{max: none}"),
	"lists":                  with(`"a+b, c"`, "[[a, b], c]"),
	"JSON": `{"mode": "observe", "rules": {"stop-order": "enforce", "admission": "off"}, "journal": {"maxSize": "1Gi"},
	"grace": {"max": 90, "namespaces": {"databases": "none"}}, "sidecars": ["a+b", "c"]}`,
}

func TestTheWaysInWhichPeopleSaveAFile(t *testing.T) {
	want := &Config{
		Mode: Observe, Rules: map[string]Mode{"stop-order": Enforce, "admission": Off}, GraceMax: 90 * time.Second,
		NamespaceMax: map[string]time.Duration{"databases": 0}, Sidecars: order.Stages{{"a", "b"}, {"c"}}, JournalMiB: 1024,
		Drain: Drain{Floor: 5 * time.Second}, AllowPublishing: true,
	}
	for name, text := range sameAsSample {
		if got, err := Parse([]byte(text), rules); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
	if want.ModeOf("other") != Observe || want.ModeOf("admission") != Off || want.Ceiling("databases") != 0 || want.Ceiling("shop") != 90*time.Second {
		t.Error("an override does not apply, or applies too widely")
	}
}

func TestAnEmptyTextGivesTheDefaults(t *testing.T) {
	for _, text := range []string{"", "\ufeff", "\r\n", "# nothing", "---", "{}", "grace:\nrules:\n"} {
		if got, err := Parse([]byte(text), rules); err != nil || !reflect.DeepEqual(got, Default()) {
			t.Errorf("%q: %+v, %v", text, got, err)
		}
	}
}

var refusals = map[string]string{
	with("grace:", "garce:"):      `line 6: unknown key "garce"; did you mean "grace"?`,
	with("admission", "admision"): `line 5: unknown key "admision"; did you mean "admission"?`,
	with("observe", "obsrve"):     `line 2: "obsrve" is not a mode; did you mean "observe"?`,
	with("90s", "soon"):           `line 7: "soon" is not a duration`,
	with("90s", "0"):              `line 7: a ceiling of "0" would kill`,
	with("90s", "-5s"):            `line 7: "-5s" is not a duration`,
	with("90s", "9999999999"):     `line 7: "9999999999" is not a duration`,
	with("90s", "1,5m"):           `line 7: "1,5m" is not a duration`,
	with("90s", "[1]"):            "line 7: expected a single value",
	with("databases", "team-*"):   `line 9: "team-*" is not a namespace`,
	with("a+b", "a b"):            `line 10: "a b" is not a container name`,
	with("1GiB", "1MiB"):          "line 12: \"1mib\" is too small",
	sample + "Mode: enforce":      `line 13: "Mode" is already set on line 2`,
	sample + "---\nmode: enforce": "line 14: a second document",
	with("90s", "1 30"):           `line 7: "1 30" is not a duration`,
	encoded(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)): "save it as UTF-8",
	encoded(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)):       "save it as UTF-8",
	"mode:\xa0observe": "save it as UTF-8",
	"<<: 3":            "line 1: expected",
	"&a {<<: *a}":      "an alias refers to itself",
	"keepLogs: maybe":  `line 1: "maybe" is neither true nor false`,
	"drain: {max: 0}":  "leaves no time to wait",
	"drain: {max: 5}\nnamespaces:\n  a: {drain: {floor: 6}}": "line 3: drain's floor of 6s is above its max of 5s",
	"reserves: {a b: 5}":                    `"a b" is not a container name`,
	"reserves: {a: soon}":                   `"soon" is not a duration`,
	"namespaces: [shop]":                    `line 1: expected "key: value" pairs`,
	"namespaces: {team-.*: enforce}":        `"team-.*" is not a namespace or a pattern`,
	"namespaces:\n  *-prod: enforce":        `line 2: a pattern that begins with * needs quotes`,
	"namespaces:\n  *: enforce":             `line 2: a pattern that begins with * needs quotes`,
	"namespaces:\n  shop:\n  mode: enforce": `line 2: "shop" sets nothing`,
	"namespaces: {shop: {sidecars: none}}":  `unknown key "sidecars"; use one of allowPublishing, deliverSigterm, drain, keepLogs, mode, reserves, rules`,
	"rules: {admission: on}":                `did you mean "enforce"?`,
	"grace: 30s":                            "for the key, use one of max, namespaces",
	"sidecars:\n- a\n- b c":                 `line 3: "b c" is not a container name`,
	"\x00\x00\x00\x00":                      "the file is damaged",
	"grace.max: 3s":                         `did you mean "grace: {max: ...}"?`,
	"mode:observe":                          "line 1: expected \"key: value\" pairs, with a space",
	"mode: observe\n  grace: {max: 3}":      "line 2: mapping values are not allowed",
}

func TestARefusalNamesItsLineAndTheFix(t *testing.T) {
	for text, want := range refusals {
		if _, err := Parse([]byte(text), rules); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v, want %s", err, want)
		}
	}
}

func TestSidecarsTakesASwitch(t *testing.T) {
	for text, want := range map[string]order.Stages{
		"off": nil, "False": nil, "no": nil, "none": nil, "[]": nil, "true": order.DefaultSidecars(), "[off]": {{"off"}},
	} {
		if got := parsed(t, "sidecars: "+text).Sidecars; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %q", text, got)
		}
	}
}

func TestLateKubeletFollowsHungPostStartUnlessItIsSet(t *testing.T) {
	for text, want := range map[string]Mode{
		"mode: observe": Observe, "rules: {hung-poststart: off}": Off, "rules: {hung-poststart: off, late-kubelet: enforce}": Enforce,
		"rules: {hung-poststart: off}\nnamespaces: {shop: enforce}": Off, "namespaces: {shop: {rules: {hung-poststart: observe}}}": Observe,
	} {
		c, err := Parse([]byte(text), []string{"hung-poststart", "late-kubelet"})
		if err != nil {
			t.Fatal(err)
		}
		if got := c.For("shop").ModeOf("late-kubelet"); got != want {
			t.Errorf("%q: %s", text, got)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, " 15 ": 15 * time.Second, "1.5 Minutes": 90 * time.Second, "2.5e+01": 25 * time.Second, "500ms": time.Second / 2} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "-1", "inf", "1,5", "1 5", "9999999999"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q: %v", text, got)
		}
	}
}

func TestAFileMustSetTheMode(t *testing.T) {
	for _, text := range []string{"", "\ufeff \r\n\t", "{}", "# mode: observe", "mode:", "keepLogs: true", "namespaces: {shop: {mode: enforce}}"} {
		if _, err := ParseFile([]byte(text), rules); !errors.Is(err, ErrNoMode) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

// A crash leaves the beginning of a file, and some file systems fill the rest with zero bytes.
func TestNoCutTurnsEnforcingOn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	for _, text := range []string{
		"# ours\nkeepLogs: true\nmode: observe\n",
		"mode: enforce\nrules:\n  admission: off\nnamespaces:\n  kube-*:\n    mode: observe\n",
		"mode: observe\nrules: {admission: enforce}\nnamespaces:\n  shop:\n    mode: enforce\n    rules:\n      stop-order: off\n  kube-system: observe\n",
	} {
		whole := parsed(t, text)
		for i := range 2 * len(text) {
			damaged := text[:i/2] + strings.Repeat("\x00", i%2*(len(text)-i/2))
			if err := os.WriteFile(path, []byte(damaged), 0o600); err != nil {
				t.Fatal(err)
			}
			got, err := Load(path, rules)
			if err != nil || got.CutFrom([]byte(text), rules) {
				continue
			}
			for _, namespace := range []string{"default", "shop", "kube-system"} {
				for _, rule := range rules {
					if got.For(namespace).ModeOf(rule) == Enforce && whole.For(namespace).ModeOf(rule) != Enforce {
						t.Errorf("%q enforces %s in %s", damaged, rule, namespace)
					}
				}
			}
		}
	}
	shorter := parsed(t, "mode: enforce\n")
	if shorter.Text = []byte("mode: enforce\n"); shorter.CutFrom([]byte("mode: enforce\nkeepLogs: true\n"), rules) {
		t.Error("a file that lost no exemption counts as cut off")
	}
}

func TestACutThatLosesAnExemptionIsSeen(t *testing.T) {
	for beginning, end := range map[string]string{
		"grace:\n  max: 1m\n":     "  namespaces:\n    databases: none\n",
		"grace:\n  max: 2m\n":     "  namespaces:\n    databases: 1h\n",
		"grace:\n  max: 1m":       "30s\n",
		"drain: true\n":           "namespaces:\n  batch: {drain: false}\n",
		"deliverSigterm: true\n":  "namespaces:\n  batch: {deliverSigterm: false}\n",
		"keepLogs: true\n":        "namespaces:\n  bank: {keepLogs: false}\n",
		"allowPublishing: true\n": "namespaces:\n  bank: {allowPublishing: false}\n",
		"":                        "sidecars: none\n",
	} {
		text := "mode: enforce\n" + beginning
		cut := parsed(t, text)
		if cut.Text = []byte(text); !cut.CutFrom([]byte(text+end), rules) {
			t.Errorf("%q may lose %q unseen", text, end)
		}
	}
}

// pastALimit returns files, each with what its refusal says.
func pastALimit() map[string]string {
	numbered := func(format string, count int) (text string) {
		for i := range count {
			text += fmt.Sprintf(format, i)
		}
		return text
	}
	return map[string]string{
		"sidecars: [&a [&b " + strings.Repeat("x", 5000) + strings.Repeat(",*b", 200) + "]" + strings.Repeat(",*a", 200) + "]": "with its aliases written out",
		"sidecars: [&a [" + strings.Repeat("'',", 3000) + "]" + strings.Repeat(",*a", 3000) + "]":                              "with its aliases written out",
		"namespaces:\n" + numbered("  n%d: observe\n", maxEntries+1):                                                           "more than 1000",
		"reserves:\n" + numbered("  c%d: 5\n", maxReserves+1):                                                                  "more than 256",
		strings.Repeat("#", maxFileBytes+1):                                                                                    "larger than 256 KiB",
	}
}

// BenchmarkRefusal fails if a file that is past a limit costs more than 16 MiB.
func BenchmarkRefusal(b *testing.B) {
	files := pastALimit()
	for b.Loop() {
		for text := range files {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, _ = Parse([]byte(text), rules)
			runtime.ReadMemStats(&after)
			if used := (after.TotalAlloc - before.TotalAlloc) >> 20; used > 16 {
				b.Errorf("%.40q took %d MiB", text, used)
			}
		}
	}
}

func TestWhatIsPastALimitIsRefused(t *testing.T) {
	for text, want := range pastALimit() {
		if _, err := Parse([]byte(text), rules); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: %v", text, err)
		}
	}
	if _, err := Load("/dev/zero", rules); err == nil || !strings.Contains(err.Error(), "larger than") {
		t.Errorf("an endless file: %v", err)
	}
}

// FuzzParse checks that whatever is accepted is safe to run under.
func FuzzParse(f *testing.F) {
	for _, text := range sameAsSample {
		f.Add([]byte(text))
	}
	f.Add([]byte("sidecars: &a [*a]"))
	f.Add([]byte(fleet))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := Parse(data, rules)
		if err != nil {
			return
		}
		c.NamespaceMax[""] = c.GraceMax
		for _, ceiling := range c.NamespaceMax {
			if ceiling != 0 && ceiling < time.Second {
				t.Errorf("a ceiling of %v", ceiling)
			}
		}
		if (c.Mode != Enforce && c.Mode != Observe) || c.JournalMiB < 5 {
			t.Errorf("accepted %+v", c)
		}
	})
}
