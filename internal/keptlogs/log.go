package keptlogs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Log is a container's log. It stays readable after the kubelet has deleted it.
type Log struct {
	// files has the one that was last rotated away, if there is one, and then the current one.
	files []*os.File
}

// rotated matches what the kubelet adds to a log's name. It compresses all but the latest.
var rotated = regexp.MustCompile(`^\.\d{8}-\d{6}$`)

// Open opens POD/CONTAINER/N.log.
func Open(path string) (*Log, error) {
	current, err := openPlain(path)
	log := &Log{}
	siblings, _ := os.ReadDir(filepath.Dir(path))
	for _, sibling := range slices.Backward(siblings) {
		if suffix, ok := strings.CutPrefix(sibling.Name(), filepath.Base(path)); ok && rotated.MatchString(suffix) {
			if earlier, err := openPlain(path + suffix); err == nil {
				log.files = append(log.files, earlier)
			}
			break
		}
	}
	if err != nil {
		log.Close()
		return nil, err
	}
	log.files = append(log.files, current)
	return log, nil
}

// openPlain opens a path only if it is a plain file, inside the folder three levels up. For a log
// that is the folder of all pods' logs. A pod that mounts it can put a link or a pipe there.
func openPlain(path string) (*os.File, error) {
	top := filepath.Dir(filepath.Dir(filepath.Dir(path)))
	name, err := filepath.Rel(top, path)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if info, err := root.Lstat(name); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file", path)
	}
	return root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// Close does nothing to a nil Log.
func (l *Log) Close() {
	if l != nil {
		for _, file := range l.files {
			_ = file.Close()
		}
	}
}

// lastBytes returns up to so many of a file's last bytes, and whether those are all.
func lastBytes(file *os.File, most int64) (data []byte, whole bool, err error) {
	info, err := file.Stat()
	if err != nil {
		return nil, false, err
	}
	from := max(info.Size()-most, 0)
	data, err = io.ReadAll(io.NewSectionReader(file, from, most))
	return data, from == 0, err
}

// Tail reads the last lines, within MaxLines and MaxLogBytes.
func (l *Log) Tail() ([]string, error) {
	var data []byte
	whole := true
	for _, file := range slices.Backward(l.files) {
		if !whole {
			break
		}
		earlier, all, err := lastBytes(file, MaxLogBytes-int64(len(data)))
		if err != nil {
			return nil, err
		}
		data, whole = append(earlier, data...), all
	}
	if data = bytes.TrimSuffix(data, []byte("\n")); len(data) == 0 {
		return nil, nil
	}
	lines := strings.Split(string(data), "\n")
	if !whole && len(lines) > 1 { // the first lacks its start
		lines = lines[1:]
	}
	return lines[max(len(lines)-MaxLines, 0):], nil
}

// quiet is how long a log must not grow for a dump to count as written.
const quiet = 300 * time.Millisecond

// Capture calls provoke, and returns what the container then prints, until it falls quiet or ctx ends.
// It leaves out the runtime's timestamps.
func (l *Log) Capture(ctx context.Context, provoke func() error) (string, error) {
	file := l.files[len(l.files)-1]
	if _, err := file.Seek(0, io.SeekEnd); err != nil {
		return "", err
	}
	if err := provoke(); err != nil {
		return "", err
	}
	var raw bytes.Buffer
	const room = 4 * MaxDump // a short line is mostly its timestamp
	for ctx.Err() == nil && raw.Len() < room {
		select {
		case <-ctx.Done():
		case <-time.After(quiet):
		}
		grown, err := io.CopyN(&raw, file, int64(room-raw.Len()))
		if err != nil && !errors.Is(err, io.EOF) {
			return "", err
		}
		if grown == 0 && raw.Len() > 0 {
			break
		}
	}
	var text strings.Builder
	for line := range strings.Lines(raw.String()) {
		if fields := strings.SplitN(line, " ", 4); len(fields) == 4 { // time, stream, F or P, text
			if line = fields[3]; fields[2] == "P" {
				line = strings.TrimSuffix(line, "\n")
			}
		}
		text.WriteString(line)
	}
	return text.String(), nil
}

// TerminationMessage reads the end of that file, as much as the kubelet does.
func TerminationMessage(path string) (string, error) {
	file, err := openPlain(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, _, err := lastBytes(file, MaxOutput)
	return string(data), err
}
