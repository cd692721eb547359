// Package record is what hosts say to each other: messages, and the record in
// which each host describes itself.
//
// These types travel between hosts of different releases. A field's number and
// meaning, and a constant's value, are fixed for good. Package election exports
// them, so an exported method is a promise too. What only the election needs is
// therefore a function.
package record

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// HostID identifies a host by its gossip address. Names are not used for this,
// because they get cloned and changed.
type HostID = netip.AddrPort

// MAC is an Ethernet address. The zero value means none, or broadcast.
type MAC [6]byte

func (m MAC) String() string {
	return fmt.Sprintf("%02x:%02x:%02x:%02x:%02x:%02x", m[0], m[1], m[2], m[3], m[4], m[5])
}

// IsZero reports whether m is no address.
func (m MAC) IsZero() bool { return m == MAC{} }

// Message is all that hosts say to each other. Each one is a heartbeat and an
// acknowledgement too.
type Message struct {
	From HostID `cbor:"1,keyasint"`
	// Instance tells one run of the sender's daemon from the next.
	Instance uint64 `cbor:"2,keyasint"`
	// Stamp is the sender's clock. It rises with every message, so it serves as
	// sequence number and as nonce.
	Stamp time.Duration `cbor:"3,keyasint"`
	// Echo is the newest Stamp that the sender has from instance EchoOf of the
	// receiver. It proves that the path worked both ways after that moment.
	Echo   time.Duration `cbor:"4,keyasint,omitempty"`
	EchoOf uint64        `cbor:"5,keyasint,omitempty"`
	// Version is that of the sender's record. Have is that of its copy of the
	// receiver's.
	Version uint64 `cbor:"6,keyasint,omitempty"`
	Have    uint64 `cbor:"7,keyasint,omitempty"`
	// Ask makes the message a ping.
	Ask       bool       `cbor:"8,keyasint,omitempty"`
	Record    *Record    `cbor:"9,keyasint,omitempty"`
	Suspects  []Hint     `cbor:"10,keyasint,omitempty"`
	Vouches   []Hint     `cbor:"11,keyasint,omitempty"`
	Transfers []Transfer `cbor:"12,keyasint,omitempty"`
	Search    Search     `cbor:"13,keyasint,omitzero"`
	Sighting  Sighting   `cbor:"14,keyasint,omitzero"`
	Ballot    *Ballot    `cbor:"15,keyasint,omitempty"`
	Vote      *Vote      `cbor:"16,keyasint,omitempty"`
}

// Hint says that a host has gone quiet or, as a vouch, that it has answered.
type Hint struct {
	Host HostID `cbor:"1,keyasint"`
	// Addr is the address that was probed. Without it, the hint has gone to all members.
	Addr netip.Addr `cbor:"2,keyasint,omitzero"`
	// Partial says that the host's kernel has outlived its daemon, so that its
	// addresses may expire one by one.
	Partial bool `cbor:"3,keyasint,omitempty"`
}

// Transfer asks a holder to hand addresses over.
type Transfer struct {
	From  HostID `cbor:"1,keyasint"`
	To    HostID `cbor:"2,keyasint"`
	Addrs Set    `cbor:"3,keyasint"`
	Cause Cause  `cbor:"4,keyasint"`
}

// Phase is where a daemon is in its life.
type Phase uint8

// The phases.
const (
	Running Phase = iota
	Starting
	Stopping
	Left
)

