// Package medium is the seam between who should hold an address, which package
// claims decides, and how the network learns of it. Each group has one Medium.
// Package segment is the one for ARP and NDP, and package routed the one for routes.
//
// A medium is called only from within a step. It answers later, through Reports.
package medium

import (
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/lease"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// Medium is one way to make addresses reachable.
type Medium interface {
	Locator
	Checker
	Watcher
	Advertiser
	Stepper
}

// Locator knows where this host can put addresses.
type Locator interface {
	// Locate fills in a Location for every address of the medium's groups. When the
	// answers may have changed, the medium calls Reach.Reassess.
	Locate(groups []*catalog.Group, into Locations)
	// SiteOf finds the site of a binding that an earlier process left. It is nil for another medium's.
	SiteOf(b lease.Binding) Site
	// Open says that this host has a new claim on e, at the given site. It comes before
	// any other call about that claim. An adopted claim is Held at once, and gets no
	// Advertise: Readvertise follows once the members are known not to dispute it.
	Open(e *catalog.Entry, at Site)
	// Unproven reports whether the site of this host's claim on e only counts as working,
	// with no proof. A claim that is made then loses every conflict, until Reports.Proven.
	Unproven(e *catalog.Entry) bool
}

// Checker finds out whether another machine has an address, before this host takes it.
type Checker interface {
	// Check begins to ask, and ends in Reports.Free or Reports.Blocked. If the address
	// is free because a member was lost, lost is that member.
	//
	// Silence counts only while the site is shown to work. Two hosts that check at once,
	// and cannot gossip, must not both find the address free. A check must find any
	// kernel that has the address, even if its daemon stalled before Advertise.
	Check(e *catalog.Entry, lost *peers.Member)
	// Recheck asks the members about the answer that blocks e.
	Recheck(e *catalog.Entry)
	// Disproved reports whether that answer has turned out to be false. A medium that gets
	// no false answers may always say no.
	Disproved(e *catalog.Entry) bool
}

// Watcher finds out whether a silent member's kernel still has its addresses. Only
// its word frees them. When that word changes, it calls Reports.Reconsider.
//
// It tells the peers' table what it finds, with KernelAnswered and KernelSilent, and may
// share that with other hosts, with Tell and Vouch. It forgets a loss when the member's
// daemon answers again.
type Watcher interface {
	// Watch replaces what is watched. It must not keep w. The medium also watches, by
	// itself, whoever blocks a claim of this host.
	Watch(w Watchlist)
	// Lost reports whether p has been found to have lost any of its addresses.
	Lost(p *peers.Member) bool
	// Loss reports whether p has been found to have lost e, and how.
	Loss(p *peers.Member, e *catalog.Entry) (Loss, bool)
}

// Advertiser sends clients to this host.
type Advertiser interface {
	// Prepare says that the claim on e is to serve. It comes with the order to add the
	// address, and again if a departure is called off.
	Prepare(e *catalog.Entry)
	// Generation is what the record says of the claim on e, in the field of that name.
	Generation(e *catalog.Entry) uint64
	// Advertise tells the network of an address that the kernel has just got. It ends
	// in Reports.Advertised.
	Advertise(e *catalog.Entry)
	// Acquired says that these addresses, all advertised, are now held.
	Acquired(entries []*catalog.Entry)
	// Readvertise follows a change of claims that may have sent clients elsewhere. A heal
	// is no such change: the medium hears of it as peers.RanApart.
	Readvertise(entries []*catalog.Entry)
	// Overlap is how long after a successor serves this host must go on doing so.
	Overlap() time.Duration
	// Retreat stops sending clients to e, which the kernel still has. It returns when the last
	// of them will have come. To repeat it changes nothing.
	Retreat(e *catalog.Entry) timing.Instant
	// Withdraw says that this host is giving up its claim on e. It comes once for each
	// Open, even if nothing was advertised. In a handover it comes with the order to
	// remove the address, when the successor already serves.
	Withdraw(e *catalog.Entry)
}

// Stepper is a medium's share in each step, in this order.
type Stepper interface {
	// Stalled says that this process has not run for the given time.
	Stalled(stall time.Duration)
	// Hear takes news of the members, as it arises.
	Hear(n peers.News)
	// Observe runs the timers whose results the decision needs.
	Observe()
	// Act carries out what was decided.
	Act()
}

// Site is a place for addresses on this host, such as a link. Sites compare with ==.
type Site interface {
	// Name is what records call it.
	Name() string
	// Up reports whether the network can be asked through it.
	Up() bool
	// Gone reports whether the host no longer has it.
	Gone() bool
}

// Location is where this host would put an address.
type Location struct {
	Site    Site // nil if there is none
	Binding lease.Binding
	Trouble record.Reason // why it cannot
}

// Locations has the location of each address of the file.
type Locations map[*catalog.Entry]Location

// Watchlist is what other members claim, among the addresses whose site is up.
type Watchlist struct {
	// Claimed has every firm claim. A loss is remembered while its claim is listed here.
	Claimed []Claimed
	// InTheWay are those of them that keep this host from the address, or that share an anycast
	// address, in the order of the addresses. Only these are worth asking about.
	InTheWay []Claimed
}

// Claimed is a member's claim on one address.
type Claimed struct {
	Entry *catalog.Entry
	By    *peers.Member
	Claim *record.Claim
}

// Loss is the finding that an address is no longer where it was.
type Loss struct {
	Cause    record.Cause
	From     string         // who had it
	LastSign timing.Instant // when that machine last answered
	// Certain says that the medium has only just found the address free, and has seen
	// no sign that another host is taking it. So a Check would tell nothing new.
	// Without it a Check follows, and adds to the outage.
	Certain bool
}

// Blocker is the machine that answers for an address that a host wanted. The claims
// only compare it, and pass it on to the record and the view.
type Blocker struct {
	MAC      record.MAC
	Defended bool          // it runs vipd
	Host     record.HostID // instead of a MAC, across routers
}

// BlockerOf reads the blocker from a member's claim.
func BlockerOf(c *record.Claim) Blocker { return Blocker{c.Blocker, c.Defended, c.DefendedBy} }

// Describe writes b into a claim of this host's record.
func (b Blocker) Describe(c *record.Claim) {
	c.Blocker, c.Defended, c.DefendedBy = b.MAC, b.Defended, b.Host
}
