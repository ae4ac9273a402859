//go:build linux

package compat

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/crishim/crishim/internal/fleet/plugin"
)

var flagLine = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[-a-z]+)(?: (\S+))?  .*?(\(default [^)]+\))?$`)

// flagFacts lists each flag of a help page, and its letter, default and type or choices.
func flagFacts(help string) (facts []string) {
	_, flags, _ := strings.Cut(help, "\nFlags:\n")
	for _, match := range flagLine.FindAllStringSubmatch(flags, -1) {
		letter, name, takes, byDefault := match[1], match[2], match[3], match[4]
		for choice := range strings.SplitSeq(takes, "|") {
			facts = append(facts, name+" takes "+choice)
		}
		if letter != "" {
			facts = append(facts, name+" is "+letter)
		}
		facts = append(facts, name+" has the default "+byDefault)
	}
	return facts
}

func TestSubcommandsAndFlags(t *testing.T) {
	dependOnSources(t)
	for _, page := range slices.Concat(helpPages(t, fixtures+"help.txtar"), helpPages(t, second+"help.txtar")) {
		if page.Name == "node-installer" { // which is hidden, and only the chart of the same release runs
			continue
		}
		help := output(t, append(strings.Fields(page.Name), "--help")...)
		if !strings.Contains(help, "Usage:\n  crishim "+page.Name) {
			t.Errorf("there is no crishim %s", page.Name)
		}
		keeps(t, "crishim "+page.Name, flagFacts(string(page.Data)), flagFacts(help))
	}
}

func helpPages(t *testing.T, path string) []txtar.File {
	return txtar.Parse([]byte(read(t, path))).Files
}

func TestThePluginsSubcommandsAndFlags(t *testing.T) {
	for _, page := range helpPages(t, second+"plugin-help.txtar") {
		var help strings.Builder
		command := plugin.Command()
		command.SetOut(&help)
		command.SetArgs([]string{page.Name, "--help"})
		must(t, command.Execute())
		if !strings.Contains(help.String(), "Usage:\n  kubectl crishim "+page.Name) {
			t.Errorf("there is no kubectl crishim %s", page.Name)
		}
		keeps(t, "kubectl crishim "+page.Name, flagFacts(string(page.Data)), flagFacts(help.String()))
	}
}

func TestExitCodes(t *testing.T) {
	dir := oldStateDir(t)
	for want, args := range [][]string{
		0: {"version"},
		1: {"logs", "--state-dir", dir + "/nowhere"},
		2: {"logs", "--no-such-flag"},
		3: {"status", "--listen", dir + "/nobody.sock"},
		4: {"explain", "--state-dir", dir, "shop/nobody"},
	} {
		if _, stderr, code := run(t, args...); code != want {
			t.Errorf("crishim %v exited with %d, not %d: %s", args, code, want, stderr)
		}
	}
}
