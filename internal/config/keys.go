package config

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/crishim/crishim/internal/suggest"
)

// reader takes the value of one key.
type reader func(*yaml.Node) error

// eachKey visits a mapping, and then the keys that it merges with "<<" and does
// not set itself. Keys that fold alike are one key given twice.
func eachKey(n *yaml.Node, fold func(string) string, visit func(key, value *yaml.Node) error) error {
	if isNull(n) {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		return errorAt(n, `expected "key: value" pairs, with a space after each colon`)
	}
	seen := map[string]int{} // the line of each key
	var merged []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := unalias(pair[0]), unalias(pair[1])
		if line, twice := seen[fold(key.Value)]; twice {
			return errorAt(key, "%.64q is already set on line %d; keep one of them", key.Value, line)
		}
		seen[fold(key.Value)] = key.Line
		switch {
		case key.ShortTag() != "!!merge":
			if err := visit(key, value); err != nil {
				return err
			}
		case value.Kind == yaml.SequenceNode:
			merged = value.Content
		default:
			merged = []*yaml.Node{value}
		}
	}
	for _, source := range merged {
		err := eachKey(unalias(source), fold, func(key, value *yaml.Node) error {
			if _, set := seen[fold(key.Value)]; set {
				return nil
			}
			seen[fold(key.Value)] = key.Line
			return visit(key, value)
		})
		if err != nil {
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
				return errorAt(key, `unknown key %.64q; did you mean "%s: {%s: ...}"?`, key.Value, outer, inner)
			}
			if i < 0 {
				return errorAt(key, "unknown key %.64q; %s", key.Value, suggest.Hint(key.Value, names))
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
func orUnder(key string, read reader) reader { return sectionOr(key, map[string]reader{key: read}) }

// sectionOr reads a section, or a single value as that of its main key.
func sectionOr(main string, readers map[string]reader) reader {
	return func(n *yaml.Node) error {
		if n.Kind == yaml.MappingNode {
			return section(readers)(n)
		}
		return readers[main](n)
	}
}
