package priority

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// turns keeps the starts of processes out of the daemon's way. A start holds one of Go's
// processors until the child has called exec (vfork), and on a busy host the child waits
// long for a CPU. So starts go one at a time, and never have the only processor.
type turns struct {
	waiting atomic.Int32

	mu    sync.Mutex
	added bool // the second processor is for the starts
}

var starts turns

func (t *turns) begin() {
	t.waiting.Add(1)
	t.mu.Lock()
	t.waiting.Add(-1)
	if runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
		t.added = true
	}
}

// end gives the processor back after the last start: with two, each packet wakes more threads.
func (t *turns) end() {
	defer t.mu.Unlock()
	if t.added && t.waiting.Load() == 0 {
		runtime.GOMAXPROCS(1)
		t.added = false
	}
}
