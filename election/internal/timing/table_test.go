package timing

import (
	"testing"
	"time"
)

func table(failover time.Duration, others int) *Table {
	t := &Table{}
	t.Configure(failover, 10*time.Second)
	t.Resize(others)
	return t
}

var failovers = []time.Duration{24 * ms, 240 * ms, 1200 * ms, time.Minute}

// A holder is lost just before a ping at best, and just after an answer at worst.
func TestSilenceAndARoundStayUnderFailoverInAnyCluster(t *testing.T) {
	for _, f := range failovers {
		for _, others := range []int{1, 500} {
			tb := table(f, others)
			patience := tb.Heartbeat(true).Patience
			wantDuration(t, "the shortest outage", patience+tb.Round(), f*7/12)
			wantDuration(t, "the longest outage", 2*patience+tb.Round(), f*10/12)
		}
	}
}

func TestAHostThatIsToldAfterThreeProbesEndsItsRoundWithTheWatcher(t *testing.T) {
	for _, f := range failovers {
		tb := table(f, 2)
		wantDuration(t, "its end", tb.Round()*3/12+tb.HintedRound(), tb.Round())
	}
}

func TestAnUnansweredPingIsRepeatedTwiceWithinOurPatience(t *testing.T) {
	for _, f := range failovers {
		if h := table(f, 2).Heartbeat(true); h.FirstRetry()+h.Retry() >= h.Patience {
			t.Errorf("with failover %v, the second repeat comes too late", f)
		}
	}
}

func TestAllAreToldOfASilenceBeforeTheMemberIsAway(t *testing.T) {
	for _, f := range failovers {
		if h := table(f, 2).Heartbeat(true); h.TellAfter() <= h.Patience || h.AwayAfter() <= h.TellAfter() {
			t.Errorf("silent after %v, told after %v, away after %v", h.Patience, h.TellAfter(), h.AwayAfter())
		}
	}
}

func TestTheTableKeepsToTheDocumentedTimes(t *testing.T) {
	small, slow, crowd := table(240*ms, 15), table(3*time.Second, 15), table(240*ms, 32)
	for _, tc := range []struct {
		what      string
		got, want time.Duration
	}{
		{"a reply's life", small.DisconnectAfter(), 2 * time.Second},
		{"a reply's life with a long failover", slow.DisconnectAfter(), 6 * time.Second},
		{"the wait for starting hosts", small.SettleLimit(), 3 * time.Second},
		{"the wait for two crowds", crowd.SettleLimit(), 9 * time.Second},
		{"the time to probe for an address", small.ProbeWindow(), 80 * ms},
		{"the refresh while apart", small.RefreshWhileApart(10, 10), 4 * time.Second},
		{"the same for 160 addresses in a crowd", crowd.RefreshWhileApart(5, 160), 10 * time.Second},
		{"the lease for a quick round", small.LeaseFor(600 * ms), 10 * time.Second},
		{"the lease for 15 slow rounds", small.LeaseFor(time.Second), 20 * time.Second},
		{"the first hold-back", HoldBack(0), 5 * time.Second},
		{"the third hold-back", HoldBack(2), 20 * time.Second},
		{"the longest hold-back", HoldBack(1000), 5 * time.Minute},
	} {
		wantDuration(t, tc.what, tc.got, tc.want)
	}
}
