package e2e

import (
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"vipd/internal/config"
	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// world is three racks, and a routed group with an address in each family.
type world struct {
	*lab.Racks
	t     *testing.T
	lab   *lab.Lab
	addrs []netip.Addr
	// routerIsLate keeps the routes as they are.
	routerIsLate atomic.Bool
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	l := lab.New(t, lab.Dual)
	w := &world{Racks: l.Racks("a", "b", "c"), t: t, lab: l, addrs: l.Routed(10)}
	var router sync.WaitGroup
	t.Cleanup(router.Wait)
	router.Go(w.route)
	return w
}

// start takes more keys of the group.
func (w *world) start(keys ...string) {
	body := lab.Group("web", w.addrs...) + "    routed: true\n"
	for _, key := range keys {
		body += "    " + key + "\n"
	}
	w.Hosts.Configure(lab.Config{Peers: w.Hosts, Body: body})
	w.Hosts.Start()
	w.Hosts.WaitJoined()
}

// route has the router send each address to the hosts with the lowest metric, of those that are not cut off.
func (w *world) route() {
	installed := map[netip.Addr]lab.Hosts{}
	for ; w.t.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
		for _, addr := range w.addrs {
			best := w.bestFor(addr)
			if w.routerIsLate.Load() || len(best) == 0 || slices.Equal(best, installed[addr]) {
				continue
			}
			route := &netlink.Route{Dst: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(addr.BitLen(), addr.BitLen())}}
			for _, h := range best {
				route.MultiPath = append(route.MultiPath, &netlink.NexthopInfo{Gw: ownAddr(h, addr).AsSlice()})
			}
			if err := w.Router.Netlink().RouteReplace(route); err != nil {
				w.t.Errorf("route %s to %v: %v", addr, best, err)
			}
			installed[addr] = best
		}
	}
}

func (w *world) bestFor(addr netip.Addr) (best lab.Hosts) {
	lowest := math.MaxInt
	for _, h := range w.Hosts {
		routes, _ := h.Netlink().RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: config.DefaultAnnounceTable}, netlink.RT_FILTER_TABLE)
		for _, r := range routes {
			switch {
			case !r.Dst.IP.Equal(addr.AsSlice()) || h.CutOff(h.Addr()):
			case r.Priority < lowest:
				best, lowest = lab.Hosts{h}, r.Priority
			case r.Priority == lowest:
				best = append(best, h)
			}
		}
	}
	return best
}

// ownAddr is the host's address in the family of another.
func ownAddr(h *lab.Host, family netip.Addr) netip.Addr {
	if family.Is4() {
		return h.Addr4()
	}
	return h.Addr6()
}

// holder waits until the router sends both addresses to one of the hosts.
func (w *world) holder(among lab.Hosts) (holder *lab.Host) {
	w.t.Helper()
	lab.Eventually(w.t, fmt.Sprint("a holder among ", among), func() bool {
		hops := w.AllNextHops()
		i := slices.IndexFunc(among, func(h *lab.Host) bool {
			return slices.Equal(hops[w.addrs[0]], lab.Hosts{h}) && slices.Equal(hops[w.addrs[1]], lab.Hosts{h})
		})
		if i >= 0 {
			holder = among[i]
		}
		return i >= 0
	})
	return holder
}

func (w *world) waitReleased(h *lab.Host) {
	w.t.Helper()
	lab.Eventually(w.t, h.Name+" to release the addresses", func() bool { return !h.Holds(w.addrs[0]) && !h.Holds(w.addrs[1]) })
}

// connect opens n connections to a port of each address.
func (w *world) connect(from *lab.Host, port uint16, n int) (crowds []*lab.Crowd) {
	w.t.Helper()
	for _, addr := range w.addrs {
		crowds = append(crowds, from.Connect(netip.AddrPortFrom(addr, port), n))
	}
	return crowds
}
