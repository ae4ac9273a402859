package order

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"mvdan.cc/sh/v3/syntax"
)

// Hook is what can be told of an exec preStop hook from its command.
type Hook struct {
	// Acts says that it may end or disarm its container. That is assumed of
	// all but a hook that only waits, or begins a mesh's drain.
	Acts bool
	// Sleeps is the sum of its sleeps, and Lead that of those which surely pass before it acts.
	Sleeps, Lead time.Duration
}

var (
	shells = []string{"sh", "bash", "ash", "dash"}
	// bystanders change nothing, unless their output goes to a file.
	bystanders = []string{"sleep", "echo", "printf", "date", "true", "false", ":", "exit", "set", "test", "[", "netstat", "ss", "grep", "wc", "pgrep", "pidof"}
	meshDrain  = regexp.MustCompile(`^(pilot-agent request .*drain|(curl|wget) .*/(drain|drain_listeners|healthcheck/fail)\b)`)
	scriptFlag = regexp.MustCompile(`^-[a-z]*c$`)
	console    = regexp.MustCompile(`^(\d|/dev/(null|stdout|stderr|termination-log)|/proc/1/fd/[12])$`)
)

// ReadHook judges a command, and the script that it gives a shell.
func ReadHook(command []string) (h Hook) {
	h.read(command, true)
	return h
}

// read takes one command. waitedFor says that the hook surely runs it, and goes on only afterwards.
func (h *Hook) read(words []string, waitedFor bool) {
	if len(words) == 0 {
		return
	}
	program := path.Base(words[0])
	script := 1 + slices.IndexFunc(words, scriptFlag.MatchString)
	switch {
	case slices.Contains(shells, program) && script > 0 && script < len(words):
		h.readScript(words[script], waitedFor)
	case program == "sleep" && len(words) == 2:
		sleep, err := time.ParseDuration(words[1])
		if err != nil {
			sleep, _ = time.ParseDuration(words[1] + "s")
		}
		sleep = min(sleep.Abs(), Forever)
		if h.Sleeps = min(h.Sleeps+sleep, Forever); waitedFor && !h.Acts {
			h.Lead = min(h.Lead+sleep, Forever)
		}
	case !slices.Contains(bystanders, program) && !meshDrain.MatchString(program+" "+strings.Join(words[1:], " ")):
		h.Acts = true
	}
}

func (h *Hook) readScript(script string, waitedFor bool) {
	const longest = 4 << 10
	if len(script) > longest {
		h.Acts = true
		return
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		h.Acts = true
		return
	}
	text := func(word *syntax.Word) string {
		return strings.Trim(script[word.Pos().Offset():word.End().Offset()], `"'`)
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.CallExpr:
			var words []string
			for _, word := range node.Args {
				words = append(words, text(word))
			}
			h.read(words, waitedFor && slices.ContainsFunc(file.Stmts, func(line *syntax.Stmt) bool { return beginsWith(line, node) }))
		case *syntax.Redirect: // writing a file is a common way to tell a program to quit
			h.Acts = h.Acts || (node.Op != syntax.RdrIn && !console.MatchString(text(node.Word)))
		}
		return true
	})
}

// beginsWith reports whether a statement runs a command first, whatever happens, and waits for it.
func beginsWith(statement *syntax.Stmt, command *syntax.CallExpr) bool {
	if statement.Background {
		return false
	}
	if chain, ok := statement.Cmd.(*syntax.BinaryCmd); ok {
		return (chain.Op == syntax.AndStmt || chain.Op == syntax.OrStmt) && beginsWith(chain.X, command)
	}
	return statement.Cmd == command
}
