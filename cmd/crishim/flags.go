package main

import (
	"net"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/history"
	"github.com/crishim/crishim/internal/install"
	"github.com/crishim/crishim/internal/proxy"
)

// socketFlag takes a path or a unix:// URL, and holds an absolute path.
type socketFlag struct{ path *string }

func (f socketFlag) Type() string { return "endpoint" }

func (f socketFlag) String() string {
	if f.path == nil || *f.path == "" {
		return ""
	}
	return "unix://" + *f.path
}

func (f socketFlag) Set(endpoint string) (err error) {
	*f.path, err = proxy.SocketPath(endpoint)
	return err
}

func addListenFlag(command *cobra.Command, path *string) {
	*path = install.Socket
	command.Flags().Var(socketFlag{path}, "listen", "the socket that the kubelet dials")
}

func addStateDirFlag(command *cobra.Command, dir *string) {
	command.Flags().StringVar(dir, "state-dir", install.StateDir, "the folder of the call log and the saved deadlines")
	_ = command.MarkFlagDirname("state-dir")
}

func addSourceFlags(command *cobra.Command, sources *history.Sources) {
	addStateDirFlag(command, &sources.StateDir)
	command.Flags().StringArrayVar(&sources.From, "from", nil, "read this `path` instead: endings or PodEndings as JSON (- for standard input), or a folder of nodes' state folders; may be repeated")
	command.MarkFlagsMutuallyExclusive("state-dir", "from")
	sources.Stdin = os.Stdin
}

func completePods(stateDir *string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		return history.PodNames(*stateDir, typed), cobra.ShellCompDirectiveNoFileComp
	}
}

func checkMetricsAddress(address string) error {
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && address != "" {
		return cli.UsageError("--metrics-address %q is not HOST:PORT, such as 127.0.0.1:9464", address)
	}
	return nil
}
