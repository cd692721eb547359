package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"

	"vipd/internal/lab"
)

func TestAFirewallFlushMovesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, 64, 100*time.Millisecond)
	observer := s.Observe(s.addrs...)
	for range 5 {
		s.holder.Nftables((*nftables.Conn).FlushRuleset)
		flushed, sniffer := time.Now(), s.client.Sniff()
		var answers []lab.Frame
		lab.Within(t, 2*time.Second, "an answer", func() bool {
			s.solicit(s.addrs[:1])
			answers = sniffer.Frames(func(f lab.Frame) bool {
				return f.Kind == lab.Advertisement && f.To == s.client.Addr6() && f.Target == s.addrs[0]
			})
			return len(answers) > 0
		})
		sniffer.Stop()
		t.Logf("answered %v after the flush", answers[0].At.Sub(flushed))
		s.wantResolved("after a flush", s.holder)
	}
	if seen := observer.Stop(); len(seen.Changes) > 0 {
		t.Errorf("the kernels saw %v", seen)
	}
}

func TestAFlushDuringAStallEndsWithOneHolder(t *testing.T) {
	t.Parallel()
	s := newSite(t, 64, 0)
	s.holder.Freeze()
	// The signal takes a moment, in which the daemon could still put the table back.
	s.standby.WaitStatus("a silent holder", func(st lab.Status) bool { return st.Member(s.holder.Name).State == "silent" })
	s.holder.Nftables((*nftables.Conn).FlushRuleset)
	time.Sleep(time.Second) // in which the standby may take over, or not
	s.holder.Thaw()
	s.standby.WaitStatus("the old holder", func(st lab.Status) bool { return st.Member(s.holder.Name).State == "alive" })
	s.client.FlushNeighbours()
	s.client.WaitServed(s.addrs[0])
	var holder *lab.Host
	lab.Eventually(t, "one host to hold all", func() bool {
		old, other := len(s.holder.Held()), len(s.standby.Held())
		if holder = s.holder; other > 0 {
			holder = s.standby
		}
		return old+other == len(s.addrs) && min(old, other) == 0
	})
	s.wantResolved("after the stall", holder)
}

func TestDoctorAndAStopWithTheTable(t *testing.T) {
	t.Parallel()
	s := newSite(t, 64, 0)
	if got := s.holder.Vipd("doctor"); got.Code != 0 || strings.Contains(got.Stdout, "vipd-ndp") || strings.Contains(got.Stdout, "nftables") {
		t.Errorf("doctor: %v", got)
	}
	s.holder.Stop()
	s.wantResolved("after a handover", s.standby)
	s.wantNothingLeft(s.holder)
}
