package order

import (
	"regexp"
	"slices"
	"strings"
)

// Hook is what an exec preStop hook does, as far as its command shows.
type Hook int

// The kinds of hook. One of several commands is the last of these that any of them is.
const (
	NoExecHook Hook = iota
	// OnlyWaits sleeps, prints, or waits for connections to close.
	OnlyWaits
	// BeginsDrain tells a mesh's proxy to send its clients away.
	BeginsDrain
	// Acts may end or disarm its container, and so is held as SIGTERM would be.
	Acts
)

// harmlessCommands are those that may run at once. All others act: a hook that is
// held by mistake loses nothing, since overtime gives it its time back.
var harmlessCommands = []struct {
	pattern *regexp.Regexp
	kind    Hook
}{
	{command(`sleep ["{}$.\w]+`), OnlyWaits},
	{command(`(true|:|done|exit \d+)`), OnlyWaits},
	{command(`echo` + plainWords + `(>>? ?(/proc/1/fd/[12]|/dev/std(out|err)))?`), OnlyWaits},
	{portLoop, OnlyWaits},
	{command(`pilot-agent request` + plainWords + `drain`), BeginsDrain},
	{command(`(curl|wget)` + plainWords + `/(drain|drain_listeners|healthcheck/fail)/?(\?[-\w=&\\]*)?(["' ]` + plainWords + `)?`), BeginsDrain},
}

var portLoop = command(`(while|until) \[+ "?\$\((netstat|ss)` + plainWords + `(\| ?(grep|wc)` + plainWords + `)*(\| ?xargs)?\)` + plainWords)

const (
	// plainWords can neither run another command nor write to a file.
	plainWords = "[^|&<>()`]*"
	// silenced throws a command's output away.
	silenced = `( *[12&]?> ?(/dev/null|&[12]))*`
)

func command(pattern string) *regexp.Regexp {
	return regexp.MustCompile(`^(do )?([/\w]*/)?` + pattern + silenced + `$`)
}

var (
	shell      = regexp.MustCompile(`^(\S*/)?(ba|da|a)?sh$`)
	scriptFlag = regexp.MustCompile(`^-\w*c$`)
	separator  = regexp.MustCompile(`;|&&|\|\||\n`)
)

// KindOfHook judges an exec hook's command.
func KindOfHook(words []string) Hook {
	kind := OnlyWaits
	for _, text := range commandsOf(words) {
		kind = max(kind, kindOfCommand(text))
	}
	return kind
}

// AwaitsPorts reports whether an exec hook waits for ports or connections to close, which may be other containers'.
func AwaitsPorts(words []string) bool {
	return slices.ContainsFunc(commandsOf(words), portLoop.MatchString)
}

func commandsOf(words []string) (commands []string) {
	script := strings.Join(words, " ")
	if i := slices.IndexFunc(words, scriptFlag.MatchString); i > 0 && i+1 < len(words) && shell.MatchString(words[0]) {
		script = words[i+1]
	}
	for _, text := range separator.Split(script, -1) {
		if text = strings.TrimSpace(text); text != "" {
			commands = append(commands, text)
		}
	}
	return commands
}

func kindOfCommand(text string) Hook {
	for _, row := range harmlessCommands {
		if row.pattern.MatchString(text) {
			return row.kind
		}
	}
	return Acts
}
