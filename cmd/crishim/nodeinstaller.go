package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/install"
	"github.com/crishim/crishim/internal/node/watch"
)

const (
	// releaseVariable names the Helm release, to the chart's pod and to the install that it runs.
	releaseVariable = "CRISHIM_RELEASE"
	// agentVariable has the agent's flags, where the chart's pod is to run it.
	agentVariable = "CRISHIM_AGENT_ARGS"
	// exitUnchanged is how that install tells the pod that it failed before it changed anything.
	exitUnchanged = 5
)

// nodeInstallerCommand is what the Helm chart's pods run.
func nodeInstallerCommand() *cobra.Command {
	var (
		root       hostRoot
		kubeconfig string
		survey     bool
		pod        = install.Pod{
			Turns:        install.Turns{Namespace: os.Getenv("POD_NAMESPACE"), Pod: os.Getenv("POD_NAME"), UID: os.Getenv("POD_UID"), Node: os.Getenv("NODE_NAME")},
			StartupTaint: os.Getenv("CRISHIM_STARTUP_TAINT"), AttemptFile: os.Getenv("CRISHIM_ATTEMPT_FILE"),
		}
	)
	command := &cobra.Command{
		Use:         "node-installer [-- install|uninstall FLAG...]",
		Short:       "From a pod: wait for a turn, and run a command on its node with $CRISHIM_CONFIG as input; with none, be the agent or idle",
		Hidden:      true,
		Annotations: map[string]string{cli.WindsDown: "true"},
		RunE: func(command *cobra.Command, args []string) (err error) {
			switch {
			case survey:
				found, err := install.ThisHost(func(string, ...any) {}).Survey(command.Context())
				if err != nil {
					return err
				}
				return json.NewEncoder(command.OutOrStdout()).Encode(found)
			case len(args) == 0 && os.Getenv(agentVariable) != "":
				return becomeAgent(strings.Fields(os.Getenv(agentVariable)))
			case len(args) == 0:
				<-command.Context().Done()
				return nil
			case pod.AtOnce < 1 || pod.UID == "":
				return cli.UsageError("it needs --at-once of 1 or more, and $POD_NAMESPACE, $POD_NAME and $POD_UID")
			}
			if pod.MaxFailures, err = strconv.Atoi(cmp.Or(os.Getenv("CRISHIM_MAX_FAILURES"), "0")); err != nil {
				return cli.UsageError("$CRISHIM_MAX_FAILURES: %v", err)
			}
			pod.Client, pod.Installs, pod.Output = watch.NewClient(kubeconfig), args[0] == "install", command.OutOrStdout()
			pod.Survey = root.survey
			pod.Work = func(ctx context.Context, output io.Writer) error { return root.change(ctx, output, args) }
			return pod.Run(command.Context())
		},
	}
	flags := command.Flags()
	flags.StringVar((*string)(&root), "host-root", "/host", "where the node's root is mounted")
	flags.StringVar(&kubeconfig, "kubeconfig", "", "credentials, if not the pod's own")
	flags.StringVar(&pod.Name, "rollout", "crishim", "the name of the DaemonSet")
	flags.IntVar(&pod.AtOnce, "at-once", 1, "how many nodes may change at once")
	flags.BoolVar(&survey, "survey", false, "on the node itself: print what tells whether it is new")
	return command
}

func becomeAgent(flags []string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(program, append([]string{program, "agent"}, flags...), os.Environ()) //nolint:gosec // this very program
}

// hostRoot is where a pod has its node's root.
type hostRoot string

// command is this program, run as if on the node.
func (root hostRoot) command(ctx context.Context, args ...string) *exec.Cmd {
	onNode := exec.CommandContext(ctx, "/proc/self/exe", args...)
	onNode.SysProcAttr, onNode.Dir = &syscall.SysProcAttr{Chroot: string(root)}, "/"
	onNode.Env = []string{
		"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "SYSTEMD_IGNORE_CHROOT=1",
		releaseVariable + "=" + os.Getenv(releaseVariable),
	}
	onNode.Cancel = func() error { return onNode.Process.Signal(syscall.SIGTERM) } // so that it rolls back
	return onNode
}

// run runs such a command, with a way to the node's systemd.
func (root hostRoot) run(onNode *exec.Cmd) error {
	stop, err := install.RelaySystemd(string(root))
	if err != nil {
		fmt.Fprintln(onNode.Stderr, err)
		return install.ErrUnchanged
	}
	defer stop()
	return onNode.Run()
}

func (root hostRoot) survey(ctx context.Context) (found install.Survey, err error) {
	var answer, complaint bytes.Buffer
	onNode := root.command(ctx, "node-installer", "--survey")
	onNode.Stdout, onNode.Stderr = &answer, &complaint
	if err := root.run(onNode); err != nil {
		return found, fmt.Errorf("%w: %s", err, bytes.TrimSpace(complaint.Bytes()))
	}
	err = json.Unmarshal(answer.Bytes(), &found)
	return found, err
}

func (root hostRoot) change(ctx context.Context, output io.Writer, args []string) error {
	onNode := root.command(ctx, args...)
	onNode.Stdin, onNode.Stdout, onNode.Stderr = strings.NewReader(os.Getenv("CRISHIM_CONFIG")), output, output
	err := root.run(onNode)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == exitUnchanged {
		return install.ErrUnchanged
	}
	return err
}
