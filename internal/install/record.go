package install

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/aymanbagabas/go-udiff"
)

// change is one file before and after. Nil content is no file.
type change struct {
	path          string
	before, after []byte
	mode          fs.FileMode // if it is new
}

func (h Host) edit(file string, rewrite func(text string) (string, error)) (change, error) {
	before, err := h.read(file)
	if err != nil {
		return change{}, err
	}
	after, err := rewrite(string(before))
	if err != nil {
		return change{}, fmt.Errorf("%s: %w", file, err)
	}
	return change{file, before, []byte(after), 0o644}, nil
}

func (c change) empty() bool {
	return bytes.Equal(c.before, c.after) && (c.before == nil) == (c.after == nil)
}

func (c change) isProgram() bool { return c.mode&0o100 != 0 }

func (c change) diff() string {
	if c.isProgram() {
		return fmt.Sprintf("Program %s: %d bytes, then %d\n", c.path, len(c.before), len(c.after))
	}
	return udiff.Unified(c.path, c.path, string(c.before), string(c.after))
}

func (h Host) apply(changes []change) error {
	for _, c := range changes {
		verb := "writing"
		if c.after == nil {
			verb = "removing"
		}
		h.Say("%s %s", verb, c.path)
		if err := h.write(c.path, c.after, c.mode); err != nil {
			return err
		}
		if c.after != nil {
			h.relabel(c.path)
		}
	}
	return nil
}

const recordVersion = 1

// record is what an uninstall needs. Its JSON is version 1 of install.json.
type record struct {
	Version int `json:"version"`
	// Complete is false until the kubelet's calls have come through crishim.
	Complete bool `json:"complete"`
	// Pending is true from the start of any install to its end.
	Pending bool `json:"pending,omitempty"`
	// Endpoint is the one that the kubelet had.
	Endpoint string         `json:"endpoint"`
	Files    []recordedFile `json:"files"`
}

func (r record) settled() bool { return r.Complete && !r.Pending }

// prepared reports whether an install has ended without seeing the kubelet's calls.
func (r record) prepared() bool { return r.Endpoint != "" && !r.Complete && !r.Pending }

type recordedFile struct {
	Path    string `json:"path"`
	Kubelet bool   `json:"kubelet,omitempty"`
	// Original is null if there was no file.
	Original []byte `json:"original"`
	// Written is the SHA-256 of what an install last wrote, and Earlier that of
	// the install before it, which is still there if the last was interrupted.
	Written string `json:"written"`
	Earlier string `json:"earlier,omitempty"`
}

// edited reports whether the file has content that no install wrote.
func (f recordedFile) edited(content []byte) bool {
	return digest(content) != f.Written && digest(content) != f.Earlier
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// loadRecord returns an empty record if there is none.
func (h Host) loadRecord() (r record, err error) {
	data, err := h.read(recordFile)
	if err != nil || data == nil {
		return record{Version: recordVersion}, err
	}
	if err := json.Unmarshal(data, &r); err != nil || r.Version != recordVersion {
		return r, fmt.Errorf("%s is damaged, or from a newer crishim; without it, an uninstall edits the kubelet's endpoint back", recordFile)
	}
	return r, nil
}

func (h Host) saveRecord(r record) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(h.Root+StateDir, 0o700); err != nil {
		return err
	}
	return h.write(recordFile, data, 0o600)
}

// with returns the record with a change added. A file that has changed since
// an earlier install has a new original.
func (r record) with(c change, ofKubelet bool) record {
	file := recordedFile{Path: c.path, Kubelet: ofKubelet, Original: c.before, Written: digest(c.after)}
	r.Files = slices.Clone(r.Files)
	i := slices.IndexFunc(r.Files, func(f recordedFile) bool { return f.Path == c.path })
	if i < 0 {
		r.Files = append(r.Files, file)
		return r
	}
	if !r.Files[i].edited(c.before) || c.isProgram() {
		file.Original, file.Earlier = r.Files[i].Original, digest(c.before)
	}
	r.Files[i] = file
	return r
}

// undo returns the changes that restore the kubelet's files, and crishim's own.
// Where someone has edited a file since, their edit stays.
func (h Host) undo(r record) (kubelets, own []change, err error) {
	for _, f := range slices.Backward(r.Files) {
		c := change{path: f.Path, after: f.Original, mode: 0o644}
		if c.before, err = h.read(f.Path); err != nil {
			return nil, nil, err
		}
		if f.Path == localProgram || f.Path == optProgram {
			c.mode = 0o755
		}
		if f.edited(c.before) && (f.Kubelet || path.Dir(f.Path) == configDir) {
			c.after = c.before
			if c.before != nil && f.Kubelet && !bytes.Contains(f.Original, []byte(r.Endpoint)) {
				c.after = []byte(inserted.ReplaceAllString(string(c.before), ""))
			}
		}
		switch {
		case c.empty():
		case f.Kubelet:
			kubelets = append(kubelets, c)
		default:
			own = append(own, c)
		}
	}
	return kubelets, own, nil
}
