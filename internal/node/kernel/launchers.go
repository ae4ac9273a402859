package kernel

import (
	"path"
	"slices"
	"strings"
)

// launcher is what a program that only starts others does with a stop signal.
type launcher int

const (
	// notALauncher is any program that is not in the table. If it listens for
	// the signal, it sees to its own children.
	notALauncher launcher = iota
	// shell passes nothing on, unless its script has a trap.
	shell
	// initProcess passes the signal to its child, and exits when that has.
	initProcess
	// wrapper may pass the signal to its child, and may exit before that has.
	wrapper
	// supervisor stops its children in its own way. It is in the table only so
	// that crishim can tell of a shell between it and a worker.
	supervisor
)

var launchers = map[string]launcher{
	"sh": shell, "ash": shell, "dash": shell, "bash": shell, "ksh": shell, "mksh": shell, "zsh": shell,

	"tini": initProcess, "tini-static": initProcess, "docker-init": initProcess, "dumb-init": initProcess,
	"catatonit": initProcess, "sudo": initProcess,

	"su": wrapper, "runuser": wrapper, "npm": wrapper, "npx": wrapper, "pnpm": wrapper, "yarn": wrapper,

	"supervisord": supervisor,
}

// launcherOf goes by the command line, since a script's process has the script's name.
func launcherOf(words []string) launcher {
	program := func(word string) string {
		word, _, _ = strings.Cut(word, " ")             // npm rewrites its first word to "npm start"
		return strings.TrimPrefix(path.Base(word), "-") // as a login shell has
	}
	name := program(words[0])
	if interpreter := name == "busybox" || name == "node" || strings.HasPrefix(name, "python"); interpreter && len(words) > 1 {
		name = program(words[1])
		name = strings.TrimSuffix(name, path.Ext(name))
	}
	return launchers[name]
}

// signalsGroup reports whether an init signals its child's whole process group.
func signalsGroup(words []string) bool {
	flags := words[1:]
	if end := slices.IndexFunc(flags, func(word string) bool { return word == "--" || !strings.HasPrefix(word, "-") }); end >= 0 {
		flags = flags[:end]
	}
	if path.Base(words[0]) == "dumb-init" {
		return !slices.Contains(flags, "-c") && !slices.Contains(flags, "--single-child")
	}
	return launcherOf(words) == initProcess && slices.ContainsFunc(flags, func(flag string) bool {
		return !strings.HasPrefix(flag, "--") && strings.Contains(flag, "g") // as in -g, or -sg
	})
}
