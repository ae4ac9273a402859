package manifest

import (
	"errors"
	"io"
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
	// load sets these. root stays empty if that fails, and restErr is for text after its end.
	root    yaml.Node
	restErr error
	parse   sync.Once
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

func (d *document) load() {
	d.parse.Do(func() {
		decoder := yaml.NewDecoder(strings.NewReader(jsonEscapes.Replace(d.text)))
		if decoder.Decode(&d.root) != nil {
			return
		}
		if err := decoder.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
			d.restErr = err
		}
	})
}

// lineOf returns the line of what a path leads to, or of the last step on the way that is there.
func (d *document) lineOf(path []any) int {
	_, line := d.find(path)
	return line
}

// find is lineOf with the node, which is nil if it is not there.
func (d *document) find(path []any) (node *yaml.Node, line int) {
	if d.load(); len(d.root.Content) == 0 {
		return nil, d.firstLine + strings.Count(d.text[:len(d.text)-len(strings.TrimLeft(d.text, " \t\r\n"))], "\n")
	}
	node = d.root.Content[0]
	line = node.Line
	for _, step := range path {
		var start *yaml.Node
		if start, node = child(node, step); start == nil {
			break
		}
		line = start.Line
	}
	return node, d.firstLine + line - 1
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
