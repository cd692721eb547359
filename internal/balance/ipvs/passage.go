package ipvs

import (
	"net/netip"
	"slices"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
)

// PassageTo returns what the table needs while Apply writes want.
func (v *Services) PassageTo(want rules.Set) (p rules.Passage) {
	// If IPVS cannot be read, the last reading must do. Apply tries again, and reports it.
	if v.refresh() != nil && v.have == nil {
		return p
	}
	for _, s := range want.Services {
		if s.Protocol != config.TCP {
			continue // a UDP flow loses a datagram at worst, and is moved afterwards
		}
		for _, addr := range s.Active {
			if !want.Taking[addr] {
				front := s.Front(addr).Addr
				p.Opening = p.Opening || v.lacks(s, front)
				p.Leftovers = append(p.Leftovers, v.leftovers(front, keysOf(front, s.Mark), s.Backends)...)
			}
		}
	}
	for _, r := range want.Retired {
		if !r.Landing {
			byPort := keysOf(r.Addr, r.Mark)[:1] // the table no longer marks its packets
			p.Leftovers = append(p.Leftovers, v.leftovers(r.Addr, byPort, nil)...)
		}
	}
	return p
}

// lacks reports whether Apply must make a kernel service for s on a front.
func (v *Services) lacks(s rules.Service, front netip.AddrPort) bool {
	s.Backends = nil // only the keys matter
	return slices.ContainsFunc(services(s, []netip.Addr{front.Addr()}), func(next service) bool {
		k := keyOf(next.Service)
		_, exists := v.have[k]
		return !exists && !v.foreign[k]
	})
}

// leftovers returns the destinations that get a front's new connections, and are not among backends.
func (v *Services) leftovers(front netip.AddrPort, keys []key, backends []rules.Backend) (all []rules.Leftover) {
	stays := map[netip.AddrPort]bool{front: true} // see windDown
	for _, b := range backends {
		stays[b.Addr] = true
	}
	for _, k := range keys {
		for addr, d := range v.have[k].dests {
			if d.Weight > 0 && !stays[addr] {
				all = append(all, rules.Leftover{Addr: front.Addr(), Backend: addr})
			}
		}
	}
	return all
}
