package pods

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/crishim/crishim/internal/suggest"
)

// BeforeKillPrefix and a container's name are the key of the annotation that asks for evidence before it is killed.
const BeforeKillPrefix = "before-kill.crishim.io/"

// BeforeKill has the values of those annotations, by container. They may hold secrets, so they are never saved or logged.
type BeforeKill map[string]string

// ReadBeforeKill picks them from a pod's annotations.
func ReadBeforeKill(keys iter.Seq[string], get func(key string) string) (found BeforeKill) {
	const most = 64
	for key := range keys {
		if name, ok := strings.CutPrefix(key, BeforeKillPrefix); ok && len(found) < most {
			if found == nil {
				found = BeforeKill{}
			}
			found[strings.ToLower(name)] = get(key)
		}
	}
	return found
}

// Action is a signal, by its name, or a command. It is zero if nothing is asked for.
type Action struct {
	Signal  string
	Command []string
}

// dumpSignals are those on which programs write out their state.
var dumpSignals = []string{"SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGABRT", "SIGHUP", "SIGINT", "SIGTRAP", "SIGALRM", "SIGTTIN", "SIGTTOU", "SIGPROF", "SIGWINCH"}

var curlyQuotes = strings.NewReplacer("“", `"`, "”", `"`, "‘", "'", "’", "'")

// Action reads a container's value. An error quotes nothing of it.
func (b BeforeKill) Action(container string) (Action, error) {
	const longest = 4 << 10
	text := strings.TrimSpace(b[container])
	if !strings.ContainsAny(text, `"'`) {
		text = curlyQuotes.Replace(text)
	}
	var word string
	var command []string
	switch {
	case len(text) > longest:
		return Action{}, fmt.Errorf("the value is longer than %d bytes", longest)
	case text == "":
		return Action{}, nil
	case strings.HasPrefix(text, "["):
		if yaml.Unmarshal([]byte(text), &command) != nil || len(command) == 0 || command[0] == "" {
			return Action{}, errors.New(`the value is not a list of a program and its arguments, such as ["jcmd", "1", "Thread.print"]`)
		}
		return Action{Command: command}, nil
	case yaml.Unmarshal([]byte(text), &word) != nil || strings.ContainsAny(word, " /"):
		return Action{}, errors.New(`the value is not a signal. Write a command as a list, such as ["jcmd", "1", "Thread.print"]`)
	case word == "3": // as in kill -3
		word = "SIGQUIT"
	}
	signal := "SIG" + strings.TrimPrefix(strings.ToUpper(word), "SIG")
	if !slices.Contains(dumpSignals, signal) {
		return Action{}, errors.New("the value is neither a list nor a signal that asks for a dump; " + suggest.Hint(signal, dumpSignals))
	}
	return Action{Signal: signal}, nil
}

// Problems says what is wrong with the values, and which of them name none of the containers.
func (b BeforeKill) Problems(containers []string) (inText, withPod []string) {
	for _, name := range slices.Sorted(maps.Keys(b)) {
		if _, err := b.Action(name); err != nil {
			inText = append(inText, fmt.Sprintf("%s%.64s: %v", BeforeKillPrefix, name, err))
		} else if !slices.Contains(containers, name) {
			withPod = append(withPod, fmt.Sprintf("%s%.64[2]s: the pod has no container %.64[2]q", BeforeKillPrefix, name))
		}
	}
	return inText, withPod
}
