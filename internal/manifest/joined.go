package manifest

import (
	"fmt"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// joinedFault finds two objects that run together, which YAML reads as one that has the last of each key.
// Only a second kind or apiVersion shows that: charts repeat other keys, and kubectl takes them.
func (p part) joinedFault() (fault Fault, joined bool) {
	node, _ := p.doc.find(p.path)
	if node == nil || node.Kind != yaml.MappingNode {
		return Fault{}, false
	}
	seen := map[string]bool{}
	var firstRepeat *yaml.Node
	for i := 0; i < len(node.Content); i += 2 {
		key := node.Content[i]
		if seen[key.Value] && firstRepeat == nil {
			firstRepeat = key
		}
		if seen[key.Value] && (key.Value == "kind" || key.Value == "apiVersion") {
			return Fault{
				p.doc.firstLine + firstRepeat.Line - 1,
				fmt.Sprintf("a second object seems to begin here, since %.64q comes again; put --- between two documents, and - before each item of a list", firstRepeat.Value),
			}, true
		}
		seen[key.Value] = true
	}
	return Fault{}, false
}

// restFault finds text after the end of a document's value, which YAML does not read at all.
func (d *document) restFault() (fault Fault, found bool) {
	if d.load(); d.restErr == nil {
		return Fault{}, false
	}
	line := d.firstLine
	if match := yamlError.FindStringSubmatch(d.restErr.Error()); match != nil {
		before, _ := strconv.Atoi(match[1]) // for this error, the parser counts from 0
		line += before
	}
	return Fault{line, "a second object seems to begin here, after the end of the first; put --- between two documents"}, true
}
