//go:build e2e && linux

// Package fleet proves crishim on a real cluster of three nodes, with helm,
// kubectl and Prometheus, and measures a thousand agents against a real API server.
package fleet

import (
	"fmt"
	"os"
	"testing"

	"github.com/crishim/crishim/test/node"
)

var tools node.Tools

func TestMain(m *testing.M) {
	err := node.Possible()
	if err == nil {
		tools, err = node.Fetch(os.Stderr, "node", "fleet", "package")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "the fleet's tests cannot run:", err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
