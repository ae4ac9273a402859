// Command kubectl-crishim is the kubectl plugin, which asks a whole cluster how its pods ended.
package main

import (
	"os"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/fleet/plugin"
)

func main() { os.Exit(cli.Run(plugin.Command())) }
