package cli

import (
	"context"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/journal"
)

const (
	// sortWindow is how many later lines a record may be written after and still be printed in its place.
	sortWindow = 5000
	// followDelay is how old a record must be for --follow to print it. An exit
	// is on record about a second after it happened.
	followDelay = 2 * time.Second
	followEvery = 200 * time.Millisecond
)

// LogPrinter prints records in the order of their times. The log is in the order
// in which crishim learned of them, which for an exit or a sleep hook is later.
type LogPrinter struct {
	print   func([]journal.Record) error
	waiting []journal.Record
}

// Add takes the next record.
func (o *LogPrinter) Add(r journal.Record) error {
	if o.waiting = append(o.waiting, r); len(o.waiting) < 2*sortWindow {
		return nil
	}
	return o.printWhile(func(i int) bool { return i < sortWindow })
}

// Flush prints all that waits.
func (o *LogPrinter) Flush() error { return o.printWhile(func(int) bool { return true }) }

// printWhile sorts what waits, and prints its start.
func (o *LogPrinter) printWhile(due func(i int) bool) error {
	slices.SortStableFunc(o.waiting, func(a, b journal.Record) int { return a.Time.Compare(b.Time) })
	n := 0
	for n < len(o.waiting) && due(n) {
		n++
	}
	err := o.print(o.waiting[:n])
	o.waiting = slices.Delete(o.waiting, 0, n)
	return err
}

// Follow calls read for more records until ctx ends.
func (o *LogPrinter) Follow(ctx context.Context, read func() error) error {
	for {
		if err := read(); err != nil {
			return err
		}
		now := time.Now()
		if err := o.printWhile(func(i int) bool { return now.Sub(o.waiting[i].Time).Abs() >= followDelay }); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return o.Flush()
		case <-time.After(followEvery):
		}
	}
}
