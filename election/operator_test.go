package election

import (
	"net/netip"
	"testing"
)

func TestAViewExplainsPlacementByTheHolderOfTheAddressAskedAbout(t *testing.T) {
	addr := func(n byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, n}) }
	member := func(state MemberState, priority int) MemberView {
		offers := []Offer{{Addrs: NewSet(addr(1), addr(2), addr(3), addr(4), addr(5))}}
		return MemberView{State: state, Record: &Record{Groups: []GroupRecord{{Name: "web", Priority: priority, Offers: offers}}}}
	}
	v := View{
		Members: []MemberView{member(Alive, 1), member(Alive, 1), member(Alive, 2), member(Silent, 2)},
		Groups: []GroupView{{Name: "web", Addresses: []AddressView{
			{Addr: addr(1), Holder: -1}, {Addr: addr(2), Holder: 1}, {Addr: addr(3), Holder: 1},
			{Addr: addr(4), Holder: 2}, {Addr: addr(5), Holder: 3},
		}}},
	}
	for only, want := range map[netip.Addr]string{
		{}:      "eligible and under-loaded; vipd rebalance would give it its share",
		addr(1): "eligible",
		addr(4): "eligible, with a lower priority (1 against 2)",
		addr(5): "eligible, but a working holder keeps its addresses",
	} {
		if got := v.ExplainPlacement(Group{Name: "web", Mode: Spread}, 0, only); got != want {
			t.Errorf("for %v: got %q, want %q", only, got, want)
		}
	}
}