// Record is what a host says about itself. Only that host writes it, and it is
// never changed once published.
type Record struct {
	Name    string            `cbor:"1,keyasint"`
	Roles   []string          `cbor:"2,keyasint,omitempty"`
	Labels  map[string]string `cbor:"3,keyasint,omitempty"`
	Release string            `cbor:"4,keyasint,omitempty"`
	Phase   Phase             `cbor:"5,keyasint,omitempty"`
	Drained bool              `cbor:"6,keyasint,omitempty"`
	// Lease is the lease in use, which may be longer than the file's.
	Lease    time.Duration `cbor:"7,keyasint"`
	Failover time.Duration `cbor:"8,keyasint"`
	Links    []LinkRecord  `cbor:"9,keyasint,omitempty"`
	Groups   []GroupRecord `cbor:"10,keyasint,omitempty"` // sorted by name
	Claims   []Claim       `cbor:"11,keyasint,omitempty"`
	Pace     Pace          `cbor:"12,keyasint,omitzero"`
	// Bids says that the host bids for the rest of a together group, when it holds a part.
	// Every release after the first sets it, so it also stands for what else they all can do.
	Bids bool `cbor:"13,keyasint,omitempty"`
	// Outboxes has one entry for each target of the host's notify.
	Outboxes []Outbox `cbor:"16,keyasint,omitempty"`
	// TombstoneSum stands for the host's tombstones. It is zero in a release that keeps none.
	TombstoneSum uint64 `cbor:"20,keyasint,omitempty"`
	// Tombstones are there only while some member has another sum.
	Tombstones []Tombstone `cbor:"21,keyasint,omitempty"`
	Voting     *Voting     `cbor:"22,keyasint,omitempty"`
}

// Pace says how much longer than its Failover a host waits, and why. It is zero on a
// good network.
type Pace struct {
	// InEffect is the failover time that the host uses: the longest that it needs, or
	// that a member needs with which it shares a group.
	InEffect time.Duration `cbor:"1,keyasint,omitempty"`
	// Needs is the failover time that the host's own measurements call for.
	Needs time.Duration `cbor:"2,keyasint,omitempty"`
	// RoundTrip is the round trip behind Needs.
	RoundTrip time.Duration `cbor:"3,keyasint,omitempty"`
	// Learnt says that Needs comes from a needless move, and RoundTrip from the late
	// answer that showed it.
	Learnt bool `cbor:"4,keyasint,omitempty"`
	// To is the name of the member at the other end of that round trip.
	To string `cbor:"5,keyasint,omitempty"`
}

// LinkRecord describes a link that carries gossip or could carry an address.
type LinkRecord struct {
	Name string `cbor:"1,keyasint"`
	// MACs starts with the link's own, then those of a bond's members.
	MACs []MAC `cbor:"2,keyasint,omitempty"`
	// Addrs are the host's own addresses.
	Addrs []netip.Prefix `cbor:"3,keyasint,omitempty"`
	// Company says that another machine has replied on this link lately.
	Company bool `cbor:"4,keyasint,omitempty"`
	// Anchored says that a member or the gateway has.
	Anchored bool `cbor:"5,keyasint,omitempty"`
	// Neighbours are a few machines that a holder knows there, for standbys to ask.
	Neighbours []Neighbour `cbor:"6,keyasint,omitempty"`
	// Routed says that the gateway has replied lately. It is set only where gossip uses another link.
	Routed bool `cbor:"7,keyasint,omitempty"`
	// Virtual are the virtual MACs on which the host's kernel may answer there.
	Virtual []VirtualMAC `cbor:"8,keyasint,omitempty"`
}

// VirtualMAC is a MAC that moves from host to host, and the addresses that one host has on it.
type VirtualMAC struct {
	MAC   MAC `cbor:"1,keyasint"`
	Addrs Set `cbor:"2,keyasint"`
	// Foreign says that another program has it, and that the host lets a member take it over.
	Foreign bool `cbor:"3,keyasint,omitempty"`
}

// Neighbour is another machine on a link.
type Neighbour struct {
	Addr netip.Addr `cbor:"1,keyasint"`
	MAC  MAC        `cbor:"2,keyasint"`
}

// Mode says how a group's addresses are shared.
type Mode string

// The modes.
const (
	Together Mode = "together"
	Spread   Mode = "spread"
	PerNode  Mode = "per-node"
	OwnHost  Mode = "host"
	Anycast  Mode = "anycast"
)

// Tier ranks candidates before priority does. A lower tier is better.
type Tier uint8

