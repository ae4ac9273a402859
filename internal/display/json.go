package display

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"unicode/utf8"
)

// NewJSONEncoder returns an encoder that also escapes DEL and the C1 controls, which JSON
// allows as they are and a terminal obeys.
func NewJSONEncoder(out io.Writer) *json.Encoder { return json.NewEncoder(controlEscaper{out}) }

var rawControl = regexp.MustCompile(`[\x{7f}-\x{9f}]`)

// controlEscaper relies on an Encoder writing each value at once.
type controlEscaper struct{ out io.Writer }

func (c controlEscaper) Write(value []byte) (int, error) {
	_, err := c.out.Write(rawControl.ReplaceAllFunc(value, func(control []byte) []byte {
		r, _ := utf8.DecodeRune(control)
		return fmt.Appendf(nil, `\u%04x`, r)
	}))
	return len(value), err
}
