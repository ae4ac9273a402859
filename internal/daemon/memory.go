package daemon

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// gcPercent is how far garbage may pile up, as a share of the live heap and
	// the stacks. When many pods end at once, their stacks outweigh that heap.
	gcPercent = 50
	// softLimit makes the collector work harder while many large replies pass at
	// once, where it would otherwise let the heap grow by half. More is taken if it is needed.
	softLimit = 160 << 20
	// usualHeap is more than a full node needs between large replies.
	usualHeap = 40 << 20
	// usualGrowth is more than the garbage that it collects by itself.
	usualGrowth = 16 << 20
	trimEvery   = 15 * time.Second
)

// TuneRuntime suits the Go runtime to a process that mostly hands one call from
// goroutine to goroutine, where a second P only adds wake-ups, and whose memory
// comes in bursts. The environment wins. It goes on returning memory until ctx ends.
func TuneRuntime(ctx context.Context) {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(softLimit)
	}
	go func() {
		for kept := uint64(0); ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(trimEvery):
				if heapBytes() > min(usualHeap, kept+usualGrowth) {
					trimHeap()
					kept = heapBytes()
				}
			}
		}
	}()
}

// trimHeap returns what a burst left behind. gRPC keeps its buffers in pools
// that only two collections empty, and an idle process collects every two minutes.
func trimHeap() {
	runtime.GC()
	debug.FreeOSMemory()
}

// heapBytes is the heap that the system has not been given back.
func heapBytes() uint64 {
	held := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}}
	metrics.Read(held)
	return held[0].Value.Uint64() + held[1].Value.Uint64()
}
