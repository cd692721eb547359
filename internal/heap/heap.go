// Package heap sets how far the heap may grow before its garbage is collected.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	goDefault = 100
	// busyRate is the bytes of garbage a second from which frequent collections cost real time.
	busyRate = 2 << 20
)

// roomFor returns GOGC for a heap with so many bytes in use, which grows by so many a second.
func roomFor(live uint64, rate float64) (percent int) {
	switch {
	case live < 2<<20 && rate < busyRate:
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
		follow(reading{percent: goDefault, at: time.Now()})
	}
}

// reading is what follow found last.
type reading struct {
	percent   int
	allocated uint64 // bytes, since the start
	at        time.Time
}

func follow(last reading) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(samples)
	now := reading{allocated: samples[1].Value.Uint64(), at: time.Now()}
	rate := float64(now.allocated-last.allocated) / now.at.Sub(last.at).Seconds()
	if now.percent = roomFor(samples[0].Value.Uint64(), rate); now.percent != last.percent {
		debug.SetGCPercent(now.percent)
	}
	// The next collection frees this object. A pointer is never packed together with others.
	runtime.AddCleanup(new(*byte), follow, now)
}
