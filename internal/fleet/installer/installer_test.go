package installer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/install"
)

func TestOnlyWorkThatChangedNothingIsRepeated(t *testing.T) {
	for failure, wantTries := range map[error]int{install.ErrUnchanged: 3, io.ErrUnexpectedEOF: 1} {
		tries, pod := 0, Pod{AttemptFile: t.TempDir() + "/output"}
		pod.Work = func(_ context.Context, output io.Writer) error {
			tries++
			fmt.Fprintln(output, "the real error")
			return failure
		}
		for range 3 {
			var output strings.Builder
			pod.Output = &output
			if err := pod.Run(t.Context()); err == nil || errors.Is(err, install.ErrUnchanged) != (wantTries > 1) || !strings.Contains(output.String(), "the real error") {
				t.Errorf("%v: %v after %q", failure, err, &output)
			}
		}
		if tries != wantTries {
			t.Errorf("%v: %d tries", failure, tries)
		}
	}
}

func TestABusyNodeIsJudgedOnceItHasChangedOver(t *testing.T) {
	for says, then := range map[string]func() (daemon.Status, error){
		"":                  func() (daemon.Status, error) { return daemon.Status{}, nil },
		"plain relay: oops": func() (daemon.Status, error) { return daemon.Status{Relay: "oops"}, nil }, //nolint:unparam // the table's type
		"after the install": func() (daemon.Status, error) { return daemon.Status{}, io.EOF },
	} {
		synctest.Test(t, func(t *testing.T) {
			var output strings.Builder
			changesOver := time.Now().Add(time.Hour)
			err := Pod{
				AttemptFile: t.TempDir() + "/output", Output: &output, Work: func(context.Context, io.Writer) error { return nil },
				Status: func(context.Context) (daemon.Status, error) {
					if time.Now().Before(changesOver) {
						return daemon.Status{Pending: &daemon.Pending{}}, nil
					}
					return then()
				},
			}.Run(t.Context())
			if time.Now().Before(changesOver) || (err == nil) != (says == "") || !strings.Contains(output.String(), says) {
				t.Errorf("%v at %v, after %q", err, time.Now(), &output)
			}
		})
	}
}
