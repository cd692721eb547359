package election

import (
	"net/netip"
	"slices"
	"testing"
)

// The last survivor needs its client's answer, and asks its neighbours in turn.
func TestAMemberHeardBeforeItsRecordIsNoNeighbour(t *testing.T) {
	own := Link{Index: 2, Name: "eth0", Up: true, MACs: []MAC{{2, 0, 0, 0, 0, 1}}, Addrs: []netip.Prefix{netip.MustParsePrefix("2001:db8::1/64")}}
	peer := Neighbour{netip.MustParseAddr("2001:db8::2"), MAC{2, 0, 0, 0, 0, 2}}
	linkLocal := Neighbour{netip.MustParseAddr("fe80::2"), peer.MAC}
	client := Neighbour{netip.MustParseAddr("2001:db8::c8"), MAC{2, 0, 0, 0, 0, 200}}
	m := New(0, Start{Instance: 1, Self: netip.AddrPortFrom(own.Addrs[0].Addr(), 7947), Links: []Link{own}})
	l := m.link(own.Index)
	l.used = true
	NeighboursListed{Link: own.Index, Neighbours: []Neighbour{peer, linkLocal, client}}.apply(m)
	if len(l.neighbours) != 3 {
		t.Fatalf("before the record, the neighbours are %v, want all three", l.neighbours)
	}

	m.learn(m.meet(netip.AddrPortFrom(peer.Addr, 7947)), &Record{Name: "b", Links: []LinkRecord{{MACs: []MAC{peer.MAC}}}}, 1)
	m.tickLinks()

	if !slices.Equal(l.neighbours, []Neighbour{client}) {
		t.Errorf("the neighbours are %v, want only %v", l.neighbours, client)
	}
}
