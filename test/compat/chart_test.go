//go:build linux

package compat

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

const chart = checkout + "deploy/helm/crishim/"

func readYAML[T any](t *testing.T, path string) (value T) {
	t.Helper()
	must(t, yaml.Unmarshal([]byte(read(t, path)), &value))
	return value
}

// TestChartValues needs no helm. TestInstall/Helm, on a real node, renders the
// chart with these old values.
func TestChartValues(t *testing.T) {
	var templates string
	paths, err := filepath.Glob(chart + "templates/*")
	must(t, err)
	for _, path := range paths {
		templates += read(t, path)
	}
	values := readYAML[map[string]any](t, chart+"values.yaml")
	for name, old := range readYAML[map[string]any](t, fixtures+"chart/values.yaml") {
		if !strings.Contains(templates, ".Values."+name) {
			t.Errorf("no template reads %s", name)
		}
		if name != "image" && !reflect.DeepEqual(values[name], old) { // the image's tag follows the release
			t.Errorf("the default of %s was %v, and is %v", name, old, values[name])
		}
	}
}

func TestChartSchemaRefusesNothingNew(t *testing.T) {
	type schema struct {
		Required   []string
		Properties map[string]struct {
			Type               string
			Enum               []string
			Minimum, MinLength int
		}
	}
	now := readYAML[schema](t, chart+"values.schema.json")
	if len(now.Required) > 0 {
		t.Errorf("%v are required now", now.Required)
	}
	for name, old := range readYAML[schema](t, fixtures+"chart/values.schema.json").Properties {
		property, ok := now.Properties[name]
		if !ok || property.Type != old.Type || property.Minimum > old.Minimum || property.MinLength > old.MinLength {
			t.Errorf("%s took %+v, and takes %+v", name, old, property)
		}
		if len(old.Enum)+len(property.Enum) > 0 {
			keeps(t, name, old.Enum, property.Enum)
		}
	}
}
