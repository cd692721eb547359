package kernel

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"vipd/internal/netif"
	"vipd/internal/nldump"
)

// Routes has the lowest metric of each address that is to be announced. Nobody changes one.
type Routes map[netip.Addr]uint32

// held is a copy of one link's addresses and host routes.
type held struct {
	link    int
	tables  []uint32
	present map[netip.Addr]bool
	ipv4    int // how many of present
	routes  map[netip.Addr][]entry

	// The kernel may remove routes with an address, and not say so. That is harmless until
	// an address is added: then the copy is stale.
	doubtful, stale bool
	// reviving says that an address on the link has an expired route. The kernel tells nobody if that is renewed.
	reviving bool
	changed  bool
}

type entry struct{ table, metric uint32 }

func newHeld(link int, tables []uint32) *held {
	return &held{link: link, tables: tables, present: map[netip.Addr]bool{}, routes: map[netip.Addr][]entry{}, changed: true}
}

// list fills the copy from the kernel.
func (h *held) list() error {
	if h.link == 0 {
		return nil
	}
	if err := eachAddress(h.link, h.addAddress); err != nil {
		return err
	}
	for _, table := range h.tables {
		for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
			if err := eachRoute(family, table, h.link, h.listed); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h *held) listed(r route) bool {
	if h.setRoute(r, !r.expired()); r.expired() && h.counts(r) {
		h.doubtful, h.reviving = true, h.reviving || h.present[r.dst()]
	}
	return true
}

func (h *held) hear(m nldump.Message) {
	switch m.Type {
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		if route(m.Body).valid() {
			h.setRoute(m.Body, m.Type == unix.RTM_NEWROUTE)
		}
	case unix.RTM_NEWADDR:
		if address(m.Body).valid() {
			h.addAddress(m.Body)
		}
	case unix.RTM_DELADDR:
		if address(m.Body).valid() {
			h.removeAddress(m.Body)
		}
	}
}

func (h *held) counts(r route) bool {
	// An address brings a route of the kernel's own into the main table.
	isHostRoute := r.unicast() && r.bits() == r.dst().BitLen() && r.protocol() != unix.RTPROT_KERNEL
	// The daemon moves its routes to a new table a moment before this process reads the file.
	inTable := slices.Contains(h.tables, r.table()) || r.protocol() == netif.AdvertProtocol
	return isHostRoute && inTable && r.link() == h.link
}

func (h *held) setRoute(r route, exists bool) {
	if !h.counts(r) {
		return
	}
	dst, e := r.dst(), entry{r.table(), r.metric()}
	entries := h.routes[dst]
	switch i := slices.Index(entries, e); {
	case exists == (i >= 0):
		return
	case exists:
		h.routes[dst] = append(entries, e)
	case len(entries) == 1:
		delete(h.routes, dst)
	default:
		h.routes[dst] = slices.Delete(entries, i, i+1)
	}
	h.changed = true
}

func (h *held) addAddress(a address) {
	addr := a.addr()
	if a.link() != h.link || h.present[addr] {
		return
	}
	if h.present[addr] = true; addr.Is4() {
		h.ipv4++
	}
	h.changed, h.stale = true, h.stale || h.doubtful
}

func (h *held) removeAddress(a address) {
	addr := a.addr()
	if a.link() != h.link || !h.present[addr] {
		return
	}
	if delete(h.present, addr); addr.Is4() {
		h.ipv4--
	}
	flushed := addr.Is4() && h.ipv4 == 0 && h.hasIPv4Route()
	h.changed, h.doubtful = true, h.doubtful || flushed || h.routes[addr] != nil
}

func (h *held) hasIPv4Route() bool {
	for addr := range h.routes {
		if addr.Is4() {
			return true
		}
	}
	return false
}

func (h *held) announced() Routes {
	routes := make(Routes, len(h.routes))
	for addr, entries := range h.routes {
		if !h.present[addr] {
			continue
		}
		lowest := entries[0].metric
		for _, e := range entries {
			lowest = min(lowest, e.metric)
		}
		routes[addr] = lowest
	}
	return routes
}
