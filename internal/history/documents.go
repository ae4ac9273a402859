package history

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/crishim/crishim/internal/api"
)

// documentStart is that of an array of objects, an indented object or a Kubernetes object. No line of a log starts so.
var documentStart = regexp.MustCompile(`^\s*(\[\s*[{\]]|\{[ \t\r]*\n|\{\s*"(apiVersion|kind|items|metadata|ending)")`)

// read visits the endings in lines of a log, or in JSON documents.
func (s *Sources) read(in io.Reader, visit func(api.Ending)) error {
	text := bufio.NewReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	if start, _ := text.Peek(256); !documentStart.Match(start) {
		return s.ReadLines(text, visit)
	}
	d := documents{Decoder: json.NewDecoder(text), sources: s, visit: visit}
	for {
		first, err := d.Token()
		switch {
		case errors.Is(err, io.EOF) && d.others > 0 && d.endings == 0:
			return cmp.Or(d.damage, errNoEndings)
		case errors.Is(err, io.EOF):
			s.Damaged += d.others
			return nil
		case err == nil:
			err = d.readValue(first)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errors.New("its JSON is cut short")
		} else if err != nil {
			return fmt.Errorf("its JSON is damaged near byte %d: %w", d.InputOffset(), err)
		}
	}
}

// documents reads endings and PodEndings, alone, in arrays or in a List's items. It holds one at a time.
type documents struct {
	*json.Decoder
	sources         *Sources
	visit           func(api.Ending)
	endings, others int
	// damage is what is wrong with the first of the others that was meant to be an ending.
	damage error
}

// readValue reads on from a value's first token.
func (d *documents) readValue(first json.Token) error {
	switch first {
	case json.Delim('['):
		for d.More() {
			if err := d.readNext(); err != nil {
				return err
			}
		}
	case json.Delim('{'):
		if err := d.readFields(); err != nil {
			return err
		}
	default:
		d.others++
		return nil
	}
	_, err := d.Token()
	return err
}

func (d *documents) readNext() error {
	var item json.RawMessage
	err := d.Decode(&item)
	if err == nil {
		d.take(item)
	}
	return err
}

func (d *documents) readFields() error {
	fields, isList := map[string]json.RawMessage{}, false
	for d.More() {
		key, err := d.Token()
		if err != nil {
			return err
		}
		if key == "items" {
			var first json.Token
			if first, err = d.Token(); err == nil && first != nil {
				err = d.readValue(first)
			}
			isList = true
		} else {
			var value json.RawMessage
			err = d.Decode(&value)
			fields[fmt.Sprint(key)] = value
		}
		if err != nil {
			return err
		}
	}
	if isList {
		return nil
	}
	whole, err := json.Marshal(fields)
	d.take(whole)
	return err
}

func (d *documents) take(data []byte) {
	var object struct {
		api.Ending
		Kept *api.Ending `json:"ending"`
	}
	err := json.Unmarshal(data, &object)
	if object.Kept != nil {
		object.Ending, d.sources.ReadPodEndings = *object.Kept, true
	}
	switch {
	case object.Version > api.Version:
		d.endings++
		d.sources.Newer++
	case err == nil && isEnding(object.Ending):
		d.endings++
		d.visit(object.Ending)
	default:
		if d.others++; d.damage == nil && err != nil && (object.Kept != nil || object.Pod != "") {
			d.damage = fmt.Errorf("an ending in it is damaged: %w", err)
		}
	}
}
