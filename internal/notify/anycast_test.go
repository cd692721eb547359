package notify

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// edge is the anycast group as one host sees it.
func edge(members []election.MemberView, holders []*host) election.GroupView {
	a := election.AddressView{Addr: netip.MustParseAddr("203.0.113.1"), Holder: -1}
	for i, m := range members {
		if slices.ContainsFunc(holders, func(h *host) bool { return h.id == m.ID }) {
			a.Holders = a.Holders.With(i)
			a.Holder = a.Holders.All()[0]
		}
	}
	return election.GroupView{Name: "edge", Mode: election.Anycast, Addresses: []election.AddressView{a}}
}

func TestEachAnycastHolderThatLeavesIsToldOnce(t *testing.T) {
	inWorld(t, 3, func(w *world) {
		w.change(func() { w.sharers = w.hosts })
		w.after(time.Second, chat)
		w.hosts[0].kill()
		w.change(func() { w.sharers = w.hosts[1:] })
		w.after(time.Minute, chat, "edge")
		w.change(func() { w.sharers = []*host{} })
		w.after(time.Minute, chat, "edge", "edge", "edge")
		for i, want := range map[int]string{
			0: "edge: a leaves (holder-lost) 203.0.113.1",
			1: "edge: b leaves (not-configured) 203.0.113.1; no holder is left",
		} {
			if got := w.tried()[i].event; got.Text != want || !got.Anycast {
				t.Errorf("got %+v, want %q", got, want)
			}
		}
	})
}
