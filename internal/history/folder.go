package history

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/diagnose"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
)

const (
	// maxCandidates is how many pods' lines are decoded to answer a query.
	maxCandidates = 32
	// longestEnding is how far before a scope's start the log is read, for the start of what ended after it.
	longestEnding = 6 * time.Hour
)

// Scope is the endings that are wanted. A zero field wants all.
type Scope struct {
	Namespace string
	Since     time.Time
	// NoActivity says that the processes of dying containers are not wanted.
	NoActivity bool
}

// Has reports whether an ending is wanted.
func (s Scope) Has(e api.Ending) bool {
	return (s.Namespace == "" || strings.EqualFold(s.Namespace, e.Namespace)) && (!e.End.Before(s.Since) || e.Stuck != nil)
}

// Skipped counts the lines that had to be passed over.
type Skipped struct{ Damaged, Newer int }

// ReadLog reads a call log to its end, and closes the reader.
func (s *Skipped) ReadLog(reader *journal.Reader, visit func(journal.Record) error) error {
	defer reader.Close()
	err := reader.Read(visit)
	s.Damaged, s.Newer = s.Damaged+reader.Damaged, s.Newer+reader.Newer
	return err
}

// readFolder visits the endings in one node's call log.
func (s *Skipped) readFolder(stateDir string, scope Scope, visit func(api.Ending)) error {
	filter := journal.Filter{Namespace: scope.Namespace}
	if !scope.Since.IsZero() {
		filter.Since = scope.Since.Add(-longestEnding)
	}
	builder := diagnose.NewBuilder(diagnose.Options{Now: time.Now(), Since: scope.Since, NoActivity: scope.NoActivity}, visit)
	defer builder.Flush()
	reader := journal.NewReader(stateDir)
	reader.Since, reader.Keep = filter.Since, func(line []byte) bool {
		// Repeated removals are much of a log, and no part of a report.
		return filter.MayMatch(line) && string(journal.Line(line).Field("rule")) != "remove-once"
	}
	return s.ReadLog(reader, func(r journal.Record) error {
		if filter.Match(r) || r.Event == journal.ClockStepped {
			builder.Add(r)
		}
		return nil
	})
}

// searchFolder visits the endings in one node's call log that may answer a search.
func (s *Skipped) searchFolder(stateDir string, search *Search, visit func(api.Ending)) error {
	pods, err := search.candidates(stateDir, search.names)
	if err != nil {
		return err
	}
	builder := diagnose.NewBuilder(diagnose.Options{Now: time.Now(), Around: search.At}, visit)
	defer builder.Flush()
	var key []byte
	reader := journal.NewReader(stateDir)
	reader.Keep = func(data []byte) bool {
		line := journal.Line(data)
		pod := line.Field("pod")
		key = append(append(append(key[:0], line.Field("namespace")...), '/'), pod...)
		_, wanted := pods[string(key)]
		return wanted || pod == nil // which may be a step of the clock, or damaged
	}
	return s.ReadLog(reader, func(r journal.Record) error { builder.Add(r); return nil })
}

// candidates finds, without decoding, the pods that fit best and have lines
// nearest to the time. It adds to names those for a suggestion.
func (q *Query) candidates(stateDir string, names map[string]bool) (pods map[string]time.Duration, err error) {
	pods = map[string]time.Duration{}
	keepNearest := func() {
		nearest := slices.SortedFunc(maps.Keys(pods), func(a, b string) int { return cmp.Compare(pods[a], pods[b]) })
		for _, name := range nearest[min(len(nearest), maxCandidates):] {
			delete(pods, name)
		}
	}
	best, at := byPrefix, cmp.Or(q.At, time.Now().AddDate(100, 0, 0))
	var key []byte
	reader := journal.NewReader(stateDir)
	defer reader.Close()
	reader.Keep = func(data []byte) bool {
		line := journal.Line(data)
		namespace, pod, workload := line.Field("namespace"), line.Field("pod"), line.Field("workload")
		key = append(append(append(key[:0], namespace...), '/'), pod...)
		fit := q.fit(namespace, pod, workload)
		if len(pods) == 0 && len(pod) > 0 && !names[string(key)] && len(names) < maxNames {
			names[string(key)], names[string(namespace)+"/"+string(workload)] = true, true
		}
		if fit < best || !bytes.HasPrefix(line.Field("uid"), []byte(q.UID)) {
			return false
		}
		if fit > best {
			best = fit
			clear(pods)
		}
		distance := line.Time().Sub(at).Abs()
		if nearest, known := pods[string(key)]; !known || distance < nearest {
			pods[string(key)] = distance
		}
		if len(pods) > 32*maxCandidates {
			keepNearest()
		}
		return false
	}
	err = reader.Read(func(journal.Record) error { return nil })
	keepNearest()
	return pods, err
}

// PodNames returns each NAMESPACE/NAME in a call log that starts with typed.
func PodNames(stateDir, typed string) []string {
	reader, names := journal.NewReader(stateDir), map[string]bool{}
	defer reader.Close()
	reader.Keep = func(data []byte) bool {
		line := journal.Line(data)
		if pod := line.Field("pod"); len(pod) > 0 && len(names) < maxNames {
			if name := string(line.Field("namespace")) + "/" + string(pod); strings.HasPrefix(name, typed) && !names[name] {
				names[display.Text(name)] = true
			}
		}
		return false
	}
	_ = reader.Read(func(journal.Record) error { return nil }) // with no log there is nothing to offer
	return slices.Sorted(maps.Keys(names))
}
