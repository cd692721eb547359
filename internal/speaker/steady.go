package speaker

import (
	"time"

	"vipd/election"
)

const (
	// fallTogether covers the sessions that one fault of a router ends, on all hosts.
	fallTogether = 100 * time.Millisecond
	// riseTogether is a little more than the longest pause between two tries of vipd-bgp.
	riseTogether = 2500 * time.Millisecond
)

// Steady keeps a router's restart from sending addresses to and fro. Its sessions end, and come
// back, one after another. While more may follow, a family that is down counts as unknown: the
// host takes nothing new, and gives nothing up. The zero value is ready for use.
type Steady struct{ ipv4, ipv6 steadyFamily }

type steadyFamily struct {
	state election.SessionState // as last told
	wasUp bool
	until time.Time // it counts as unknown
}

// Verdict takes a Watch's verdict, and returns the one for the election. If that will change by
// itself, it also says how soon.
func (s *Steady) Verdict(now time.Time, of election.SessionsChanged) (verdict election.SessionsChanged, again time.Duration) {
	rose4, rose6 := s.ipv4.follow(now, of.IPv4.State), s.ipv6.follow(now, of.IPv6.State)
	if rose4 && s.ipv6.wasUp && s.ipv6.state == election.SessionsDown {
		s.ipv6.until = now.Add(riseTogether)
	}
	if rose6 && s.ipv4.wasUp && s.ipv4.state == election.SessionsDown {
		s.ipv4.until = now.Add(riseTogether)
	}
	soften := func(f steadyFamily, sessions election.Sessions) election.Sessions {
		left := f.until.Sub(now)
		if sessions.State != election.SessionsDown || left <= 0 {
			return sessions
		}
		if again == 0 || left < again {
			again = left
		}
		return election.Sessions{State: election.SessionsUnknown}
	}
	verdict = election.SessionsChanged{IPv4: soften(s.ipv4, of.IPv4), IPv6: soften(s.ipv6, of.IPv6)}
	return verdict, again
}

// follow reports whether the family has come back.
func (f *steadyFamily) follow(now time.Time, state election.SessionState) (rose bool) {
	rose = f.state == election.SessionsDown && state == election.SessionsUp
	if f.state == election.SessionsUp && state == election.SessionsDown {
		f.until = now.Add(fallTogether)
	}
	f.state, f.wasUp = state, f.wasUp || state == election.SessionsUp
	return rose
}
