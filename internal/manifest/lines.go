package manifest

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// document is one document of a stream.
type document struct {
	text      string
	firstLine int
	// root is parsed only once a line is asked for. It stays empty if that fails.
	root  yaml.Node
	parse sync.Once
}

// part is a value in a document. A step of its path is a key or an index.
type part struct {
	doc   *document
	path  []any
	value any
}

// at goes down from a part. What is not there has a nil value.
func (p part) at(steps ...any) part {
	for _, step := range steps {
		object, list := p.fields(), p.list()
		p.path, p.value = append(slices.Clip(p.path), step), nil
		if key, ok := step.(string); ok {
			p.value = object[key]
		} else if i, ok := step.(int); ok && i < len(list) {
			p.value = list[i]
		}
	}
	return p
}

func (p part) fields() map[string]any { fields, _ := p.value.(map[string]any); return fields }
func (p part) list() []any            { list, _ := p.value.([]any); return list }
func (p part) text() string           { text, _ := p.value.(string); return text }
func (p part) line() int              { return p.doc.lineOf(p.path) }

// jsonEscapes takes out those that the YAML parser refuses. The values do not matter for their lines.
var jsonEscapes = strings.NewReplacer(`\\`, `\\`, `\/`, `/`, `\ud`, `\u0`, `\uD`, `\u0`)

// lineOf returns the line of what a path leads to, or of the last step on the way that is there.
func (d *document) lineOf(path []any) int {
	d.parse.Do(func() { _ = yaml.Unmarshal([]byte(jsonEscapes.Replace(d.text)), &d.root) })
	if len(d.root.Content) == 0 {
		return d.firstLine + strings.Count(d.text[:len(d.text)-len(strings.TrimLeft(d.text, " \t\r\n"))], "\n")
	}
	node := d.root.Content[0]
	line := node.Line
	for _, step := range path {
		start, value := child(node, step)
		if start == nil {
			break
		}
		line, node = start.Line, value
	}
	return d.firstLine + line - 1
}

// child returns the node with which an entry starts, and its value. The document is known to have no cycle.
func child(node *yaml.Node, step any) (start, value *yaml.Node) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if i, ok := step.(int); ok {
		if node.Kind != yaml.SequenceNode || i >= len(node.Content) {
			return nil, nil
		}
		return node.Content[i], node.Content[i]
	}
	var merged []*yaml.Node
	for i := len(node.Content) - 2; i >= 0 && node.Kind == yaml.MappingNode; i -= 2 { // of two like keys, the last counts
		switch key, value := node.Content[i], node.Content[i+1]; {
		case key.Value == step:
			return key, value
		case key.Value == "<<" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Value == "<<":
			merged = append(merged, value)
		}
	}
	for _, other := range merged {
		if start, value = child(other, step); start != nil {
			break
		}
	}
	return start, value
}

var helmSource = regexp.MustCompile(`(?m)^# Source: (\S+)`)

// source is the template that Helm made a document from, if it did.
func (d *document) source() string {
	if match := helmSource.FindStringSubmatch(d.text); match != nil {
		return match[1]
	}
	return ""
}
