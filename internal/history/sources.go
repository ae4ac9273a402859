package history

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/journal"
)

// Sources is where endings are read from.
type Sources struct {
	Skipped
	// StateDir is read if From is empty.
	StateDir string
	// From has files of JSON, "-" for Stdin, state folders, and folders with any of these.
	From  []string
	Stdin io.Reader
	// ReadPodEndings says that some endings came from PodEnding objects.
	ReadPodEndings bool
}

// Each visits every ending in a scope once, however many sources have it.
func (s *Sources) Each(scope Scope, visit func(api.Ending)) error {
	if len(s.From) == 0 {
		return s.readFolder(s.StateDir, scope, visit)
	}
	all, err := newSpool()
	if err != nil {
		return err
	}
	defer all.close()
	add := func(e api.Ending) {
		if (Scope{Namespace: scope.Namespace}).Has(e) { // an account from before the scope may correct one that is stuck
			all.add(e)
		}
	}
	if err := s.walk(func(dir string) error { return s.readFolder(dir, scope, add) }, add); err != nil {
		return err
	}
	return all.each(func(e api.Ending) {
		if scope.Has(e) {
			visit(e)
		}
	})
}

// Search looks through all sources. It also returns the state folders among them.
func (s *Sources) Search(q *Query) (search *Search, folders []string, err error) {
	search = NewSearch(q)
	inFolder := func(dir string) error {
		folders = append(folders, dir)
		return s.searchFolder(dir, search, search.Add)
	}
	if len(s.From) == 0 {
		err = inFolder(s.StateDir)
	} else {
		err = s.walk(inFolder, search.Add)
	}
	return search, folders, err
}

func (s *Sources) walk(folder func(dir string) error, line func(api.Ending)) error {
	for _, path := range s.From {
		var err error
		switch info, statErr := os.Stat(path); {
		case path == "-":
			if err = s.read(s.Stdin, line); err != nil {
				err = fmt.Errorf("standard input: %w", err)
			}
		case statErr != nil:
			err = statErr
		case info.IsDir():
			err = s.walkFolder(path, folder, line)
		default:
			err = s.readFile(path, line)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Sources) walkFolder(root string, folder func(dir string) error, line func(api.Ending)) error {
	found := false
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch path, extension := filepath.Join(root, name), filepath.Ext(name); {
		case err != nil:
			return fmt.Errorf("%s: %w", root, err)
		case name != "." && strings.HasPrefix(entry.Name(), ".") && !entry.IsDir():
		case journal.IsIn(path): // which may be a link
			found = true
			if err := folder(path); err != nil || !entry.IsDir() {
				return err
			}
			return fs.SkipDir
		case !entry.IsDir() && (extension == ".jsonl" || extension == ".log"):
			found = true
			return s.readFile(path, line)
		case !entry.IsDir() && extension == ".json": // which may be of anything
			if err := s.readFile(path, line); !errors.Is(err, errNoEndings) {
				found = true
				return err
			}
		}
		return nil
	})
	if err == nil && !found {
		return errors.New(root + " has no call log, and no .json, .jsonl or .log file of endings")
	}
	return err
}

func (s *Sources) readFile(path string, line func(api.Ending)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := s.read(file, line); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
