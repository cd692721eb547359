package connections

import (
	"net/netip"

	"vipd/internal/sockets"
)

// maxLocals bounds a lull's memory. A transparent proxy's sockets may each have another address.
const maxLocals = 256

// lull spares an idle holder the listing of sockets, for which the kernel walks a table of
// megabytes even if it is empty. An address that had no socket has none until a connection begins.
type lull struct {
	opened uint64              // by sockets.Opened, before the last listing
	locals map[netip.Addr]bool // of that listing's sockets; nil if they are not known
}

// each is sockets.Each, but may leave out the sockets whose own address does not matter.
func (l *lull) each(matters func(netip.Addr) bool, visit func(sockets.Socket)) error {
	opened, counted := sockets.Opened()
	if counted && opened == l.opened && l.hadNone(matters) {
		return nil
	}
	l.opened, l.locals = opened, map[netip.Addr]bool{}
	err := sockets.Each(func(s sockets.Socket) {
		if len(l.locals) < maxLocals {
			l.locals[s.Local.Addr()] = true
		}
		visit(s)
	})
	if err != nil || !counted || len(l.locals) == maxLocals {
		l.locals = nil
	}
	return err
}

func (l *lull) hadNone(matters func(netip.Addr) bool) bool {
	for addr := range l.locals {
		if matters(addr) {
			return false
		}
	}
	return l.locals != nil
}
