// Package heap sets how far the heap may grow before its garbage is collected.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const goDefault = 100

// roomFor returns GOGC for a heap with so many bytes in use.
func roomFor(live uint64) (percent int) {
	switch {
	case live < 2<<20:
		// Go would let it grow to 4 MiB, mostly with garbage. A collection takes a millisecond.
		return 25
	case live < 64<<20:
		// Collections must not slow a failover of thousands of addresses.
		return goDefault
	default:
		// Such as while a huge file is read.
		return 40
	}
}

// Tune sets the collector's target, now and after each collection. It leaves the operator's settings alone.
func Tune() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		follow(goDefault)
	}
}

func follow(current int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	wanted := roomFor(live[0].Value.Uint64())
	if wanted != current {
		debug.SetGCPercent(wanted)
	}
	// The next collection frees this object. A pointer is never packed together with others.
	runtime.AddCleanup(new(*byte), follow, wanted)
}