// The tiers. The gaps leave room for later releases.
const (
	Fit              Tier = 0
	Flapped          Tier = 10 // healthy, but held back
	Unsure           Tier = 20 // checks have no verdict yet
	Unfit            Tier = 30 // a last resort
	Crippled         Tier = 35 // a link of its together group is dead, so it can serve only the rest
	CrippledAndUnfit Tier = 37 // and its checks fail too
	Barred           Tier = 40 // no candidate
)

// GroupRecord is a host's standing in one group of its file.
type GroupRecord struct {
	Name     string `cbor:"1,keyasint"`
	Mode     Mode   `cbor:"2,keyasint"`
	Priority int    `cbor:"3,keyasint,omitempty"`
	Tier     Tier   `cbor:"4,keyasint,omitempty"`
	Reason   Reason `cbor:"5,keyasint,omitzero"` // why the tier is not Fit
	// Ripe says that the host has been fit for as long as the group's preempt.
	Ripe bool `cbor:"6,keyasint,omitempty"`
	// Last is the address that the host last had in a per-node group.
	Last   netip.Addr `cbor:"7,keyasint,omitzero"`
	Offers []Offer    `cbor:"8,keyasint,omitempty"`
	// Terms are the group's other settings that should match on all hosts.
	Terms map[string]string `cbor:"9,keyasint,omitempty"`
	// Pool says that the host ranks by Endpoints in this group. Earlier releases do not.
	Pool bool `cbor:"10,keyasint,omitempty"`
	// Endpoints are the addresses that work only on some hosts, of which this is one.
	Endpoints Set `cbor:"11,keyasint,omitzero"`
	// Lowered is what weighted checks have taken from Priority already, and LoweredFor says why.
	Lowered    int    `cbor:"12,keyasint,omitempty"`
	LoweredFor string `cbor:"13,keyasint,omitempty"`
	// Health is the state of the group's checks, on a host that has them and whose Reason is
	// that it lacks a link or a quorum. Such a host can still be a backend. In a primary's group it is
	// there whatever the Reason. Earlier releases do not say.
	Health Health `cbor:"14,keyasint,omitempty"`
	// Quorum says that the host serves the group only with a majority's votes.
	Quorum bool `cbor:"15,keyasint,omitempty"`
}

// Health is the state of a group's checks.
type Health uint8

// The states. The zero value says nothing.
const (
	HealthPending Health = 1
	HealthPassing Health = 2
	HealthFailing Health = 3
)

// Offer is the part of a group's addresses that a host would put on one link.
type Offer struct {
	Addrs  Set    `cbor:"1,keyasint"`
	Link   string `cbor:"2,keyasint,omitempty"`
	Reason Reason `cbor:"3,keyasint,omitzero"` // why it cannot
}

// ClaimState is how far a host is with an address.
type ClaimState uint8

// The states. Unclaimed is never sent.
const (
	Unclaimed ClaimState = 0
	Probing   ClaimState = 10
	Blocked   ClaimState = 20
	Asking    ClaimState = 25 // for the votes of a quorum
	Adding    ClaimState = 30
	Held      ClaimState = 40
	Leaving   ClaimState = 50
	Removing  ClaimState = 60
)

// Firm reports whether the kernel may have the address of a claim in state s.
func Firm(s ClaimState) bool { return s >= Adding }

// Serving reports whether clients are sent to a claim in state s.
func Serving(s ClaimState) bool { return s == Held || s == Leaving }

