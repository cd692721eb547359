package journal

import (
	"errors"
	"log/slog"
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/health"
	"vipd/internal/snapshot"
)

// pages has the text of each event, and says which were not shared.
type pages []string

func (p *pages) Share(e control.Event) { *p = append(*p, e.Text) }
func (p *pages) Keep(e control.Event)  { *p = append(*p, "kept: "+e.Text) }

func (p *pages) want(t *testing.T, texts ...string) {
	t.Helper()
	if diff := cmp.Diff(texts, []string(*p)); diff != "" {
		t.Error(diff)
	}
	*p = nil
}

func newJournal(observe func(election.Move)) (*Journal, *pages) {
	p := new(pages)
	j := New(slog.New(slog.DiscardHandler), p, observe)
	j.Configure(&config.Config{Node: config.Node{Name: "b"}, Groups: []config.Group{{Name: "edge", Mode: config.Anycast}}}, nil)
	return j, p
}

func TestAHandoverIsKeptOnce(t *testing.T) {
	observed := 0
	j, p := newJournal(func(election.Move) { observed++ })
	addrs := election.NewSet(netip.MustParseAddr("192.0.2.10"))
	for _, m := range []election.Move{
		{Kind: election.Released, To: "c", Cause: election.Moved},
		{Kind: election.Observed, To: "c", Cause: election.Moved},
		{Kind: election.Released, To: "c", Cause: election.Conflict},
		{Kind: election.Released, Cause: "drained"},
	} {
		m.Group, m.Addrs, m.From = "web", addrs, "b"
		j.Record(m)
	}
	p.want(t, "kept: web: b -> c (move, 0s) 192.0.2.10", "web: b -> c (conflict, 0s) 192.0.2.10", "web: b -> nobody (drained, 0s) 192.0.2.10")
	if observed != 3 {
		t.Errorf("%d moves were observed", observed)
	}
}

func TestOnlyChangesOfAVerdictAreNoted(t *testing.T) {
	j, p := newJournal(nil)
	for _, state := range []health.State{
		{},
		{Verdict: health.Passing},
		{Verdict: health.Passing, Service: health.Service{Trial: 1, Verdict: health.Passing}},
		{Verdict: health.Passing, Service: health.Service{Trial: 1, Verdict: health.Failing, Detail: "x"}},
		{Verdict: health.Passing, Penalty: health.Penalty{Weight: 5, Detail: "y"}},
		{Verdict: health.Failing, Detail: "z"},
		{Verdict: health.Failing, Detail: "z again"},
	} {
		j.Checked("web", state)
	}
	p.want(t, "b: the checks of web pass", "b: the holder's checks of web fail: x", "b: checks of web with a weight of 5 fail: y",
		"b: the checks of web fail: z", "b: the weighted checks of web pass")
}

func TestACommandReadsAsItWasTyped(t *testing.T) {
	j, p := newJournal(nil)
	j.CommandFailed(control.Request{Command: control.MoveTo, Target: "%d", To: "c", Force: true}, errors.New("no such group"))
	p.want(t, "b: vipd move %d --to c --force failed: no such group")
}

func TestTheFirstHostSharesWhatAllSeeOfAMember(t *testing.T) {
	j, p := newJournal(nil)
	follow := j.FollowMembers()
	see := func(phase election.Phase, others map[string]election.MemberState) {
		member := func(name string, state election.MemberState) election.MemberView {
			id := netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, name[0]}), 7947)
			return election.MemberView{ID: id, State: state, Record: &election.Record{Name: name, Phase: phase, Bids: true}}
		}
		snap := &snapshot.Snapshot{View: election.View{Members: []election.MemberView{member("b", election.Alive)}}}
		for name, state := range others {
			snap.Members = append(snap.Members, member(name, state))
		}
		follow(snap)
	}
	see(election.Starting, nil)
	see(election.Running, map[string]election.MemberState{"a": election.Alive})
	p.want(t)
	see(election.Running, map[string]election.MemberState{"a": election.Alive, "c": election.Alive})
	p.want(t, "kept: c: alive, as seen by b")
	see(election.Running, map[string]election.MemberState{"a": election.Dead, "c": election.Alive})
	see(election.Running, map[string]election.MemberState{"a": election.Alive, "c": election.Alive})
	p.want(t, "a: dead, as seen by b", "a: alive, as seen by b")

	// This host is cut off, and hears a again before it hears c.
	see(election.Running, map[string]election.MemberState{"a": election.Silent, "c": election.Alive})
	see(election.Running, map[string]election.MemberState{"a": election.Silent, "c": election.Silent})
	see(election.Running, map[string]election.MemberState{"a": election.Alive, "c": election.Silent})
	see(election.Running, map[string]election.MemberState{"a": election.Alive, "c": election.Alive})
	p.want(t, "a: silent, as seen by b", "c: silent, as seen by b", "a: alive, as seen by b", "c: alive, as seen by b")
}

func TestAnycastHostsJoinAndLeave(t *testing.T) {
	j, p := newJournal(func(election.Move) {})
	addr := netip.MustParseAddr("203.0.113.1")
	for _, m := range []election.Move{
		{Kind: election.Acquired, To: "b", Cause: election.Shared},
		{Kind: election.Observed, To: "c", Cause: election.Shared},
		{Kind: election.Released, From: "b", Cause: "drained"},
	} {
		m.Group, m.Addrs = "edge", election.NewSet(addr)
		j.Record(m)
	}
	p.want(t, "edge: b joins (anycast) 203.0.113.1", "kept: edge: c joins (anycast) 203.0.113.1", "edge: b leaves (drained) 203.0.113.1")

	follow := j.FollowMembers()
	see := func(own election.Code, c election.MemberState, holders ...int) {
		member := func(name string, state election.MemberState, why election.Code) election.MemberView {
			group := election.GroupRecord{Name: "edge", Reason: election.Reason{Code: why}, Offers: []election.Offer{{Addrs: election.NewSet(addr)}}}
			id := netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, name[0]}), 7947)
			return election.MemberView{ID: id, State: state, Record: &election.Record{Name: name, Groups: []election.GroupRecord{group}}}
		}
		a := election.AddressView{Addr: addr}
		for _, index := range holders {
			a.Holders = a.Holders.With(index)
		}
		follow(&snapshot.Snapshot{View: election.View{
			Members: []election.MemberView{member("b", election.Alive, own), member("c", c, "")},
			Groups:  []election.GroupView{{Name: "edge", Mode: election.Anycast, Addresses: []election.AddressView{a}}},
		}})
	}
	see("", election.Alive, 0, 1)
	see("", election.Alive, 0) // c tells of that itself
	see("", election.Alive, 0, 1)
	p.want(t)
	see("", election.Silent, 0)
	see("", election.Alive, 0, 1)
	p.want(t, "edge: c leaves (holder-lost) 203.0.113.1", "c: silent, as seen by b",
		"edge: c joins (anycast) 203.0.113.1", "c: alive, as seen by b")
	see(election.NoSession, election.Silent, 0) // the fault is here
	p.want(t, "c: silent, as seen by b")
}
