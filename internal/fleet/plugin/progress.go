package plugin

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// progress counts the nodes that have been asked: in place on a terminal, and else in a line now and then.
type progress struct {
	out        io.Writer
	onTerminal bool
	stopped    chan struct{}
	showing    sync.WaitGroup

	mu         sync.Mutex
	asked, all int
	// shown is the count in the last line, plus one.
	shown int
}

func startProgress(out io.Writer, all int, shown bool) *progress {
	file, isFile := out.(*os.File)
	p := &progress{out: out, onTerminal: shown && isFile && term.IsTerminal(int(file.Fd())), all: all, stopped: make(chan struct{})}
	every := 2 * time.Second
	if p.onTerminal {
		every = 200 * time.Millisecond
	}
	p.showing.Go(func() {
		for shown {
			select {
			case <-p.stopped:
				return
			case <-time.After(every):
				p.show()
			}
		}
	})
	return p
}

func (p *progress) show() {
	p.mu.Lock()
	defer p.mu.Unlock()
	end := "\n"
	if p.onTerminal {
		end = "\r"
	} else if p.shown > p.asked {
		return
	}
	p.shown = p.asked + 1
	_, _ = fmt.Fprintf(p.out, "crishim: asked %d of %d nodes%s", p.asked, p.all, end)
}

// finish counts a node. say may write lines meanwhile.
func (p *progress) finish(say func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked++
	p.erase()
	say()
}

func (p *progress) erase() {
	if p.onTerminal {
		_, _ = io.WriteString(p.out, "\x1b[K")
	}
}

func (p *progress) stop() {
	close(p.stopped)
	p.showing.Wait()
	p.erase()
}
