package history

import (
	"slices"
	"strings"

	"github.com/crishim/crishim/internal/api"
)

const (
	// maxEndings is the one that is explained, and the others that are listed.
	maxEndings = 11
	maxNames   = 20000
)

// Search keeps the endings that answer a query best, out of any number.
type Search struct {
	*Query
	best  fit
	found []api.Ending
	// names has pods and workloads to suggest, if nothing is found.
	names map[string]bool
}

// NewSearch returns one that has found nothing yet.
func NewSearch(q *Query) *Search { return &Search{Query: q, best: byPrefix, names: map[string]bool{}} }

// Add takes an ending, in any order. Of two accounts of one, it keeps the fuller, or else the later.
func (s *Search) Add(e api.Ending) {
	fit := s.fit([]byte(e.Namespace), []byte(e.Pod), []byte(e.Workload))
	for _, owner := range e.Through {
		fit = max(fit, s.fit([]byte(e.Namespace), []byte(e.Pod), []byte(owner)))
	}
	if len(s.found) == 0 && len(s.names) < maxNames {
		s.names[e.Name()], s.names[e.Namespace+"/"+e.Workload] = true, true
	}
	if fit < s.best {
		return
	}
	if fit > s.best && strings.HasPrefix(e.UID, s.UID) {
		s.best, s.found = fit, nil
	}
	if i := slices.IndexFunc(s.found, func(other api.Ending) bool { return other.Stamp().Covers(e.Stamp()) }); i >= 0 && !e.Stamp().Covers(s.found[i].Stamp()) {
		e, s.found[i] = s.found[i], e // the fuller is placed anew, since it may come nearer
	}
	for _, other := range s.found {
		// An account lists only so many deaths, and the one that was asked for may be in an earlier one.
		if !s.At.IsZero() && e.Restarts > len(e.History) && e.Stamp().Covers(other.Stamp()) && other.Distance(s.At) < e.Distance(s.At) {
			e.History = other.History
		}
	}
	s.found = slices.DeleteFunc(s.found, func(other api.Ending) bool { return e.Stamp().Covers(other.Stamp()) })
	if !slices.ContainsFunc(s.found, func(other api.Ending) bool { return other.Stamp().Covers(e.Stamp()) }) {
		at, _ := slices.BinarySearchFunc(s.found, e, s.compare)
		s.found = slices.Insert(s.found, at, e)
		s.found = s.found[:min(len(s.found), maxEndings)]
	}
}

// Found returns the endings, the best first, or nil.
func (s *Search) Found() []api.Ending {
	if len(s.found) == 0 || !strings.HasPrefix(s.found[0].UID, s.UID) {
		return nil
	}
	return s.found
}

// Missing says what was not found, in words that follow "has" or "have".
func (s *Search) Missing() string { return s.notFound(s.names) }
