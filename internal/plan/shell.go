package plan

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/grace"
)

var (
	shell      = regexp.MustCompile(`^(\S*/)?(ba|da|a|z)?sh$`)
	scriptFlag = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)
	comment    = regexp.MustCompile(`(?m)(^|\s)#.*$`)
	quoted     = regexp.MustCompile(`'[^']*'|"[^"]*"`)
	separator  = regexp.MustCompile(`;|&&|\n`)
	sleep      = regexp.MustCompile(`^(?:exec )?(?:\S*/)?sleep\s+["']?(\d+(?:\.\d+)?|infinity)([smhd]?)["']?$`)
	// expansion is a word's part whose brackets open no block.
	expansion = regexp.MustCompile(`\$\([^()]*\)|\$\{[^{}]*\}`)
	// waitsAnyway is an ending of a command after which the script goes on as it would have without.
	waitsAnyway = regexp.MustCompile(`(?m)\s*(?:\|\|\s*(?:true|:)|&\s*wait(?: \$!)?)[ \t]*(;|&&|$)`)
	// branch is the start of what may keep the commands after it from running, such as a test before &&.
	branch = regexp.MustCompile(`^(if|while|until|for|case|exit|return|exec|function|test|pgrep|pidof)\b|^[\[!]|\bgrep\b|\|\||[({]|<<`)
	// handsOver is a script that gives way to its program, or handles signals itself.
	handsOver = regexp.MustCompile(`(^|[\s;&|(])(exec\s+[^\s\d<>&]|trap\s)`)
)

var sleepUnits = map[string]float64{"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}

// scriptOf returns what a command gives a shell with -c, without comments.
func scriptOf(command []string) (script string, ok bool) {
	flag := slices.IndexFunc(command, scriptFlag.MatchString)
	if flag < 1 || !shell.MatchString(command[0]) {
		return "", false
	}
	for _, word := range command[flag+1:] {
		if !strings.HasPrefix(word, "-") {
			return comment.ReplaceAllString(word, ""), true
		}
	}
	return "", false
}

// sleepOf returns how long a hook surely sleeps, and whether it does nothing else.
func sleepOf(hook *corev1.LifecycleHandler) (least time.Duration, exact bool) {
	switch {
	case hook == nil:
		return 0, true
	case hook.Sleep != nil:
		return grace.Duration(max(hook.Sleep.Seconds, 0)), true
	case hook.Exec == nil:
		return 0, false
	}
	var commands []string
	if script, ok := scriptOf(hook.Exec.Command); ok {
		script = expansion.ReplaceAllLiteralString(quoted.ReplaceAllStringFunc(script, withoutSeparators), "$_")
		commands = separator.Split(waitsAnyway.ReplaceAllString(script, "$1"), -1)
	} else if len(hook.Exec.Command) > 1 { // a single word is a program's name, spaces and all
		commands = []string{strings.Join(hook.Exec.Command, " ")}
	} else {
		return 0, false
	}
	var seconds float64
	exact = true
	for _, command := range commands {
		command = strings.TrimSpace(command)
		if match := sleep.FindStringSubmatch(command); match != nil {
			n, _ := strconv.ParseFloat(match[1], 64)
			seconds += n * sleepUnits[match[2]]
		} else if exact = exact && command == ""; branch.MatchString(command) {
			break
		}
	}
	return time.Duration(min(seconds, float64(grace.MaxSeconds)) * float64(time.Second)), exact
}

func withoutSeparators(text string) string { return separator.ReplaceAllString(text, " ") }

// keepsShell reports whether a container's first process may stay a shell with no handler for SIGTERM.
func keepsShell(c corev1.Container) bool {
	command := slices.Concat(c.Command, c.Args)
	if script, ok := scriptOf(command); ok {
		return !handsOver.MatchString(script)
	}
	return len(c.Command) > 0 && shell.MatchString(command[0])
}

func hookKind(hook *corev1.LifecycleHandler) string {
	switch {
	case hook == nil:
		return ""
	case hook.Exec != nil:
		return "exec"
	case hook.HTTPGet != nil:
		return "httpGet"
	case hook.Sleep != nil:
		return "sleep"
	}
	return ""
}
