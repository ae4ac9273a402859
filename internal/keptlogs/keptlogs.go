// Package keptlogs stores the last output of containers that ended badly, for
// explain --logs. It may hold secrets, so it is capped, readable by its owner
// alone, and apart from the call log.
package keptlogs

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
}

// Store is the folder of kept logs under a state folder.
type Store struct{ dir string }

// In returns the store of a state folder.
func In(stateDir string) Store { return Store{filepath.Join(stateDir, "kept-logs")} }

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
	path := filepath.Join(s.dir, word(e.UID)+"."+word(e.Container)+"-"+word(e.ContainerID)+".json")
	if err := renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(s.dir)); err != nil {
		return err
	}
	defer s.Prune()
	return os.Chtimes(path, e.Exit, e.Exit)
}

// Prune drops the oldest entries that are over the limits.
func (s Store) Prune() {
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

// Tail reads the last lines of a log, within MaxLines and MaxLogBytes.
func Tail(log *os.File) ([]string, error) {
	info, err := log.Stat()
	if err != nil {
		return nil, err
	}
	from := max(info.Size()-MaxLogBytes, 0)
	data, err := io.ReadAll(io.NewSectionReader(log, from, MaxLogBytes))
	if data = bytes.TrimSuffix(data, []byte("\n")); err != nil || len(data) == 0 {
		return nil, err
	}
	lines := strings.Split(string(data), "\n")
	if from > 0 && len(lines) > 1 { // the first lacks its start
		lines = lines[1:]
	}
	return lines[max(len(lines)-MaxLines, 0):], nil
}

// Output returns the end of what a hook or probe wrote, within MaxOutput.
func Output(stdout, stderr []byte) string {
	last := func(data []byte) []byte { return data[max(len(data)-MaxOutput, 0):] }
	return string(last(slices.Concat(last(stdout), last(stderr))))
}
