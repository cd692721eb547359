package timing

import "time"

// lastingSamples is how many slow round trips in a row make a slow path.
const lastingSamples = 3

// Meter finds the round trip of one path. A slow sample may only show that a daemon
// stalled, or that a packet was lost. So, as in CoDel (RFC 8289), a path is as slow as
// the quickest of its samples over some time. The zero Meter has measured nothing.
type Meter struct {
	roundTrip time.Duration
	last      time.Duration // sample

	// The slow samples since the last result.
	samples int
	firstAt Instant
	least   time.Duration
}

// Add takes a sample, and reports whether the path has just been found slow.
func (m *Meter) Add(c *Clock, sample time.Duration) (slow bool) {
	if sample <= c.QuickRoundTrip() {
		*m = Meter{roundTrip: sample, last: sample}
		return false
	}
	if m.samples == 0 {
		m.firstAt, m.least = c.Now(), sample
	}
	m.samples, m.least, m.last = m.samples+1, min(m.least, sample), sample
	if m.samples < lastingSamples || c.Since(m.firstAt) < LastingDelay {
		return false
	}
	*m = Meter{roundTrip: m.least, last: sample}
	return true
}

// RoundTrip is the last result.
func (m *Meter) RoundTrip() time.Duration { return m.roundTrip }

// Last is the last sample.
func (m *Meter) Last() time.Duration { return m.last }

// NextAnswer is how long to allow for an answer, after one that took the given time. A slow
// one may be from a queue that has grown since.
func (t *Table) NextAnswer(last time.Duration) time.Duration {
	if last <= t.QuickRoundTrip() {
		return 0
	}
	return min(3*last, t.failover)
}
