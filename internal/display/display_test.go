package display

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"
)

func TestTextFromPodsStaysText(t *testing.T) {
	const hostile, safe = "é\x1b[2J\r\n\t\u202e\u009b%s", `é\x1b[2J\r\n\t\u202e\u009b%s`
	var out strings.Builder
	p := NewPrinter(&out)
	p.Line("%s %v %s", hostile, errors.New(hostile), p.Paint(Red, hostile))
	p.Table([][]string{{hostile, "end"}})
	if want := safe + " " + safe + " " + safe + "\n" + safe + "  end\n"; out.String() != want || p.Err() != nil {
		t.Errorf("printed %q, %v", out.String(), p.Err())
	}
}

func TestSpan(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Second: "0 s", 340 * time.Millisecond: "0.3 s", 30 * time.Second: "30 s", 310 * time.Second: "5m10s", math.MaxInt64: "292 years",
	} {
		if got := Span(d); got != want {
			t.Errorf("%v: %s, want %s", d, got, want)
		}
	}
}

func TestJSONHasNoRawControl(t *testing.T) {
	var out strings.Builder
	if err := NewJSONEncoder(&out).Encode("é\x1b\x7f\u009b"); err != nil || out.String() != `"é\u001b\u007f\u009b"`+"\n" {
		t.Errorf("%v: %q", err, &out)
	}
}
