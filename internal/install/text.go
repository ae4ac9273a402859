package install

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// These edits work on text, so that the rest of a file stays as it was.

// flagWith matches the endpoint flag with one value, outside comments.
func flagWith(value string) *regexp.Regexp {
	return regexp.MustCompile(`(?m)^([ \t]*(?:[^#;\s].*)?--` + endpointFlag + `(?:=|(?:\s|\\\r?\n)+)\\?["']?)` + regexp.QuoteMeta(value) + `($|[\s"'\\])`)
}

func hasFlag(text, value string) bool { return flagWith(value).MatchString(text) }

func replaceFlag(text, from, to string) string {
	return flagWith(from).ReplaceAllString(text, "${1}"+strings.ReplaceAll(to, "$", "$$")+"${2}")
}

// withFlag sets a flag of a command line in its place, or last. An empty value removes it.
func withFlag(args, name, value string) string {
	const word = `(?:\\?"[^"]*"|'[^']*'|\\\n?\S|[^\s\\])*`
	plain, quoted := name+`(?:=|(?:\s|\\\n)+)`+word, `["']`+name+`=[^"']*["']`
	set, old := "", regexp.MustCompile(`(?:^|[ \t]+|(\n))(?:`+plain+`|`+quoted+`)`)
	if value != "" {
		set = " " + name + "=" + value
	}
	if old.MatchString(args) {
		return strings.TrimLeft(old.ReplaceAllString(args, "${1}"+set), " ")
	}
	return strings.TrimLeft(args+set, " ")
}

// findValue returns where the last assignment of a variable in an environment
// file has its value, inside any quotes. It may run over several lines.
func findValue(text, name string) (from, to int, found bool) {
	all := regexp.MustCompile(`(?ms)^[ \t]*`+name+`[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|((?:[^\r\n\\]|\\\r?\n|\\.)*))`).FindAllStringSubmatchIndex(text, -1)
	if len(all) == 0 {
		return 0, 0, false
	}
	groups := slices.DeleteFunc(all[len(all)-1][2:], func(at int) bool { return at < 0 })
	return groups[0], groups[1], true
}

// addToVariable puts a flag last in a variable of an environment file. If the
// file does not set it yet, it would override the value that the variable has
// from elsewhere, so that is repeated.
func addToVariable(text, name, flag, inherited string) string {
	from, to, found := findValue(text, name)
	if !found {
		return appendLine(text, name+`="`+inQuotes.Replace(strings.TrimSpace(inherited+" "+flag))+`"`)
	}
	if from < to {
		flag = " " + flag
	}
	return text[:to] + flag + text[to:]
}

var inQuotes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// inserted matches what an install adds where there was no endpoint to replace.
var inserted = regexp.MustCompile(`(?m) ?--` + endpointFlag + `=` + regexp.QuoteMeta(endpoint) + `|^` + endpointKey + `: ` + regexp.QuoteMeta(endpoint) + `\r?\n`)

// replaceSocket puts another socket's path wherever crishim's is set.
func replaceSocket(text, other string) string {
	var result strings.Builder
	for line := range strings.Lines(text) {
		if !commentLine.MatchString(line) {
			line = strings.ReplaceAll(line, Socket, other)
		}
		result.WriteString(line)
	}
	return result.String()
}

func appendLine(text, line string) string {
	newline := "\n"
	if strings.Contains(text, "\r\n") {
		newline = "\r\n"
	}
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += newline
	}
	return text + line + newline
}

// setKey sets a top-level key of a YAML or JSON document, and checks that it took.
func setKey(text, key, value string) (string, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return "", err
	}
	root := &yaml.Node{}
	if len(document.Content) > 0 {
		root = document.Content[0]
	}
	for pair := range slices.Chunk(root.Content, 2) {
		if strings.EqualFold(pair[0].Value, key) {
			key = pair[0].Value
		}
	}
	edited := withKey(text, root, key, value)
	var result map[string]any
	if err := yaml.Unmarshal([]byte(edited), &result); err != nil || result[key] != value {
		return "", errors.Join(fmt.Errorf("cannot set %s without disturbing the rest; set it to %s by hand", key, value), err)
	}
	return edited, nil
}

func withKey(text string, root *yaml.Node, key, value string) string {
	lines := strings.SplitAfter(text, "\n")
	// splice replaces the first old from a node's position on.
	splice := func(n *yaml.Node, old, replacement string) string {
		line := []rune(lines[n.Line-1])
		at := min(n.Column-1, len(line))
		lines[n.Line-1] = string(line[:at]) + strings.Replace(string(line[at:]), old, replacement, 1)
		return strings.Join(lines, "")
	}
	for pair := range slices.Chunk(root.Content, 2) {
		switch n := pair[len(pair)-1]; {
		case pair[0].Value != key:
		case n.Value != "":
			return splice(n, n.Value, value)
		case n.Style == yaml.DoubleQuotedStyle:
			return splice(n, `""`, `"`+value+`"`)
		case n.Style == yaml.SingleQuotedStyle:
			return splice(n, `''`, value)
		default:
			return splice(pair[0], ":", ": "+value)
		}
	}
	if root.Style == yaml.FlowStyle {
		entry := fmt.Sprintf("{%q: %q", key, value)
		if len(root.Content) > 0 {
			entry += ","
		}
		return splice(root, "{", entry)
	}
	indent := ""
	if len(root.Content) > 0 {
		indent = strings.Repeat(" ", root.Column-1)
	}
	return appendLine(text, indent+key+": "+value)
}
