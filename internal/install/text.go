package install

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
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

// addToVariable puts a flag first in a variable of an environment file. If the
// file does not set it yet, it would override the value that the variable has
// from elsewhere, so that is repeated.
func addToVariable(text, name, flag, inherited string) string {
	assignments := regexp.MustCompile(`(?m)^[ \t]*`+name+`[ \t]*=[ \t]*["']?`).FindAllStringIndex(text, -1)
	if len(assignments) == 0 {
		return appendLine(text, name+"="+strconv.Quote(strings.TrimSpace(flag+" "+inherited)))
	}
	at := assignments[len(assignments)-1][1]
	if rest, _, _ := strings.Cut(text[at:], "\n"); strings.Trim(rest, "\"' \r") != "" {
		flag += " "
	}
	return text[:at] + flag + text[at:]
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
	return appendLine(text, key+": "+value)
}
