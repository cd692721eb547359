//go:build tools

package e2e

import (
	"syscall"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestThousandsResolveBehindSnooping(t *testing.T) {
	s := newSite(t, 4096, 0)
	// By then the switch has forgotten whatever the holder's kernel does not report.
	const queries = lab.MembershipLasts + 500*time.Millisecond

	s.holder.Freeze()
	time.Sleep(queries)
	s.wantResolved("while the daemon is stalled", s.holder)
	s.holder.Thaw()

	s.holder.Signal(syscall.SIGUSR2)
	lab.Eventually(t, "the daemon to exit for a restart", func() bool { return !s.holder.Daemon().Running() })
	time.Sleep(queries)
	s.wantResolved("between two processes", s.holder)
	s.holder.Start()
	s.wantResolved("after adoption", s.holder)
	lab.Hosts{s.holder, s.standby}.WaitJoined()

	announced := s.client.Sniff()
	s.holder.Cut()
	lab.Eventually(t, "the standby's first announcement of the last address", func() bool {
		return len(announced.Frames(func(f lab.Frame) bool {
			return f.Announces(s.addrs[4095]) && f.Src.String() == s.standby.MAC().String()
		})) > 0
	})
	announced.Stop()
	s.wantResolved("after a failover", s.standby)

	s.standby.Stop()
	s.wantNothingLeft(s.standby)
}
