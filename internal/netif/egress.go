package netif

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// A held address becomes the source of outgoing connections through shadows:
// copies of its link's routes that name it as their preferred source. Unlike a
// NAT rule, the kernel stops using that source by itself when the lease ends.
//
// A shadow is the two halves of its route's prefix. So it wins by being longer,
// and whoever adds, replaces or deletes the route itself never meets it: a copy
// with the same prefix would be what `ip route del default` removes. Only a host
// route, which has no halves, gets such a copy.

const (
	// shadowProtocol is not among those of linux/rtnetlink.h.
	shadowProtocol = 118
	// A prefix has shadows for this many of its routes, so that IPv6 can still
	// turn to another router when one fails.
	shadowRanks = 16
	maxShadows  = 4096
)

// Source is an address that connections leaving by a link are to come from.
type Source struct {
	Addr netip.Addr
	Link int
}

// setEgress makes the shadows in the kernel those of sources, which has at most
// one for each link and family. IPv6 routes outlive their source address, so
// those expire unless this is called again within life.
func setEgress(mark Mark, sources []Source, life time.Duration) error {
	conn, err := dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	all, err := listRoutes(conn)
	if err != nil {
		return err
	}
	ours, others, err := sortOut(conn, all, mark)
	if err != nil {
		return err
	}
	want, failure := shadows(others, sources, mark)
	for _, r := range ours {
		if slices.Contains(want, r) {
			continue
		}
		if err := r.send(conn, unix.RTM_DELROUTE, 0, 0); err != nil && !errors.Is(err, unix.ESRCH) {
			failure = cmp.Or(failure, fmt.Errorf("remove the route to %s: %w", r.dst, err))
		}
	}
	for _, r := range want {
		if r.source.Is4() && slices.Contains(ours, r) {
			continue
		}
		// Create alone puts an IPv4 route before its equals. For an IPv6 route that
		// exists, it renews the expiry and then reports EEXIST.
		if err := r.send(conn, unix.RTM_NEWROUTE, netlink.Create, life); err != nil && !errors.Is(err, unix.EEXIST) {
			failure = cmp.Or(failure, fmt.Errorf("add a route to %s from %s: %w", r.dst, r.source, err))
		}
	}
	return failure
}

// shadowMetric is so high that anyone else's route to the same prefix wins.
func shadowMetric(mark Mark, rank int) uint32 { return uint32(mark)*shadowRanks + uint32(rank) }

// sortOut parts this cluster's shadows from the routes that are no shadows.
func sortOut(conn *netlink.Conn, all []route, mark Mark) (ours, others []route, err error) {
	var addrs []address
	for _, r := range all {
		switch {
		case r.proto != shadowProtocol:
			others = append(others, r)
		case r.metric/shadowRanks == uint32(mark):
			ours = append(ours, r)
		case r.dst.IsSingleIP(): // its metric follows its route's, so its source must tell
			if addrs == nil {
				if addrs, err = listAddresses(conn); err != nil {
					return nil, nil, err
				}
			}
			if !slices.ContainsFunc(addrs, func(a address) bool { return a.Prefix.Addr() == r.source && !a.ours(mark) }) {
				ours = append(ours, r)
			}
		}
	}
	return ours, others, nil
}

// shadows lists the routes to add. It changes no packet's way: a prefix gets
// shadows only if its best route leaves by a source's link.
func shadows(routes []route, sources []Source, mark Mark) (want []route, err error) {
	var prefixes []netip.Prefix
	rivals := map[netip.Prefix][]route{}
	for _, r := range routes {
		if rivals[r.dst] == nil {
			prefixes = append(prefixes, r.dst)
		}
		rivals[r.dst] = append(rivals[r.dst], r)
	}
	for _, dst := range prefixes {
		ranked := rivals[dst]
		if dst.Addr().IsLinkLocalUnicast() || dst.Addr().IsMulticast() || slices.ContainsFunc(ranked, func(r route) bool { return r.narrow }) {
			continue
		}
		slices.SortStableFunc(ranked, func(a, b route) int { return cmp.Or(cmp.Compare(a.metric, b.metric), cmp.Compare(b.favour, a.favour)) })
		for rank, r := range ranked[:min(len(ranked), shadowRanks)] {
			i := slices.IndexFunc(sources, func(s Source) bool { return s.Link == r.link && s.Addr.Is4() == dst.Addr().Is4() })
			if i < 0 {
				break
			}
			r.source, r.proto, r.favour = sources[i].Addr, shadowProtocol, 0
			if dst.IsSingleIP() {
				if r.source.Is6() {
					r.metric-- // at the same metric it would share the traffic
				}
				if r.source.Is6() && r.metric == 0 { // which the kernel reads as 1024
					err = fmt.Errorf("the route to %s has metric 1, and nothing can go before it", dst)
				} else {
					want = append(want, r)
				}
				break
			}
			r.metric = shadowMetric(mark, rank)
			for _, r.dst = range halves(dst) {
				if rivals[r.dst] == nil {
					want = append(want, r)
				}
			}
		}
	}
	if len(want) > maxShadows {
		return nil, fmt.Errorf("it would take %d routes, and the limit is %d", len(want), maxShadows)
	}
	return want, err
}

func halves(p netip.Prefix) [2]netip.Prefix {
	b := p.Addr().AsSlice()
	b[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	upper, _ := netip.AddrFromSlice(b)
	return [2]netip.Prefix{netip.PrefixFrom(p.Addr(), p.Bits()+1), netip.PrefixFrom(upper, p.Bits()+1)}
}
