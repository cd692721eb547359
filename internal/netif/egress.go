package netif

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
	"vipd/internal/order"
)

// A held address becomes the source of outgoing connections through shadows:
// copies of its link's routes that name it as their preferred source. Unlike a
// NAT rule, the kernel stops using that source by itself when the lease ends.
//
// A shadow is the two halves of its route's prefix. So it wins by being longer,
// and whoever adds, replaces or deletes the route itself never meets it: a copy
// with the same prefix would be what `ip route del default` removes. Only a host
// route, which has no halves, gets such a copy.
//
// A shadow must change only the source. A route gets none where that cannot be
// promised; egress_ways.go has the cases.

const (
	// shadowProtocol is not among those of linux/rtnetlink.h.
	shadowProtocol = 118
	// A prefix has shadows for this many of its routes, so that IPv6 can still
	// turn to another router when one fails.
	shadowRanks = 16
	maxShadows  = 4096
)

var errTooManyShadows = fmt.Errorf("egress is off, because it would take more than %d routes", maxShadows)

// Source is an address that connections leaving by a link are to come from.
type Source struct {
	Addr netip.Addr
	Link int
}

// egressState is what setEgress has found.
type egressState struct {
	// off says which routes of the sources' links have no shadows, and why.
	off error
	// unwatched says that other tables matter, of which the monitor hears nothing.
	unwatched bool
	// interest is nil if there is no source.
	interest *egressInterest
	shadows  []route
}

// setEgress makes the shadows in the kernel those of sources, which has at most
// one for each link and family. IPv6 routes outlive their source address, so
// those expire unless this is called again within life.
func setEgress(mark Mark, sources []Source, life time.Duration) (state egressState, err error) {
	conn, err := dial()
	if err != nil {
		return state, err
	}
	defer conn.Close()
	var rules []policyRule
	if len(sources) > 0 {
		if rules, err = listPolicyRules(conn); err != nil {
			return state, err
		}
	}
	tables := map[uint32]bool{unix.RT_TABLE_LOCAL: true}
	for _, rule := range rules {
		if rule.picksBySource() && rule.table != 0 {
			tables[rule.table] = true
		}
	}
	all, interest, err := listForEgress(sources, tables)
	if err != nil {
		return state, err
	}
	var addrs []address
	if len(sources) > 0 || slices.ContainsFunc(all, route.isShadow) {
		if addrs, err = listAddresses(conn); err != nil {
			return state, err
		}
	}
	state.unwatched = slices.ContainsFunc(rules, func(r policyRule) bool { return r.picksTableFor(addrs) })
	ours, others := sortOut(all, addrs, mark)
	if state.interest = interest; interest != nil && interest.tooMany {
		state.off = errTooManyShadows
	} else {
		state.shadows, state.off = shadows(newHostRouting(mark, others, rules, addrs), sources)
	}
	return state, replaceShadows(conn, ours, state.shadows, life)
}

// renew extends the shadows, and lists nothing.
func (s egressState) renew(life time.Duration) error {
	conn, err := dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	return replaceShadows(conn, s.shadows, s.shadows, life)
}

func replaceShadows(conn *netlink.Conn, ours, want []route, life time.Duration) (failure error) {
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

func (r route) isShadow() bool { return r.proto == shadowProtocol && r.table == 0 }

// sortOut parts this cluster's shadows from the routes that are no shadows.
func sortOut(all []route, addrs []address, mark Mark) (ours, others []route) {
	for _, r := range all {
		switch {
		case !r.isShadow():
			others = append(others, r)
		case r.metric/shadowRanks == uint32(mark):
			ours = append(ours, r)
		case r.dst.IsSingleIP(): // its metric follows its route's, so its source must tell
			if !slices.ContainsFunc(addrs, func(a address) bool { return a.Prefix.Addr() == r.source && !a.ours(mark) }) {
				ours = append(ours, r)
			}
		}
	}
	return ours, others
}

// shadows lists the routes to add, and says where egress is off.
func shadows(w *hostRouting, sources []Source) (want []route, off error) {
	count := 0
	for _, dst := range order.Sorted(maps.Keys(w.tables[0]), netip.Prefix.Compare) {
		if dst.Addr().IsLinkLocalUnicast() || dst.Addr().IsMulticast() {
			continue
		}
		more, obstacle := shadowsOf(w, dst, sources)
		if want = append(want, more...); len(want) > maxShadows {
			return nil, errTooManyShadows
		}
		if obstacle != "" {
			count++
			off = cmp.Or(off, fmt.Errorf("egress is off for connections by the route to %s, because %s", dst, obstacle))
		}
	}
	if count > 1 {
		off = fmt.Errorf("%w. It is off for %d routes in all", off, count)
	}
	return want, off
}

// shadowsOf gives a prefix shadows only if its best route leaves by a source's link.
func shadowsOf(w *hostRouting, dst netip.Prefix, sources []Source) (want []route, obstacle string) {
	ranked := slices.Clone(w.tables[0][dst])
	order.Stable(ranked, func(a, b route) int {
		return cmp.Or(cmp.Compare(a.metric, b.metric), cmp.Compare(b.favour, a.favour))
	})
	for rank, r := range ranked[:min(len(ranked), shadowRanks)] {
		i := slices.IndexFunc(sources, func(s Source) bool {
			return s.Addr.Is4() == dst.Addr().Is4() && (s.Link == r.link || r.link == 0 && r.spreadsOver(s.Link))
		})
		if i < 0 {
			break
		}
		switch {
		case r.link == 0:
			obstacle = "it spreads them over several links"
		case dst.IsSingleIP() && dst.Addr().Is6() && r.metric == 1: // the kernel reads 0 as 1024
			obstacle = "it has metric 1, and nothing can go before it"
		default:
			obstacle = w.obstacle(r, sources[i].Addr)
		}
		if obstacle != "" && rank == 0 {
			return nil, obstacle
		} else if obstacle != "" {
			break // the route is only a spare
		}
		r.source, r.proto, r.favour = sources[i].Addr, shadowProtocol, 0
		if dst.IsSingleIP() {
			if r.source.Is6() {
				r.metric-- // at the same metric it would share the traffic
			}
			return []route{r}, ""
		}
		r.metric = shadowMetric(w.mark, rank)
		for _, r.dst = range halves(dst) {
			if w.tables[0][r.dst] == nil {
				want = append(want, r)
			}
		}
	}
	return want, ""
}

func halves(p netip.Prefix) [2]netip.Prefix {
	b := p.Addr().AsSlice()
	b[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	upper, _ := netip.AddrFromSlice(b)
	return [2]netip.Prefix{netip.PrefixFrom(p.Addr(), p.Bits()+1), netip.PrefixFrom(upper, p.Bits()+1)}
}
