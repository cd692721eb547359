package connections

import (
	"net/netip"
	"slices"

	"vipd/internal/sockets"
)

// lull spares an idle holder the listing of sockets, for which the kernel walks a table of
// megabytes even if it is empty. An address that had no socket has none until a connection begins.
type lull struct {
	opened uint64              // by sockets.Opened, before the last listing
	unused map[netip.Addr]bool // the addresses at which that listing found none
}

// each is sockets.EachAt.
func (l *lull) each(addrs []netip.Addr, visit func(sockets.Socket)) error {
	opened, counted := sockets.Opened()
	mayBeUsed := func(addr netip.Addr) bool { return !l.unused[addr] }
	if counted && opened == l.opened && !slices.ContainsFunc(addrs, mayBeUsed) {
		return nil
	}
	l.opened, l.unused = opened, make(map[netip.Addr]bool, len(addrs))
	for _, addr := range addrs {
		l.unused[addr] = true
	}
	err := sockets.EachAt(addrs, func(s sockets.Socket) {
		delete(l.unused, s.Local.Addr())
		visit(s)
	})
	if err != nil || !counted {
		l.unused = nil
	}
	return err
}
