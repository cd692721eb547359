package netif

import (
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// egressInterest is the part of a large main table that bears on the shadows. The zero value
// stands for all of a small one.
type egressInterest struct {
	large bool
	links []int // of the sources
	// prefixes are those of the routes by these links, and their halves.
	prefixes map[netip.Prefix]bool
	// ways are the links of all routes to these prefixes.
	ways map[int]bool
	// tooMany says that the sources' links have more routes than can get shadows.
	tooMany bool
}

func (e *egressInterest) needsEveryRoute() bool { return e != nil && !e.tooMany }

func (e *egressInterest) concerns(r routeMessage) bool {
	if !e.needsEveryRoute() || r.dst().Addr().IsLinkLocalUnicast() {
		return false
	}
	bySource := r[2] != 0
	return !e.large || bySource || e.prefixes[r.dst()] || leavesByAny(r, e.links)
}

func (e *egressInterest) concernsLink(link int) bool {
	return e.needsEveryRoute() && (!e.large || e.ways[link] || slices.Contains(e.links, link))
}

func leavesByAny(r routeMessage, links []int) bool {
	for hops := r.attr(unix.RTA_MULTIPATH); len(hops) >= unix.SizeofRtNexthop; hops = laterHops(hops) {
		if slices.Contains(links, int(number(hops[4:]))) {
			return true
		}
	}
	return slices.Contains(links, r.link())
}

// listForEgress lists the routes in use in the main table, and in some others. Of a large main
// table it keeps only those that bear on the sources' shadows. That can only add obstacles.
func listForEgress(sources []Source, tables map[uint32]bool) ([]route, *egressInterest, error) {
	if len(sources) == 0 {
		shadows, err := listShadows()
		return shadows, nil, err
	}
	var all []route
	interest := new(egressInterest)
	var count int
	err := routeQuery{table: unix.RT_TABLE_MAIN}.each(func(r routeMessage) bool {
		if r.inMain() && r.protocol() != shadowProtocol && r.protocol() != AdvertProtocol {
			count++
		}
		interest.large = count > maxListed
		return !interest.large
	})
	if err == nil && interest.large {
		err = interest.narrowTo(sources)
	}
	if err != nil {
		return nil, nil, err
	}
	if interest.tooMany {
		all, err = listShadows()
		return all, interest, err
	}
	for _, table := range append(slices.Sorted(maps.Keys(tables)), unix.RT_TABLE_MAIN) {
		err := routeQuery{table: table}.each(func(b routeMessage) bool {
			sifted := b.inMain() && interest.large && b.protocol() != shadowProtocol
			if b.table() != table || b.protocol() == AdvertProtocol || sifted && !interest.concerns(b) {
				return true
			}
			if r, ok := parseAnyRoute(b); ok {
				all = append(all, r)
			}
			if interest.large && b.inMain() {
				interest.ways[b.link()] = true
			}
			return true
		})
		if err != nil {
			return nil, nil, err
		}
	}
	return all, interest, nil
}

func listShadows() (shadows []route, err error) {
	err = routeQuery{table: unix.RT_TABLE_MAIN, protocol: shadowProtocol}.each(func(b routeMessage) bool {
		if r, ok := parseRoute(b); ok {
			shadows = append(shadows, r)
		}
		return true
	})
	return shadows, err
}

// narrowTo finds the prefixes that may get shadows.
func (e *egressInterest) narrowTo(sources []Source) error {
	e.prefixes, e.ways = map[netip.Prefix]bool{}, map[int]bool{}
	var count int
	for _, s := range sources {
		query, link := routeQuery{family: unix.AF_INET6, table: unix.RT_TABLE_MAIN, link: s.Link}, []int{s.Link}
		if s.Addr.Is4() {
			query.family = unix.AF_INET
		}
		e.links = append(e.links, s.Link)
		err := query.each(func(r routeMessage) bool {
			if !r.inMain() || r.protocol() == shadowProtocol || !leavesByAny(r, link) {
				return true
			}
			dst := r.dst()
			if e.prefixes[dst] = true; !dst.IsSingleIP() {
				for _, half := range halves(dst) {
					e.prefixes[half] = true
				}
			}
			count++
			e.tooMany = count > maxListed
			return !e.tooMany
		})
		if err != nil || e.tooMany {
			e.prefixes = nil
			return err
		}
	}
	return nil
}
