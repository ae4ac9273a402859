package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/fleet/installer"
	"github.com/crishim/crishim/internal/install"
)

const (
	// releaseVariable names the Helm release, to the chart's pod and to the install that it runs.
	releaseVariable = "CRISHIM_RELEASE"
	// exitUnchanged is how that install tells the pod, and the pod the controller, that it failed before it changed anything.
	exitUnchanged = 5
)

// nodeInstallerCommand is what the Helm chart's installer runs.
func nodeInstallerCommand() *cobra.Command {
	var (
		root hostRoot
		pod  installer.Pod
	)
	command := &cobra.Command{
		Use:         "node-installer [-- install|uninstall FLAG...]",
		Short:       "From a pod: run a command on its node; with none, idle",
		Hidden:      true,
		Annotations: map[string]string{cli.WindsDown: "true"},
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				<-command.Context().Done()
				return nil
			}
			if args[0] == "install" {
				pod.Status = func(ctx context.Context) (daemon.Status, error) {
					return daemon.FetchStatus(ctx, string(root)+install.Socket)
				}
				// The proxy fetches the release's configuration itself. Until then, a node new to the release must not enforce.
				if _, err := os.Stat(string(root) + "/etc/crishim/" + daemon.ReleaseFile); errors.Is(err, fs.ErrNotExist) {
					args = append(args, "--mode=observe")
				}
			}
			pod.Output = command.OutOrStdout()
			pod.Work = func(ctx context.Context, output io.Writer) error { return root.change(ctx, output, args) }
			err := pod.Run(command.Context())
			if errors.Is(err, install.ErrUnchanged) {
				return cli.ExitError{Code: exitUnchanged, Err: err}
			}
			return err
		},
	}
	command.Flags().StringVar((*string)(&root), "host-root", "/host", "where the node's root is mounted")
	command.Flags().StringVar(&pod.AttemptFile, "attempt-file", "/attempt/output", "a file that outlives the container")
	return command
}

// tellInstaller gives a command that the chart's pod has run the exit code for having changed nothing.
func tellInstaller(err error) error {
	if os.Getenv(releaseVariable) != "" && errors.Is(err, install.ErrUnchanged) {
		return cli.ExitError{Code: exitUnchanged, Err: err}
	}
	return err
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

func (root hostRoot) change(ctx context.Context, output io.Writer, args []string) error {
	onNode := root.command(ctx, args...)
	onNode.Stdout, onNode.Stderr = output, output
	err := root.run(onNode)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == exitUnchanged {
		return install.ErrUnchanged
	}
	return err
}
