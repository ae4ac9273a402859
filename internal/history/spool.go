package history

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/crishim/crishim/internal/api"
)

// spool keeps the fullest account of each ending. Which that is shows only at the
// end of the input, so the accounts wait in a temporary file and not in memory.
type spool struct {
	file *os.File
	size int64
	pods map[string][]spooled
	err  error
}

type spooled struct {
	api.Stamp
	offset, length int64
}

func newSpool() (*spool, error) {
	file, err := os.CreateTemp("", "crishim")
	if err != nil {
		return nil, fmt.Errorf("make a temporary file: %w", err)
	}
	return &spool{file: file, pods: map[string][]spooled{}}, os.Remove(file.Name())
}

func (s *spool) close() { _ = s.file.Close() }

func (s *spool) add(e api.Ending) {
	stamp := e.Stamp()
	accounts := slices.DeleteFunc(s.pods[stamp.Pod], func(other spooled) bool { return stamp.Covers(other.Stamp) })
	if !slices.ContainsFunc(accounts, func(other spooled) bool { return other.Covers(stamp) }) {
		data, encodeErr := json.Marshal(e)
		n, writeErr := s.file.Write(data)
		accounts = append(accounts, spooled{stamp, s.size, int64(n)})
		s.size, s.err = s.size+int64(n), cmp.Or(s.err, encodeErr, writeErr)
	}
	s.pods[stamp.Pod] = accounts
}

// each visits the endings in the order of time.
func (s *spool) each(visit func(api.Ending)) error {
	if s.err != nil {
		return fmt.Errorf("write a temporary file: %w", s.err)
	}
	var all []spooled
	for _, accounts := range s.pods {
		all = append(all, accounts...)
	}
	slices.SortFunc(all, func(a, b spooled) int { return cmp.Or(a.End.Compare(b.End), cmp.Compare(a.offset, b.offset)) })
	for _, account := range all {
		var e api.Ending
		data := make([]byte, account.length)
		_, err := s.file.ReadAt(data, account.offset)
		if err = cmp.Or(err, json.Unmarshal(data, &e)); err != nil {
			return fmt.Errorf("read a temporary file: %w", err)
		}
		visit(e)
	}
	return nil
}
