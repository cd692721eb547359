package segment

import (
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// senders tells which member a frame is from, and whether that member's daemon lives.
type senders struct {
	*shared
	// undefended is since when a member's kernel has answered for virtual addresses
	// with no sign of its daemon.
	undefended map[*peers.Member]timing.Instant
}

func newSenders(sh *shared) *senders {
	return &senders{shared: sh, undefended: map[*peers.Member]timing.Instant{}}
}

// owner is the member that uses mac, or nil. Of several, it is the one heard last.
func (s *senders) owner(mac record.MAC) *peers.Member {
	var found *peers.Member
	for _, p := range s.Peers.Others() {
		uses := p.Record() != nil && p.Record().HasMAC(mac)
		if uses && (found == nil || p.Confirmed() > found.Confirmed()) {
			found = p
		}
	}
	return found
}

// answered takes an answer or a defence. virtual says that it is about a virtual address.
func (s *senders) answered(f Frame, virtual bool) {
	p := s.owner(f.Peer)
	if p == nil {
		return
	}
	s.Peers.KernelAnswered(p)
	if f.Kind == Defence {
		s.reset(p)
	} else if virtual && s.undefended[p] == timing.Never {
		s.undefended[p] = s.Clock.Now()
	}
}

// reset follows a sign of life from p's daemon, or p's end as a member.
func (s *senders) reset(p *peers.Member) { delete(s.undefended, p) }

// pastLease reports whether p's kernel has seemed to answer, without its daemon, for
// longer than its lease allows. Then a proxy is answering, or another of its links.
func (s *senders) pastLease(p *peers.Member) bool {
	since, ok := s.undefended[p]
	return ok && p.Silent() && s.Clock.Since(since) > p.Record().Lease+timing.ExpirySlack
}
