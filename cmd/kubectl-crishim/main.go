// Command kubectl-crishim is the kubectl plugin, which asks a whole cluster how its pods ended.
package main

import (
	"os"
	"runtime/debug"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/fleet/plugin"
)

// softLimit has the collector work harder over a large fleet, where the heap would otherwise double. More is taken if it is needed.
const softLimit = 180 << 20

func main() {
	debug.SetMemoryLimit(softLimit)
	os.Exit(cli.Run(plugin.Command()))
}
