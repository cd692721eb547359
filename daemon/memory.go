package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Go lets any heap grow to 4 MiB, which is mostly garbage in a small cluster. A small heap
// is collected in a millisecond, so it gets less room. A larger one gets Go's usual room,
// so that collections do not slow a failover of many addresses.
const (
	smallHeap    = 2 << 20
	smallPercent = 25
	usualPercent = 100
)

// An idle daemon would keep the garbage of a large file for minutes. It is freed this long after the reading.
const tidyAfter = 3 * time.Second

// keepHeapSmall sets the collector's target, now and after each collection. It leaves the operator's settings alone.
func keepHeapSmall() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		followHeap(usualPercent)
	}
}

func followHeap(current int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	wanted := usualPercent
	if live[0].Value.Uint64() < smallHeap {
		wanted = smallPercent
	}
	if wanted != current {
		debug.SetGCPercent(wanted)
	}
	// The next collection frees this object. A pointer is never packed together with others.
	runtime.AddCleanup(new(*byte), followHeap, wanted)
}
