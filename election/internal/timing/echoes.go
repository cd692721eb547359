package timing

import "time"

// EchoWithin is how soon an echo must be answered. It is less than QuickRoundTrip, so a path
// that is getting slow is back on pings, which measure it, before patience has to grow.
func (t *Table) EchoWithin() time.Duration { return t.configured / 8 }

// LongestEchoPause is how seldom echoes are tried where they keep failing. Answers for that
// long make up for earlier failures.
const LongestEchoPause = time.Minute

// EchoPause follows an echo that was not answered in time. It doubles, since a firewall may
// log each echo that it drops, or allow only a few a second for all its users.
func EchoPause(last time.Duration) time.Duration {
	return min(max(2*last, time.Second), LongestEchoPause)
}

// DaemonPing is how often a watcher pings a holder whose kernel answers echoes. A dead
// daemon's addresses last for two thirds of its lease, and it must be missed before that.
func DaemonPing(lease time.Duration) time.Duration { return min(PatrolEvery, RenewEvery(lease)) }
