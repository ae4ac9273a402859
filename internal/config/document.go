package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// document returns the text's one YAML document, which is null if there is none.
func document(text string) (*yaml.Node, error) {
	root := null()
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			room := maxExpandedBytes
			return root, fit(root, 0, &room)
		case err != nil:
			return nil, syntaxError(text, err)
		case isNull(doc.Content[0]):
		case !isNull(root):
			return nil, errorAt(doc.Content[0], `a second document begins; remove the "---" before it`)
		default:
			root = doc.Content[0]
		}
	}
}

// starKey is a key such as *-prod, which YAML takes for an alias.
var starKey = regexp.MustCompile(`(?m)^(?:[^#\n]*[{,])? *(\*[-*?\w]*):`)

func syntaxError(text string, err error) error {
	if at := starKey.FindStringSubmatchIndex(text); at != nil {
		line := 1 + strings.Count(text[:at[2]], "\n")
		return fmt.Errorf("line %d: a pattern that begins with * needs quotes: %.64q", line, text[at[2]:at[3]])
	}
	return fmt.Errorf("%.200s; check the indentation, and the space after each colon", strings.TrimPrefix(err.Error(), "yaml: "))
}

// fit takes n's size, with its aliases written out, from room. It stops as soon
// as there is none left, so whatever passes is safe to walk.
func fit(n *yaml.Node, depth int, room *int) error {
	n = unalias(n)
	switch *room -= 1 + len(n.Value); {
	case *room < 0:
		return errorAt(n, "with its aliases written out the file is larger than %d MiB, which is the limit", maxExpandedBytes>>20)
	case depth > maxDepth:
		return errorAt(n, "an alias refers to itself, or values are nested more than %d deep", maxDepth)
	}
	for _, inner := range n.Content {
		if err := fit(inner, depth+1, room); err != nil {
			return err
		}
	}
	return nil
}

func null() *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"} }

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func errorAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", n.Line, fmt.Sprintf(format, args...))
}
