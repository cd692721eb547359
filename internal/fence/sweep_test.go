package fence

import (
	"context"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/internal/netif"
)

func TestASweepLeavesTheGatesOfWhatCouldBeServed(t *testing.T) {
	s := newSite(t, false)
	gone, balanced, taken := s.addr(front, 11), s.addr(front, 12), s.addr(front, 13)
	p := s.inbound(s.vip)
	s.run()
	s.renew(long, s.vip, gone, balanced, taken)
	s.wantOpen("at first", p)
	s.stop()
	fronts, successor := []netip.Addr{balanced}, netif.MarkFor(port+1)
	s.addMarked(taken, successor)
	sweep := func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 2*short)
		defer cancel()
		return Sweep(ctx, Sweeping{Port: port, Fronts: func() []netip.Addr { return fronts }, Successor: successor})
	}
	if sweep() == nil {
		t.Error("the sweep does not tell of what it left")
	}
	s.wantShut("an address that is still there", p)
	if left := s.run(); len(left) != 2 || left[0].Addr != s.vip || left[1].Addr != balanced {
		t.Errorf("the sweep left %v", left)
	}
	s.stop()
	s.removeAddrs(s.vip)
	fronts = nil
	if err := sweep(); err != nil || s.hasTables() {
		t.Errorf("the tables are not gone: %v", err)
	}
}

// addMarked adds an IPv4 address as a daemon does. The library cannot give it a metric.
func (s *site) addMarked(addr netip.Addr, mark netif.Mark) {
	request, head := nl.NewNetlinkRequest(unix.RTM_NEWADDR, unix.NLM_F_CREATE|unix.NLM_F_ACK), nl.NewIfAddrmsg(unix.AF_INET)
	head.Index, head.Prefixlen = uint32(s.link.Attrs().Index), 32
	request.AddData(head)
	request.AddData(nl.NewRtAttr(unix.IFA_LOCAL, addr.AsSlice()))
	request.AddData(nl.NewRtAttr(unix.IFA_RT_PRIORITY, nl.Uint32Attr(uint32(mark))))
	request.AddData(nl.NewRtAttr(unix.IFA_CACHEINFO, (&nl.IfaCacheInfo{IfaCacheinfo: unix.IfaCacheinfo{Valid: 600, Prefered: 600}}).Serialize())) //nolint:misspell // the kernel's spelling
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	s.must(err)
}
