//go:build linux

// Package compat holds every later crishim to what the releases cd95766 and 33834d0 offered: their command
// line, configuration, annotations, chart, metrics, JSON and stored files.
//
// Each folder of testdata has what a build of that commit printed and wrote, mostly
// on a real node. Never change those files. A later release adds a folder.
package compat

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	checkout = "../../"
	fixtures = "testdata/cd95766/"
	// second is the release that added causes, kept logs, the agent and the kubectl plugin.
	second = "testdata/33834d0/"
)

var program = flag.String("program", "", "test this crishim instead of the checkout's, as a check of the tests themselves")

func TestMain(m *testing.M) {
	flag.Parse()
	if *program == "" {
		dir, err := os.MkdirTemp("", "compat")
		if err != nil {
			panic(err)
		}
		defer os.RemoveAll(dir)
		*program = filepath.Join(dir, "crishim")
		if out, err := exec.Command("go", "build", "-o", *program, checkout+"cmd/crishim").CombinedOutput(); err != nil {
			panic(fmt.Sprintf("%v: %s", err, out))
		}
	}
	m.Run()
}

// dependOnSources makes `go test` forget a cached pass when the program changes.
// It knows only of the files that a test has looked at.
func dependOnSources(t *testing.T) {
	t.Helper()
	for _, dir := range []string{"cmd", "internal", "deploy"} {
		must(t, filepath.WalkDir(checkout+dir, func(path string, _ fs.DirEntry, err error) error {
			_, statErr := os.Stat(path)
			return errors.Join(err, statErr)
		}))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o600)))
}

// run returns what crishim printed, and its exit code.
func run(t *testing.T, args ...string) (stdout, stderr string, code int) {
	t.Helper()
	var out, errOut bytes.Buffer
	command := exec.Command(*program, args...)
	command.Stdout, command.Stderr = &out, &errOut
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), errOut.String(), command.ProcessState.ExitCode()
}

// output is run for a command that must succeed without a complaint.
func output(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, code := run(t, args...)
	if code != 0 || stderr != "" {
		t.Fatalf("crishim %s exited with %d: %s%s", strings.Join(args, " "), code, stdout, stderr)
	}
	return stdout
}

// await's limit only ends a test that has failed.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// decode returns the JSON values in a text.
func decode[T any](t *testing.T, text string) (values []T) {
	t.Helper()
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		var value T
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			return values
		}
		must(t, err)
		values = append(values, value)
	}
}

// fields lists the paths in a stream of JSON with their types, such as ".ending[].pod string".
func fields(t *testing.T, text string) []string {
	t.Helper()
	found := map[string]bool{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		if value != nil {
			found[fmt.Sprintf("%s %T", path, value)] = true
		}
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				walk(path+"."+key, inner)
			}
		case []any:
			for _, inner := range value {
				walk(path+"[]", inner)
			}
		}
	}
	for _, value := range decode[any](t, text) {
		walk("", value)
	}
	return slices.Sorted(maps.Keys(found))
}

// keeps fails for each of old that is no longer there. More may be.
func keeps(t *testing.T, what string, old, now []string) {
	t.Helper()
	if len(old) == 0 {
		t.Fatalf("the fixture has nothing of %s", what)
	}
	for _, name := range old {
		if !slices.Contains(now, name) {
			t.Errorf("%s has lost %q", what, name)
		}
	}
}
