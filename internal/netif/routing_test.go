package netif

import (
	"log/slog"
	"net/netip"
	"testing"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/lab"
	"vipd/internal/problem"
)

// A router advertisement makes such a route. The kernel would give it the expiry of ours.
func TestTheHostsOwnExpiringRouteIsLeftAlone(t *testing.T) {
	h := lab.Single(t)
	vip, via, everywhere := netip.MustParseAddr("2001:db8::a"), netip.MustParseAddr("2001:db8::1"), netip.MustParsePrefix("::/0")
	cfg := &config.Config{Cluster: config.Cluster{Lease: time.Second - routeSlack}, Groups: []config.Group{{
		Addresses: []config.Address{{Addr: vip}}, Routes: []config.Route{{To: everywhere, Via: via, Table: config.MainTable, Metric: 1024}},
	}}}
	err := h.Do(func() error {
		k := Keeping{Monitor: &Monitor{mark: testMark}, Log: slog.New(slog.DiscardHandler), Problems: new(problem.Board), Progress: func() {}}
		addresses := NewAddresses(k, nil)
		if err := addresses.Adopt(nil); err != nil {
			return err
		}
		defer addresses.Close()
		own := route{dst: everywhere, metric: 1024, proto: unix.RTPROT_RA, path: pathBy(0, via)}
		if err := own.send(addresses.conn, unix.RTM_NEWROUTE, netlink.Create, time.Hour); err != nil {
			return err
		}
		routing := NewRouting(k, NewVirtualMACs(k, addresses), func() *config.Config { return cfg })
		held := []election.Binding{{Prefix: netip.PrefixFrom(vip, 128), Link: h.Link(0).Index}}
		if err := routing.Adopt(held); err != nil {
			return err
		}
		routing.Release(held)
		return k.Problems.Err(problem.RouteFailed)
	})
	if err != nil {
		t.Fatal(err)
	}
	lab.Consistently(t, 1500*time.Millisecond, "the host's route to last", func() bool {
		_, err := h.Netlink().RouteGet(netip.MustParseAddr("2001:db8:ff::1").AsSlice())
		return err == nil
	})
}
