package peers

import (
	"net/netip"
	"testing"

	"vipd/election/internal/record"
)

func withAddresses(name string, ids ...record.HostID) *record.Record {
	r, link := starting(name), record.LinkRecord{Name: "eth0"}
	for _, id := range ids {
		link.Addrs = append(link.Addrs, netip.PrefixFrom(id.Addr(), 24))
	}
	r.Links = []record.LinkRecord{link}
	return r
}

func TestAMemberStandsForItsOtherListedAddresses(t *testing.T) {
	n := &network{T: t}
	a, b := n.start(1, starting("a")), n.start(2, withAddresses("b", id(2), id(3), id(4)))
	n.start(4, starting("another daemon on b"))
	otherPort := netip.AddrPortFrom(id(3).Addr(), 7948)
	listed := []record.HostID{id(3), id(4), id(5), otherPort}
	a.List(listed, 0)
	a.Discover(b.id)
	n.run(10 * ms)
	for range 2 { // and when the file is read again
		want(t, "b's other address", a.Find(id(3)), nil)
		want(t, "b is listed", a.Find(b.id).Listed(), true)
		for _, kept := range listed[1:] {
			want(t, kept.String()+" is listed", a.Find(kept) != nil && a.Find(kept).Listed(), true)
		}
		a.List(listed, 0)
	}
	a.List(nil, 0)
	want(t, "b is still listed", a.Find(b.id).Listed(), false)
}
