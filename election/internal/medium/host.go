package medium

import (
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/life"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// Host is the rest of the election, as a medium sees it.
type Host struct {
	Clock    *timing.Clock
	Catalog  *catalog.Catalog
	Peers    *peers.Table
	Life     *life.Life
	Claims   Claims
	Reports  Reports
	Reach    Reach
	Patience Patience
}

// Claims answers questions about this host's claims.
type Claims interface {
	// State is that of the claim on e, or Unclaimed.
	State(e *catalog.Entry) record.ClaimState
	// Counter is that of the claim on e. Claims that were opened together share it. It
	// is drawn again when a check ends, and is 0 while a claim is only adopted.
	Counter(e *catalog.Entry) uint64
	// Unproven reports whether the claim on e was made with no proof that its site works.
	Unproven(e *catalog.Entry) bool
	// Outranked reports whether a member has a better claim on e than this host.
	Outranked(e *catalog.Entry) bool
	// Holding is how many addresses the kernel may have, as of the last decision.
	Holding() int
	// Undecided reports whether there is news that the answers above do not show yet.
	Undecided() bool
}

// Reports takes what a medium has found. It may call the medium back before it returns.
// A report about a claim that has moved on meanwhile is ignored.
type Reports interface {
	// Free ends the checks of these addresses, which are sorted: nobody has them. A claim
	// that is still Probing afterwards must be reported again in a later step.
	Free(entries []*catalog.Entry)
	// Blocked ends a check: another machine has the address. It is repeated if more is
	// learnt of that machine.
	Blocked(e *catalog.Entry, by Blocker)
	// Unblocked says that the machine which blocked these addresses no longer has them.
	Unblocked(addrs []Unblocked)
	// Advertised says that the network has been told of e.
	Advertised(e *catalog.Entry)
	// Proven says that the site of these claims has worked for long enough to show any rival.
	Proven(entries []*catalog.Entry)
	// Yield gives up e, in a conflict that gossip could not settle.
	Yield(e *catalog.Entry)
	// Kept says that this host won such a conflict, over these sorted addresses.
	Kept(entries []*catalog.Entry, rival string, began timing.Instant)
	// Reconsider asks for a new decision.
	Reconsider()
	// CandidatesChanged says that hosts may, for a moment, disagree on the candidates.
	CandidatesChanged()
}

// Unblocked is an address whose blocker has gone.
type Unblocked struct {
	Entry *catalog.Entry
	Loss  Loss
}

// Reach takes news of where this host can put addresses.
type Reach interface {
	// Reassess asks for the addresses to be located again.
	Reassess()
	// SiteChanged says that what the kernel refused at a site may work now.
	SiteChanged(s Site)
	// Drained reports whether an operator wants every address off this host.
	Drained() bool
}

// Patience takes news of a slow network.
type Patience interface {
	// SlowPath says that the way to p has this round trip, and has had it for a while. On
	// peers.Slow, a medium says so unless it finds that only a daemon is slow.
	SlowPath(p *peers.Member, roundTrip time.Duration)
	// AnsweredLate says that p was found lost, under the failover time waited, while its
	// kernel's answer was on the way.
	AnsweredLate(p *peers.Member, waited, roundTrip time.Duration)
}
