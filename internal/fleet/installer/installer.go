// Package installer is the chart's pod that changes one node. The controller decides when it runs, and reads its exit code.
package installer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/install"
)

const (
	checkEvery = time.Second
	// silentLimit is how long crishim may not answer while it changes over.
	silentLimit = 30 * time.Second
)

var errFailed = errors.New("the node's installer failed as shown above, and is not run again; delete this pod to try again")

// Pod is started again by the kubelet for as long as it fails.
type Pod struct {
	// AttemptFile outlives the container, and has the output of a try that has not ended well.
	AttemptFile string
	Output      io.Writer
	// Work runs on the node. Its error is install.ErrUnchanged if it did nothing.
	Work func(ctx context.Context, output io.Writer) error
	// Status asks the node's crishim. It is nil for an uninstall.
	Status func(context.Context) (daemon.Status, error)
}

// Run does the work. Work that failed after it had begun is never repeated, since each try may restart the kubelet.
func (p Pod) Run(ctx context.Context) error {
	if output, err := os.ReadFile(p.AttemptFile); err == nil {
		_, _ = p.Output.Write(output)
		return errFailed
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.Create(p.AttemptFile) // written as the output comes, so that it is there after a kill too
	if err != nil {
		return errors.Join(err, install.ErrUnchanged)
	}
	defer file.Close()
	output := io.MultiWriter(p.Output, file)
	if err = p.Work(ctx, output); err == nil && p.Status != nil {
		err = p.awaitChangeOver(ctx)
	}
	if err != nil && !errors.Is(err, install.ErrUnchanged) && ctx.Err() == nil {
		fmt.Fprintln(output, err)
		return errFailed
	}
	return errors.Join(err, os.Remove(p.AttemptFile))
}

// awaitChangeOver keeps the node's turn while an old process still serves, since only the new one can show a fault of the release.
func (p Pod) awaitChangeOver(ctx context.Context) error {
	for answered := time.Now(); ; {
		switch status, err := p.Status(ctx); {
		case err != nil && time.Since(answered) >= silentLimit:
			return fmt.Errorf("after the install: %w", err)
		case err != nil:
		case status.Pending != nil:
			answered = time.Now()
		case status.Relay != "":
			return errors.New("crishim has changed over, and runs only as a plain relay: " + status.Relay)
		default:
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(checkEvery):
		}
	}
}
