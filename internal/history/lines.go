package history

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/crishim/crishim/internal/api"
)

// maxLine is far above the largest ending.
const maxLine = 16 << 20

var errNoEndings = errors.New("no line of it is an ending: give what the agent, crishim endings or kubectl get podendings -o json prints")

func isEnding(e api.Ending) bool { return e.Version > 0 && e.Pod != "" && e.Outcome != "" }

// ReadLines visits the endings in JSON lines. It passes over what a log puts before each,
// such as a time and a pod's name, and over the agent's other messages.
func (s *Skipped) ReadLines(in io.Reader, visit func(api.Ending)) error {
	lines := bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLine)
	var filled, understood, records int
	for lines.Scan() {
		text := bytes.TrimSpace(lines.Bytes())
		if len(text) == 0 {
			continue
		}
		filled++
		start := bytes.IndexByte(text, '{')
		if start < 0 {
			continue
		}
		var line struct {
			api.Ending
			// A record of the call log has an event, and a message of the agent a msg.
			Event, Msg any
		}
		switch err := json.Unmarshal(text[start:], &line); {
		case line.Version > api.Version:
			understood++
			s.Newer++
		case err == nil && isEnding(line.Ending):
			understood++
			visit(line.Ending)
		case line.Msg != nil:
			understood++
		case line.Event != nil:
			records++
		default:
			s.Damaged++
		}
	}
	switch {
	case lines.Err() != nil:
		return lines.Err()
	case understood == 0 && records > 0:
		return errors.New("it is a call log: give its folder")
	case understood == 0 && filled > 0:
		return errNoEndings
	}
	return nil
}
