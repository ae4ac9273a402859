// Package manifest finds the workloads in Kubernetes manifests, and the lines that their parts are on.
package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/yaml"
)

// maxBytes is many times the manifests of a large cluster.
const maxBytes = 256 << 20

// File is what one file or stream has.
type File struct {
	Workloads []Workload
	// Objects counts the Kubernetes objects of any kind.
	Objects int
	// Faults are of the parts that could not be read. The others were.
	Faults []Fault
}

// Fault is something wrong on a line.
type Fault struct {
	Line int
	Text string
}

// Read reads YAML or JSON as kubectl does, but has a fault for objects that run together. Objects that make no pods are passed over.
func Read(in io.Reader) (File, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxBytes+1))
	if err != nil {
		return File{}, err
	} else if len(data) > maxBytes {
		return File{}, fmt.Errorf("it is larger than %d MiB", maxBytes>>20)
	}
	var file File
	for _, doc := range split(plainLines.Replace(string(data))) {
		var value any
		if err := yaml.Unmarshal([]byte(doc.text), &value, useNumber); err != nil && json.Unmarshal([]byte(doc.text), &value) != nil {
			file.Faults = append(file.Faults, doc.syntaxFault(err))
			continue
		}
		whole := part{doc: doc, value: value}
		file.add(whole, "")
		if fault, found := doc.restFault(); found && (whole.fields() != nil || whole.list() != nil) {
			file.Faults = append(file.Faults, fault)
		}
	}
	return file, nil
}

// plainLines also drops the marks of UTF-8 that joined files have in their middle.
var plainLines = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "")

func useNumber(decoder *json.Decoder) *json.Decoder {
	decoder.UseNumber()
	return decoder
}

// separator stands between two documents.
var separator = regexp.MustCompile(`(?m)^(---|\.\.\.)([ \t]+|$)`)

func split(text string) (docs []*document) {
	line := 1
	for _, piece := range separator.Split(text, -1) {
		for _, text := range splitJSON(piece) {
			docs = append(docs, &document{text: text, firstLine: line})
			line += strings.Count(text, "\n")
		}
	}
	return docs
}

// splitJSON cuts a stream of JSON values, as jq prints them. Any other text stays whole.
func splitJSON(text string) (values []string) {
	decoder := json.NewDecoder(strings.NewReader(text))
	for from := int64(0); ; from = decoder.InputOffset() {
		if err := decoder.Decode(new(json.RawMessage)); errors.Is(err, io.EOF) {
			return append(values, text[from:])
		} else if err != nil {
			return []string{text}
		}
		values = append(values, text[from:decoder.InputOffset()])
	}
}

var yamlError = regexp.MustCompile(`(?s)^.*?yaml: (?:line (\d+): )?(.*)`)

func (d *document) syntaxFault(err error) Fault {
	if at := strings.Index(d.text, "{{"); at >= 0 && unrendered.MatchString(d.text) {
		return Fault{d.firstLine + strings.Count(d.text[:at], "\n"), "this is a template that has not been rendered; give what `helm template` prints"}
	}
	line, text := d.lineOf(nil), err.Error()
	if match := yamlError.FindStringSubmatch(text); match != nil {
		if n, err := strconv.Atoi(match[1]); err == nil {
			line = d.firstLine + n - 1
		}
		text = match[2]
	}
	return Fault{line, fmt.Sprintf("this is not valid YAML or JSON: %.200s", text)}
}

// unrendered is an action of a Go template that stands where YAML cannot have it.
var unrendered = regexp.MustCompile(`(?m)^[ \t]*(- |[-\w./]+: )?\{\{`)
