package snapshot

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election"
)

// AnycastChange is a change in the holders of an anycast group that is no host's acquisition.
// A host that leaves has no successor whose move would tell of it. One that is lost tells nobody,
// and may come back without knowing that it was.
type AnycastChange struct {
	Group string
	Host  election.HostID
	Name  string
	Addrs election.Set
	// Back says that a lost host serves them again. Otherwise it has left.
	Back  bool
	Cause election.Cause
	// Joined is when it got the first of them, by its own clock. That is the same on all hosts.
	Joined time.Duration
	// Last says that some of them now have no holder.
	Last bool
}

// AnycastWatch finds those changes, from one snapshot after another. The zero value is ready.
type AnycastWatch struct {
	shares map[string][]share // by group
}

// share is what one host was last seen to serve.
type share struct {
	host   election.HostID
	record *election.Record
	addrs  election.Set
	// lost went with the host, whose own word on them has yet to come.
	lost election.Set
}

// Next returns what has changed since the last call.
func (w *AnycastWatch) Next(snap *Snapshot) (changes []AnycastChange) {
	before := w.shares
	w.shares = map[string][]share{}
	for _, g := range snap.Groups {
		if g.Mode != election.Anycast {
			continue
		}
		c := comparison{snap: snap, group: g, served: servedBy(snap, g)}
		shares := before[g.Name]
		for i, old := range shares {
			shares[i] = c.follow(old)
		}
		shares = slices.DeleteFunc(shares, func(s share) bool { return len(s.addrs)+len(s.lost) == 0 })
		for i, m := range snap.Members {
			if len(c.served[i]) > 0 && !slices.ContainsFunc(shares, func(s share) bool { return s.host == m.ID }) {
				shares = append(shares, share{host: m.ID, record: m.Record, addrs: c.served[i]})
			}
		}
		w.shares[g.Name], changes = shares, append(changes, c.changes...)
	}
	return changes
}

// comparison gathers the changes of one group.
type comparison struct {
	snap    *Snapshot
	group   election.GroupView
	served  []election.Set // by each member
	changes []AnycastChange
}

// follow notes what has become of a share, and returns it as it is now.
func (c *comparison) follow(old share) share {
	i, known := c.snap.MemberIndex(old.host)
	if !known {
		c.noteLeaving(old, old.addrs, false)
		return share{}
	}
	m, served := c.snap.Members[i], c.served[i]
	if slices.Equal(served, old.addrs) && len(old.lost) == 0 {
		return share{host: old.host, record: m.Record, addrs: served}
	}
	left := only(old.addrs, func(a netip.Addr) bool { return !served.Contains(a) })
	c.noteLeaving(old, left, m.OnWire)
	// A host's old claims count again as soon as its kernel answers, though it may have let go.
	if m.State != election.Alive || m.Outdated > 0 {
		lost := slices.AppendSeq(slices.Collect(old.lost.All()), left.All())
		return share{host: old.host, record: old.record, addrs: only(old.addrs, served.Contains), lost: election.NewSet(lost...)}
	}
	sameClaim := func(a netip.Addr) bool {
		return served.Contains(a) && heldSince(m.Record, a) == heldSince(old.record, a)
	}
	if back := only(old.lost, sameClaim); len(back) > 0 {
		change := c.changeOf(old, back)
		change.Back, change.Cause = true, election.Shared
		c.changes = append(c.changes, change)
	}
	return share{host: old.host, record: m.Record, addrs: served}
}

// noteLeaving leaves out the addresses that are gone from this host's file.
func (c *comparison) noteLeaving(old share, addrs election.Set, kernelAnswers bool) {
	var left []netip.Addr
	var last bool
	for _, a := range c.group.Addresses {
		if addrs.Contains(a.Addr) {
			left, last = append(left, a.Addr), last || a.Holder < 0
		}
	}
	if left == nil {
		return
	}
	change := c.changeOf(old, election.NewSet(left...))
	change.Cause, change.Last = c.snap.CauseOfRelease(old.host, left[0]), last
	if change.Cause == election.HolderLost && kernelAnswers {
		change.Cause = election.LeaseEnded
	}
	c.changes = append(c.changes, change)
}

func (c *comparison) changeOf(s share, addrs election.Set) AnycastChange {
	first := slices.Collect(addrs.All())[0]
	return AnycastChange{Group: c.group.Name, Host: s.host, Name: s.record.Name, Addrs: addrs, Joined: heldSince(s.record, first)}
}

func only(addrs election.Set, wanted func(netip.Addr) bool) election.Set {
	return election.NewSet(slices.DeleteFunc(slices.Collect(addrs.All()), func(a netip.Addr) bool { return !wanted(a) })...)
}

// heldSince is when a host got an address, by its own clock, or 0 if it has no claim on it.
func heldSince(r *election.Record, addr netip.Addr) time.Duration {
	for _, c := range r.Claims {
		if c.Addrs.Contains(addr) {
			return c.Since
		}
	}
	return 0
}

// servedBy returns what each member serves of an anycast group.
func servedBy(s *Snapshot, g election.GroupView) []election.Set {
	lists := make([][]netip.Addr, len(s.Members))
	for _, a := range g.Addresses {
		for _, member := range a.Holders.All() {
			lists[member] = append(lists[member], a.Addr)
		}
	}
	sets := make([]election.Set, len(lists))
	for member, addrs := range lists {
		sets[member] = election.NewSet(addrs...)
	}
	return sets
}
