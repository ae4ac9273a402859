package config

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/crishim/crishim/internal/suggest"
)

// reader takes the value of one key.
type reader func(*yaml.Node) error

// Parse reads a configuration, in YAML or JSON, that may configure the named rules.
func Parse(data []byte, rules []string) (*Config, error) {
	root, err := document(data)
	if err != nil {
		return nil, err
	}
	c := Default()
	ruleModes := map[string]reader{}
	for _, rule := range rules {
		ruleModes[rule] = orUnder("mode", value(parseRuleMode, func(m Mode) { c.Rules[rule] = m }))
	}
	err = section(map[string]reader{
		"mode":  value(parseMode, func(m Mode) { c.Mode = m }),
		"rules": section(ruleModes),
		"grace": section(map[string]reader{
			"max":        value(parseCeiling, func(d time.Duration) { c.GraceMax = d }),
			"namespaces": c.readNamespaces,
		}),
		"sidecars": c.readSidecars,
		"journal":  section(map[string]reader{"maxSize": value(parseMiB, func(n int) { c.JournalMiB = n })}),
	})(root)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// document returns the file's one document, which is null if the file is empty.
func document(data []byte) (*yaml.Node, error) {
	text, err := PlainText(data)
	if err != nil {
		return nil, err
	}
	root := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("%s; check the indentation, and the space after each colon", strings.TrimPrefix(err.Error(), "yaml: "))
		case isNull(doc.Content[0]):
		case !isNull(root):
			return nil, errorAt(doc.Content[0], `a second document begins; remove the "---" before it`)
		default:
			root = doc.Content[0]
		}
	}
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func errorAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", n.Line, fmt.Sprintf(format, args...))
}

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// eachKey visits a mapping. Keys that fold alike are one key given twice.
func eachKey(n *yaml.Node, fold func(string) string, visit func(key, value *yaml.Node) error) error {
	if isNull(n) {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		return errorAt(n, `expected "key: value" pairs, with a space after each colon`)
	}
	seen := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := pair[0]
		if line, twice := seen[fold(key.Value)]; twice {
			return errorAt(key, "%q is already set on line %d; keep one of them", key.Value, line)
		}
		seen[fold(key.Value)] = key.Line
		if err := visit(key, unalias(pair[1])); err != nil {
			return err
		}
	}
	return nil
}

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

// foldKey makes stop-order, stop_order and stopOrder one key.
func foldKey(key string) string { return separators.Replace(strings.ToLower(key)) }

// section reads a mapping that may have only the given keys. A key with no
// value keeps its default.
func section(readers map[string]reader) reader {
	names := slices.Sorted(maps.Keys(readers))
	return func(n *yaml.Node) error {
		if n.Kind == yaml.ScalarNode && !isNull(n) && !strings.Contains(n.Value, ":") {
			return errorAt(n, `expected "key: value" pairs here; for the key, use one of %s`, strings.Join(names, ", "))
		}
		return eachKey(n, foldKey, func(key, value *yaml.Node) error {
			i := slices.IndexFunc(names, func(name string) bool { return foldKey(name) == foldKey(key.Value) })
			if outer, inner, dotted := strings.Cut(key.Value, "."); i < 0 && dotted && readers[outer] != nil {
				return errorAt(key, `unknown key %q; did you mean "%s: {%s: ...}"?`, key.Value, outer, inner)
			}
			if i < 0 {
				return errorAt(key, "unknown key %q; %s", key.Value, suggest.Hint(key.Value, names))
			}
			if isNull(value) {
				return nil
			}
			return readers[names[i]](value)
		})
	}
}

// value reads a scalar.
func value[T any](parse func(string) (T, error), set func(T)) reader {
	return func(n *yaml.Node) error {
		if n.Kind != yaml.ScalarNode {
			return errorAt(n, "expected a single value, not a list or a mapping")
		}
		parsed, err := parse(strings.ToLower(strings.TrimSpace(n.Value)))
		if err != nil {
			return errorAt(n, "%v", err)
		}
		set(parsed)
		return nil
	}
}

// orUnder lets a value also be written as {key: value}.
func orUnder(key string, read reader) reader {
	return func(n *yaml.Node) error {
		if n.Kind == yaml.MappingNode {
			return section(map[string]reader{key: read})(n)
		}
		return read(n)
	}
}
