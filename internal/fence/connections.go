package fence

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/flows"
	"vipd/internal/netif"
	"vipd/internal/nudge"
	"vipd/internal/sockets"
)

// A connection that a gate has frozen sends its last write again and again. If the gate went,
// and this host took the address again, that write would arrive after another holder's.

const (
	// socketPasses bounds the listings of sockets. One can miss a socket while others come and go.
	socketPasses = 3
	// IPVS forgets connections soon after the balancer has removed their service. It is looked at
	// every ipvsLook, and has ipvsPatience before that is a problem.
	ipvsLook, ipvsPatience = 20 * time.Millisecond, 2 * time.Second
)

// ends are the two ends of a socket.
type ends struct{ local, remote netip.AddrPort }

// ending ends the connections of some addresses. No new one may begin: their gates are shut,
// or the kernel no longer has them.
type ending struct {
	addrs    election.Set
	services func() []netip.Addr
	// translated has the sockets that a server or client on this host may have, with no such address in them.
	translated map[ends]bool
	backends   []nudge.Pair
}

// endConnections can take long, since it lists all connections of the host. It also waits until
// services no longer lists the addresses: IPVS would begin new connections for a local client.
func endConnections(ctx context.Context, addrs []netip.Addr, services func() []netip.Addr) error {
	e := ending{services: services, addrs: election.NewSet(addrs...), translated: map[ends]bool{}}
	for _, step := range []func() error{e.eraseFlows, e.destroySockets, func() error { return e.awaitIPVS(ctx) }} {
		if err := ctx.Err(); err != nil { // the addresses are now the next session's
			return err
		}
		if err := step(); err != nil {
			return err
		}
	}
	e.resetBackends()
	return nil
}

func (e *ending) involves(all ...netip.AddrPort) bool {
	return slices.ContainsFunc(all, func(end netip.AddrPort) bool { return e.addrs.Contains(end.Addr()) })
}

// eraseFlows ends what is translated. Connection tracking picks a connection up again at its
// next packet, but the balancer translates only one that begins with a SYN.
func (e *ending) eraseFlows() error {
	if !flows.Tracked() {
		return nil
	}
	// The kernel could select only by one of a flow's four addresses.
	all := []flows.Target{{Addr: netip.IPv4Unspecified()}, {Addr: netip.IPv6Unspecified()}}
	_, err := flows.Delete(all, func(f flows.Flow) bool {
		if !e.involves(f.Client, f.Front, f.Server, f.ReplyTo) {
			return false
		}
		if f.Protocol == unix.IPPROTO_TCP && (f.Server != f.Front || f.ReplyTo != f.Client) {
			e.translated[ends{f.Client, f.Front}], e.translated[ends{f.Server, f.ReplyTo}] = true, true
			if f.ReplyTo != f.Client && f.CarriesData() {
				e.backends = append(e.backends, nudge.Pair{Local: f.ReplyTo, Remote: f.Server})
			}
		}
		return true
	})
	return err
}

func (e *ending) destroySockets() error {
	for range socketPasses {
		var found []sockets.Socket
		err := sockets.EachUnfinished(func(s sockets.Socket) {
			if e.involves(s.Local, s.Remote) || e.translated[ends{s.Local, s.Remote}] {
				found = append(found, s)
			}
		})
		if err != nil || len(found) == 0 {
			return err
		}
		if err := sockets.Destroy(found); err != nil {
			return err
		}
	}
	return nil
}

// awaitIPVS returns once IPVS has nothing left of the addresses. Nothing can delete one of its connections.
func (e *ending) awaitIPVS(ctx context.Context) error {
	for deadline := time.Now().Add(ipvsPatience); ; time.Sleep(ipvsLook) {
		if err := e.leftInIPVS(); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (e *ending) leftInIPVS() error {
	for _, addr := range e.services() {
		if e.addrs.Contains(addr) {
			return fmt.Errorf("IPVS still has a service on %s", addr)
		}
	}
	var left error
	err := flows.EachForwardedByIPVS(func(f flows.Flow) {
		if left == nil && e.involves(f.Front) {
			left = fmt.Errorf("IPVS still has connections to %s", f.Front)
		}
	})
	return cmp.Or(err, left)
}

// resetBackends frees what the connections hold on their servers, such as a database's locks.
func (e *ending) resetBackends() {
	if len(e.backends) == 0 {
		return
	}
	local := netif.LocalAddrs()
	reachable := slices.DeleteFunc(e.backends, func(p nudge.Pair) bool { return !local[p.Local.Addr()] })
	_ = nudge.Send(reachable) // a backend that is missed gets no more data, and times out
}
