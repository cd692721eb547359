package netif

import (
	"bytes"
	"log/slog"
	"net/netip"
	"testing"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/hold"
	"vipd/internal/lab"
	"vipd/internal/problem"
)

// A report moves the MAC to this host's switch port, even if another host has taken over.
func TestAVirtualMACServesUntilTheReportsOfItsRenewalAreOut(t *testing.T) {
	l := lab.New(t, lab.IPv6)
	h := l.Host("a")
	mac := election.MAC{2, 0, 0, 0, 1, 1}
	set := []election.Binding{{Prefix: netip.PrefixFrom(l.Addr(10), 128), Link: h.Link(0).Index, MAC: mac}}
	k := Keeping{Monitor: &Monitor{mark: testMark}, Log: slog.New(slog.DiscardHandler), Problems: new(problem.Board), Progress: func() {}}
	s := NewVirtualMACs(k, NewAddresses(k, func([]netip.Addr) {}))
	defer s.addresses.Close()
	inHost := func(work func() error) {
		t.Helper()
		if err := h.Do(work); err != nil {
			t.Fatal(err)
		}
	}
	inHost(func() error { return s.Adopt(nil) })
	sniffer := h.Sniff()
	reports := func() int {
		return len(sniffer.Frames(func(f lab.Frame) bool { return f.Outgoing && bytes.Equal(f.Src, mac[:]) }))
	}
	inHost(func() error { return s.prepare(set, time.Minute).Cause })
	onMacvlan, _ := s.inKernel(set)
	s.addresses.ours[onMacvlan[0]] = true
	inHost(func() error {
		return s.addresses.requestAll(unix.RTM_NEWADDR, netlink.Create|netlink.Excl, onMacvlan, time.Minute)
	})
	lab.Eventually(t, "the reports of the new address", func() bool { return reports() >= 2 })

	inHost(func() error {
		if failed := s.Renew(hold.Renewal{Set: set, Lease: time.Minute, First: true}); failed.Cause != nil {
			return failed.Cause
		}
		return s.Release(set).Cause
	})
	if held := h.Holds(l.Addr(10)); reports() < 3 || held {
		t.Errorf("the macvlan sent %d reports after its renewal, and still has the address: %t", reports()-2, held)
	}
}
