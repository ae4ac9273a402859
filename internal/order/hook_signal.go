package order

import "slices"

// sendsNoSignal matches commands that act, and are known to signal no process.
var sendsNoSignal = command("(echo|printf|date|touch|rm|mv|cp|sync|curl|wget)( [^|&()`]*)?")

// MaySignal reports whether an exec hook may send a signal to a process of its container.
// That is assumed of every command that is not known, such as a script.
func MaySignal(words []string) bool {
	return slices.ContainsFunc(commandsOf(words), func(text string) bool {
		return kindOfCommand(text) == Acts && !sendsNoSignal.MatchString(text)
	})
}
