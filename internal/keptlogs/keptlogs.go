// Package keptlogs stores the last output of containers that ended badly, for
// explain --logs. It may hold secrets, so it is capped, readable by its owner
// alone unless its pod asks to publish it, and apart from the call log.
package keptlogs

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// What is kept of one container.
const (
	MaxLines    = 100
	MaxLogBytes = 32 << 10
	MaxOutput   = 4 << 10
	MaxDump     = 256 << 10
)

// What is kept in all. The limit on runs keeps a crash loop from pushing out the rest.
const (
	MaxRuns  = 3 // of one container of one pod
	MaxFiles = 256
	MaxAge   = 7 * 24 * time.Hour
)

const version = 1

// Entry is what is kept of one run of a container.
type Entry struct {
	Version     int       `json:"v"`
	UID         string    `json:"uid"`
	Container   string    `json:"container"`
	ContainerID string    `json:"containerID"`
	Exit        time.Time `json:"exit"`
	ExitCode    int32     `json:"exitCode"`
	// Lines are the last of its log, as the runtime wrote them. LogError says why there are none.
	Lines    []string `json:"lines"`
	LogError string   `json:"logError,omitempty"`
	// Outputs has the last output of each hook or probe that failed, by what it was.
	Outputs map[string]string `json:"outputs,omitempty"`
	// TerminationMessage is what it wrote to its terminationMessagePath.
	TerminationMessage string `json:"terminationMessage,omitempty"`
	// Dump makes this an entry of another kind, which has nothing else of the run. Exit is then when it was asked for.
	Dump *Dump `json:"beforeKill,omitempty"`
	// Publish has Put give the Published store a copy.
	Publish bool `json:"-"`
}

// Dump is what a container printed when before-kill asked it to.
type Dump struct {
	// Signal is empty for a command.
	Signal string `json:"signal,omitempty"`
	// AtDeadline says that a kill followed, and not a probe's stop.
	AtDeadline bool `json:"atDeadline"`
	// Output is the start of it. Cut says that there was more than MaxDump.
	Output string `json:"output"`
	Cut    bool   `json:"cut,omitempty"`
	Error  string `json:"error,omitempty"`
}

// NewDump keeps an output and an error within the limits.
func NewDump(signal string, atDeadline bool, output string, err error) *Dump {
	d := &Dump{Signal: signal, AtDeadline: atDeadline, Output: output[:min(len(output), MaxDump)], Cut: len(output) > MaxDump}
	if err != nil {
		d.Error = Output(nil, []byte(err.Error()))
	}
	return d
}

// Store is the folder of kept logs under a state folder.
type Store struct {
	dir string
	// shared says that the group may read it.
	shared bool
}

// In returns the store of a state folder.
func In(stateDir string) Store { return Store{dir: filepath.Join(stateDir, "kept-logs")} }

// word makes a part of a file's name from text that may be anything.
func word(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

// Put stores an entry, and drops what is then over the limits.
func (s Store) Put(e Entry) error {
	e.Version = version
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	series, item := e.Container, e.ContainerID
	if e.Dump != nil { // which count apart from the runs
		series, item = series+"/dump", fmt.Sprint(item, e.Dump.AtDeadline)
	}
	path := filepath.Join(s.dir, word(e.UID)+"."+word(series)+"-"+word(item)+".json")
	if err := renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(s.dir)); err != nil {
		return err
	}
	defer s.Prune()
	err = os.Chtimes(path, e.Exit, e.Exit)
	switch {
	case s.shared:
		return errors.Join(err, os.Chmod(s.dir, 0o750), os.Chmod(path, 0o640)) //nolint:gosec // for the agent's group
	case e.Publish:
		return errors.Join(err, s.published().Put(e))
	}
	return err
}

func (s Store) published() Store { return Published(filepath.Dir(s.dir)) }

// Prune drops the oldest entries that are over the limits.
func (s Store) Prune() {
	if !s.shared {
		s.published().Prune()
	}
	listed, _ := os.ReadDir(s.dir)
	var files []fs.FileInfo
	for _, entry := range listed {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	kept, runs := 0, map[string]int{}
	for _, file := range files {
		container, _, _ := strings.Cut(file.Name(), "-")
		if runs[container]++; runs[container] > MaxRuns || kept >= MaxFiles || time.Since(file.ModTime()) > MaxAge {
			_ = os.Remove(filepath.Join(s.dir, file.Name()))
		} else {
			kept++
		}
	}
}

// Of returns the entries of a pod, oldest first. With an error it still returns those that it could read.
func (s Store) Of(uid string) (entries []Entry, err error) {
	listed, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, file := range listed {
		if !strings.HasPrefix(file.Name(), word(uid)+".") {
			continue
		}
		path := filepath.Join(s.dir, file.Name())
		if e, problem := read(path); problem == nil {
			entries = append(entries, e)
		} else if !errors.Is(problem, fs.ErrNotExist) {
			err = errors.Join(err, fmt.Errorf("%s: %w", path, problem))
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(a.Exit.Compare(b.Exit), cmp.Compare(a.Container, b.Container)) })
	return entries, err
}

func read(path string) (e Entry, err error) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &e)
	}
	if err == nil && e.Version > version {
		err = errors.New("a newer crishim wrote it")
	}
	return e, err
}

// Output returns the end of what a hook or probe wrote, within MaxOutput.
func Output(stdout, stderr []byte) string {
	last := func(data []byte) []byte { return data[max(len(data)-MaxOutput, 0):] }
	return string(last(slices.Concat(last(stdout), last(stderr))))
}
