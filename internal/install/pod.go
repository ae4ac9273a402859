package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

// apiPatience is how long a request that follows the work is tried again.
const apiPatience = time.Minute

// Pod is the chart's installer on one node. The kubelet starts it again for as long as it fails.
type Pod struct {
	Turns
	// Installs is false for an uninstall, for which even a new node waits its turn.
	Installs bool
	// StartupTaint is the key of a taint to remove once the work is done, or "".
	StartupTaint string
	// AttemptFile outlives the container, and has the output of a try that has not
	// ended well. It is "" under a chart that gives the pod no such place.
	AttemptFile string
	Output      io.Writer

	// Survey and Work run on the node. Work's error is ErrUnchanged if it did nothing.
	Survey func(context.Context) (Survey, error)
	Work   func(ctx context.Context, output io.Writer) error
}

var (
	errFailed  = errors.New("the node's installer failed as shown above, and is not run again; delete this pod to try again")
	errRefused = errors.New("the node's installer stopped as shown above, and is tried again every few minutes")
)

// Run waits for a turn unless the node is new, and does the work. Work that
// failed after it had begun is never repeated, since each try may restart the kubelet.
func (p Pod) Run(ctx context.Context) error {
	if output, err := os.ReadFile(p.AttemptFile); err == nil {
		_, _ = p.Output.Write(output)
		return errors.Join(errFailed, p.fail(ctx))
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if had, err := p.take(ctx, p.excuse(ctx), p.say); err != nil {
		return err
	} else if had && p.AttemptFile == "" {
		return errors.New("this pod's earlier try failed, and it keeps its turn so that the rollout stops; delete the pod to try again")
	}

	err := p.attempt(ctx)
	// An uninstall may have this pod deleted, by taking off the label that selected it.
	interrupted, ctx := ctx.Err() != nil, context.WithoutCancel(ctx)
	if err != nil && !errors.Is(err, ErrUnchanged) && !interrupted {
		return errors.Join(errFailed, persist(ctx, p.fail))
	}
	_ = os.Remove(p.AttemptFile) // if it stays, the next start shows its output and says to delete the pod
	switch {
	case errors.Is(err, ErrUnchanged):
		err = errRefused
	case err == nil && p.StartupTaint != "":
		err = persist(ctx, p.removeTaint)
	}
	return errors.Join(err, persist(ctx, p.giveUp))
}

// attempt writes the work's output down as it comes, so that it is there after a kill too.
func (p Pod) attempt(ctx context.Context) error {
	output := p.Output
	if p.AttemptFile != "" {
		file, err := os.Create(p.AttemptFile)
		if err != nil {
			p.say(err.Error())
			return ErrUnchanged
		}
		defer file.Close()
		output = io.MultiWriter(p.Output, file)
	}
	err := p.Work(ctx, output)
	if err != nil && !errors.Is(err, ErrUnchanged) {
		fmt.Fprintln(output, err)
	}
	return err
}

func (p Pod) say(line string) { fmt.Fprintln(p.Output, line) }

// persist returns a request's last error if it has not worked within apiPatience.
func persist(ctx context.Context, request func(context.Context) error) (err error) {
	patient, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	_ = await(patient, "the API server", func() bool {
		err = request(ctx)
		return err == nil
	})
	return err
}
