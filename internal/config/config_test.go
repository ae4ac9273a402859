package config

import (
	"reflect"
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
	"UTF-16 bare":            encoded(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)),
	"UTF-32":                 encoded(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)),
	"Windows-1252":           encoded(charmap.Windows1252),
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

func TestAnEmptyFileGivesTheDefaults(t *testing.T) {
	for _, text := range []string{"", "\ufeff", "\r\n", "# nothing", "---", "{}", "grace:\nrules:\n"} {
		if got, err := Parse([]byte(text), rules); err != nil || !reflect.DeepEqual(got, Default()) {
			t.Errorf("%q: %+v, %v", text, got, err)
		}
	}
}

var refusals = map[string]string{
	with("grace:", "garce:"):           `line 6: unknown key "garce"; did you mean "grace"?`,
	with("admission", "admision"):      `line 5: unknown key "admision"; did you mean "admission"?`,
	with("observe", "obsrve"):          `line 2: "obsrve" is not a mode; did you mean "observe"?`,
	with("90s", "soon"):                `line 7: "soon" is not a duration`,
	with("90s", "0"):                   `line 7: a ceiling of "0" would kill`,
	with("90s", "-5s"):                 `line 7: a ceiling of "-5s" would kill`,
	with("90s", "9999999999"):          `line 7: "9999999999" is not a duration`,
	with("90s", "1,5m"):                `line 7: "1,5m" is not a duration`,
	with("90s", "[1]"):                 "line 7: expected a single value",
	with("databases", "team-*"):        `line 9: "team-*" is not a namespace`,
	with("a+b", "a b"):                 `line 10: "a b" is not a container name`,
	with("1GiB", "1MiB"):               "line 12: \"1mib\" is too small",
	sample + "Mode: enforce":           `line 13: "Mode" is already set on line 2`,
	sample + "---\nmode: enforce":      "line 14: a second document",
	with("90s", "1 30"):                `line 7: "1 30" is not a duration`,
	"rules: {admission: on}":           `did you mean "enforce"?`,
	"grace: 30s":                       "for the key, use one of max, namespaces",
	"sidecars:\n- a\n- b c":            `line 3: "b c" is not a container name`,
	"\x00\x00\x00\x00":                 "only zero bytes",
	"grace.max: 3s":                    `did you mean "grace: {max: ...}"?`,
	"mode:observe":                     "line 1: expected \"key: value\" pairs, with a space",
	"mode: observe\n  grace: {max: 3}": "line 2: mapping values are not allowed",
}

func TestARefusalNamesItsLineAndTheFix(t *testing.T) {
	for text, want := range refusals {
		if _, err := Parse([]byte(text), rules); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v, want %s", err, want)
		}
	}
}

// FuzzParse checks that whatever is accepted is safe to run under.
func FuzzParse(f *testing.F) {
	for _, text := range sameAsSample {
		f.Add([]byte(text))
	}
	f.Add([]byte("sidecars: &a [*a]"))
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