// Claim is a host's hold on some addresses, or its attempt at one.
type Claim struct {
	Addrs Set        `cbor:"1,keyasint"`
	State ClaimState `cbor:"2,keyasint"`
	// Counter is the highest that the host had seen, plus one.
	Counter uint64 `cbor:"3,keyasint,omitempty"`
	Link    string `cbor:"4,keyasint"`
	To      HostID `cbor:"5,keyasint,omitzero"`  // the successor, while Leaving
	Why     Cause  `cbor:"6,keyasint,omitempty"` // why it is Leaving
	// Blocker answers for Blocked addresses. Defended says that it runs vipd.
	Blocker  MAC  `cbor:"7,keyasint,omitzero"`
	Defended bool `cbor:"8,keyasint,omitempty"`
	// The rest tells how the host got the addresses. Since is by its clock.
	Cause Cause         `cbor:"9,keyasint,omitempty"`
	From  string        `cbor:"10,keyasint,omitempty"`
	Since time.Duration `cbor:"11,keyasint,omitempty"`
	Took  time.Duration `cbor:"12,keyasint,omitempty"`
	// Pinned says that an operator moved the addresses here, so pre-emption leaves them.
	Pinned bool `cbor:"13,keyasint,omitempty"`
	// FailedAt is when a check first failed, by the host's clock, if that is why it is Leaving.
	FailedAt time.Duration `cbor:"14,keyasint,omitempty"`
	// Generation numbers the routes of routed addresses. Routers prefer the higher one.
	Generation uint64 `cbor:"15,keyasint,omitempty"`
	// DefendedBy stands in for Blocker where the addresses are routed.
	DefendedBy HostID `cbor:"16,keyasint,omitzero"`
	// Fenced says that the host's kernel serves the addresses only while its votes last.
	Fenced bool `cbor:"17,keyasint,omitempty"`
}

// Group finds the host's standing in a group, or nil.
func (r *Record) Group(name string) *GroupRecord {
	i, ok := slices.BinarySearchFunc(r.Groups, name, func(g GroupRecord, name string) int {
		return strings.Compare(g.Name, name)
	})
	if !ok {
		return nil
	}
	return &r.Groups[i]
}

// Lists finds the group in which the host's file has a, or nil.
func (r *Record) Lists(a netip.Addr) *GroupRecord {
	for i := range r.Groups {
		if r.Groups[i].Offer(a) != nil {
			return &r.Groups[i]
		}
	}
	return nil
}

// HasMAC reports whether one of the host's links uses mac.
func (r *Record) HasMAC(mac MAC) bool {
	return slices.ContainsFunc(r.Links, func(l LinkRecord) bool { return slices.Contains(l.MACs, mac) })
}

// LinkNamed finds one of a host's links, or nil.
func LinkNamed(r *Record, name string) *LinkRecord {
	for i := range r.Links {
		if r.Links[i].Name == name {
			return &r.Links[i]
		}
	}
	return nil
}

// Offer finds the offer that covers a, or nil.
func (g *GroupRecord) Offer(a netip.Addr) *Offer {
	for i := range g.Offers {
		if g.Offers[i].Addrs.Contains(a) {
			return &g.Offers[i]
		}
	}
	return nil
}

// Addresses are all that the host's file lists for the group.
func (g *GroupRecord) Addresses() Set {
	if len(g.Offers) == 1 {
		return g.Offers[0].Addrs
	}
	var all []netip.Addr
	for _, o := range g.Offers {
		all = slices.AppendSeq(all, o.Addrs.All())
	}
	return NewSet(all...)
}

// IsCandidate reports whether the host is a candidate in the group. g may be nil.
func IsCandidate(g *GroupRecord) bool { return g != nil && g.Tier < Barred }

// Accepts reports whether the host is a candidate for a. g may be nil.
func Accepts(g *GroupRecord, a netip.Addr) bool {
	if !IsCandidate(g) {
		return false
	}
	o := g.Offer(a)
	return o != nil && o.Reason.IsZero()
}

// MayTake reports whether the host is a candidate for a, or a standby that becomes one when it
// is promoted. g may be nil.
func MayTake(g *GroupRecord, a netip.Addr) bool {
	if g == nil || g.Reason.Code != NotPrimary {
		return Accepts(g, a)
	}
	o := g.Offer(a)
	return o != nil && o.Reason.IsZero()
}

// Passes reports whether the host is known to pass the group's checks. g may be nil.
func Passes(g *GroupRecord) bool { return g != nil && (g.Health == HealthPassing || g.Tier <= Flapped) }

// ListsAny reports whether the host's file has an address of s in the group.
func ListsAny(g *GroupRecord, s Set) bool {
	return slices.ContainsFunc(g.Offers, func(o Offer) bool { return o.Addrs.Overlaps(s) })
}
