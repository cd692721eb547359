package routed

import (
	"maps"
	"math"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"vipd/internal/lab"
)

func TestRoutesFollowACutAndADrain(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"together", "anycast"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, lab.Config{
				Cluster: "peers: [10.0.1.11, 10.0.2.12, 10.0.3.13]",
				Body:    lab.Group("service", lab.Routed4(10), lab.Routed6(10)) + "    routed: true\n    mode: " + mode,
			}.String())
			s.standInForBGP()
			s.begin()
			s.cutAndReturn(s.waitAlone)
			s.leaveAndReturn("a drain", drain, resume)
		})
	}
}

// standInForBGP has the router send each address to the hosts whose routes in table 198 have the
// lowest metric. Like a real router, it keeps the last word of a host that is cut off.
func (s *site) standInForBGP() {
	var running sync.WaitGroup
	s.t.Cleanup(running.Wait)
	running.Go(func() {
		metrics := map[*lab.Host]map[netip.Addr]int{}
		installed := map[netip.Addr]map[*lab.Host]bool{}
		for ; s.t.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			for _, h := range s.Hosts {
				if heard, err := exported(h); err == nil && !h.CutOff(h.Addr()) {
					metrics[h] = heard
				}
			}
			for _, addr := range s.addrs {
				if best := lowest(metrics, addr); !maps.Equal(best, installed[addr]) {
					installed[addr] = best
					s.install(addr, best)
				}
			}
		}
	})
}

// exported returns the lowest metric of each address in the host's table.
func exported(h *lab.Host) (map[netip.Addr]int, error) {
	routes, err := h.Netlink().RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: 198}, netlink.RT_FILTER_TABLE)
	metrics := map[netip.Addr]int{}
	for _, route := range routes {
		addr, _ := netip.AddrFromSlice(route.Dst.IP)
		if other, seen := metrics[addr.Unmap()]; !seen || route.Priority < other {
			metrics[addr.Unmap()] = route.Priority
		}
	}
	return metrics, err
}

func lowest(metrics map[*lab.Host]map[netip.Addr]int, addr netip.Addr) map[*lab.Host]bool {
	best, low := map[*lab.Host]bool{}, math.MaxInt
	for h, routes := range metrics {
		metric, has := routes[addr]
		if has && metric < low {
			clear(best)
			low = metric
		}
		if has && metric == low {
			best[h] = true
		}
	}
	return best
}

func (s *site) install(addr netip.Addr, hosts map[*lab.Host]bool) {
	route := &netlink.Route{Dst: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(addr.BitLen(), addr.BitLen())}}
	for _, h := range s.Hosts {
		via := h.Addr4()
		if addr.Is6() {
			via = h.Addr6()
		}
		if hosts[h] {
			route.MultiPath = append(route.MultiPath, &netlink.NexthopInfo{LinkIndex: s.Uplink(h).Index, Gw: via.AsSlice()})
		}
	}
	change := s.Router.Netlink().RouteReplace
	if len(hosts) == 0 {
		change = s.Router.Netlink().RouteDel
	}
	if err := change(route); err != nil {
		s.t.Errorf("change the router's route to %s: %v", addr, err)
	}
}
