package pods

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestBeforeKillValuesAsPeopleTypeThem(t *testing.T) {
	const quit, jcmd = "{SIGQUIT []}", "{ [jcmd 1 Thread.print]}"
	for value, want := range map[string]string{
		"SIGQUIT": quit, " quit\r\n": quit, `"SIGQUIT"`: quit, "“SIGQUIT”": quit, "3": quit, "": "{ []}",
		`["jcmd", "1", "Thread.print"]`: jcmd, `[jcmd, 1, Thread.print]`: jcmd, "['jcmd','1','Thread.print',]\n": jcmd, `[“jcmd”, “1”, “Thread.print”]`: jcmd,
		"SIGQIUT":                    `did you mean "SIGQUIT"?`,
		"SIGKILL":                    "neither a list nor a signal",
		"SIGTERM":                    "neither a list nor a signal",
		"hunter2":                    "neither a list nor a signal",
		"jcmd 1 hunter2":             "Write a command as a list",
		`["jcmd", "hunter2"`:         "not a list of a program",
		`[["hunter2"]]`:              "not a list of a program",
		"[]":                         "not a list of a program",
		strings.Repeat("[", 100_000): "longer than",
	} {
		action, err := BeforeKill{"app": value}.Action("app")
		got := fmt.Sprint(action)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || strings.Contains(strings.ToLower(got), "hunter2") {
			t.Errorf("%.40q: got %s, want %s", value, got, want)
		}
	}
}

func TestAMisspeltBeforeKillKeyIsNoticed(t *testing.T) {
	keys := []string{"before-kill.crishim.io/app", "before_kill.crishim.io/app", "beforekill.crishim.io/app", "crishim.io/before-kill", "example.com/kill"}
	if got := Misspelt(slices.Values(keys)); !slices.Equal(got, keys[1:4]) {
		t.Errorf("got %q", got)
	}
}
