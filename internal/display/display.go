// Package display puts text on a terminal. Text from pods stays text: nothing
// in it can move the cursor, change a colour or begin a line.
package display

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Text escapes whatever is not a visible character or a plain space.
func Text(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// Lines is Text for each line of a message.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Text(line)
	}
	return strings.Join(lines, "\n")
}

// Colour is an ANSI foreground colour, or weight.
type Colour int

// The colours in use.
const (
	Plain  Colour = 0
	Bold   Colour = 1
	Red    Colour = 31
	Green  Colour = 32
	Yellow Colour = 33
	Blue   Colour = 34
	Cyan   Colour = 36
)

// Printer writes lines, in colour where that is wanted.
type Printer struct {
	out      io.Writer
	coloured bool
	err      error
}

// NewPrinter uses colour only on a terminal, and never under NO_COLOR.
func NewPrinter(out io.Writer) *Printer {
	file, isFile := out.(*os.File)
	onTerminal := isFile && term.IsTerminal(int(file.Fd()))
	return &Printer{out: out, coloured: onTerminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// Painted is text that is already safe, and may have colours.
type Painted string

// Paint escapes and colours text.
func (p *Printer) Paint(colour Colour, text string) Painted {
	if text = Text(text); p.coloured && colour != Plain {
		text = fmt.Sprintf("\x1b[%dm%s\x1b[0m", colour, text)
	}
	return Painted(text)
}

// Line prints one line. Every string among args is escaped.
func (p *Printer) Line(format string, args ...any) {
	safe := make([]any, len(args))
	for i, arg := range args {
		switch arg := arg.(type) {
		case string:
			safe[i] = Text(arg)
		case error:
			safe[i] = Text(arg.Error())
		default:
			safe[i] = arg
		}
	}
	p.write(strings.TrimRight(fmt.Sprintf(format, safe...), " "))
}

// Table prints rows in aligned columns.
func (p *Printer) Table(rows [][]string) {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			_, _ = io.WriteString(table, Text(cell)+"\t")
		}
		_, _ = io.WriteString(table, "\n")
	}
	_ = table.Flush()
	for line := range strings.Lines(aligned.String()) {
		p.write(strings.TrimRight(line, " \n"))
	}
}

func (p *Printer) write(line string) {
	if p.err == nil {
		_, p.err = io.WriteString(p.out, line+"\n")
	}
}

// Err returns the first error in writing.
func (p *Printer) Err() error { return p.err }

// Span writes a duration for a person: 0.3 s, 30 s, 5m10s, 292 years.
func Span(d time.Duration) string {
	const year = 365 * 24 * time.Hour
	switch {
	case d >= 2*year:
		return fmt.Sprintf("%d years", d/year)
	case d >= 5*time.Minute:
		return d.Round(time.Second).String()
	}
	return strconv.FormatFloat(max(d, 0).Round(100*time.Millisecond).Seconds(), 'f', -1, 64) + " s"
}

// Bytes writes a size as a pod's spec does: 64Mi.
func Bytes(n int64) string { return resource.NewQuantity(n, resource.BinarySI).String() }

// Time writes a time for a person, in the local zone.
func Time(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }

// Count writes a number and its noun: 1 request, 2 processes.
func Count[N int | int64](n N, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "s"):
		noun += "es"
	default:
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
