package balance

import (
	"net/netip"
	"slices"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
)

// reserveBackups takes the backups out while another backend is live. While another
// only waits for its verdict, they stay in or out as they were.
func (p *planner) reserveBackups(id rules.ID, backends []Backend) {
	otherLive := slices.ContainsFunc(backends, func(b Backend) bool { return !b.Backup && b.live })
	otherPending := slices.ContainsFunc(backends, func(b Backend) bool { return !b.Backup && b.State == Checking })
	for i := range backends {
		b := &backends[i]
		if !b.Backup || !b.live {
			continue
		}
		wasLive := p.wasLive[rules.Target{Service: id, Backend: b.Addr}]
		if otherLive || otherPending && !wasLive {
			b.live, b.Detail = false, "not in use"
		} else {
			b.Detail = "in use"
		}
	}
}

// findHolder gives each backend on a loopback address, which stands for the holder, an
// address of this host. The kernel sends no packet from outside to a loopback address.
func (p *planner) findHolder(s side, protocol config.Protocol, backends []Backend) []Backend {
	var all, onLoopback []Backend
	for _, b := range backends {
		if b.Addr.Addr().IsLoopback() {
			onLoopback = append(onLoopback, b)
		} else {
			all = append(all, b)
		}
	}
	for _, b := range onLoopback {
		loopback := b.Addr
		addr, hasOwn := p.self.address(s.is6, s.fronts)
		if !hasOwn {
			addr = slices.Concat(s.active, s.fronts)[0]
		}
		b.Addr, b.Node, b.isHolder = netip.AddrPortFrom(addr, loopback.Port()), p.self.Node.Name, true
		// A check goes where the clients do, unless it would be balanced or reach another host.
		if !hasOwn || p.balanced[endpoint{b.Addr, protocol}] {
			b.checkAt = loopback
		}
		// The list may name the same server by its own address.
		switch i := slices.IndexFunc(all, func(other Backend) bool { return other.Addr == b.Addr }); {
		case i < 0:
			all = append(all, b)
		case all[i].Weight == 0:
			all[i] = b
		}
	}
	return all
}
