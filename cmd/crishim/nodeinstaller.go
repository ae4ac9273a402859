package main

import (
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/apiwatch"
	"github.com/crishim/crishim/internal/install"
)

// nodeInstallerCommand is what the Helm chart's pods run.
func nodeInstallerCommand() *cobra.Command {
	var (
		hostRoot, kubeconfig string
		turns                = install.Turns{Namespace: os.Getenv("POD_NAMESPACE"), Pod: os.Getenv("POD_NAME"), UID: os.Getenv("POD_UID")}
	)
	command := &cobra.Command{
		Use:         "node-installer [-- install|uninstall FLAG...]",
		Short:       "From a pod: wait for a turn, and run a command on its node with $CRISHIM_CONFIG as input; with none, idle",
		Hidden:      true,
		Annotations: map[string]string{windsDown: "true"},
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				<-command.Context().Done()
				return nil
			}
			if turns.Count < 1 || turns.UID == "" {
				return usageError("it needs --at-once of 1 or more, and $POD_NAMESPACE, $POD_NAME and $POD_UID")
			}
			turns.Client = apiwatch.NewClient(kubeconfig)
			return turns.Take(command.Context(), func() error {
				onNode := exec.CommandContext(command.Context(), "/proc/self/exe", args...)
				onNode.SysProcAttr, onNode.Dir = &syscall.SysProcAttr{Chroot: hostRoot}, "/"
				onNode.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "SYSTEMD_IGNORE_CHROOT=1"}
				onNode.Stdin, onNode.Stdout, onNode.Stderr = strings.NewReader(os.Getenv("CRISHIM_CONFIG")), command.OutOrStdout(), command.ErrOrStderr()
				onNode.Cancel = func() error { return onNode.Process.Signal(syscall.SIGTERM) } // so that it rolls back
				return onNode.Run()
			})
		},
	}
	flags := command.Flags()
	flags.StringVar(&hostRoot, "host-root", "/host", "where the node's root is mounted")
	flags.StringVar(&kubeconfig, "kubeconfig", "", "credentials, if not the pod's own")
	flags.StringVar(&turns.Name, "rollout", "crishim", "the name that the pods of one rollout share")
	flags.IntVar(&turns.Count, "at-once", 1, "how many nodes may change at once")
	return command
}
