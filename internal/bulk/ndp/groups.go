package ndp

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/internal/nlbatch"
	"vipd/internal/order"
)

// groupsAtOnce is how many are joined or left before looking for the end of the daemon.
const groupsAtOnce = 256

// groups keeps the host in solicited-node multicast groups (RFC 4291, 2.7.1).
//
// A socket's memberships would end with the process, and count against optmem_max. But
// the kernel also joins the group of each proxy neighbour entry, and only an address's last
// 24 bits pick its group. So each group gets an entry for a stand-in from the discard prefix
// 100::/64 (RFC 6666), which nobody asks for. The kernel then answers the switch's
// queries, and opens the card's filter.
type groups struct {
	port   uint16
	joined map[target]bool // stand-ins; nil until the kernel has been asked
}

func (g *groups) standIn(t target) target {
	a := t.addr.As16()
	return target{t.link, netip.AddrFrom16([16]byte{0: 1, 8: 'v', 'd', byte(g.port >> 8), byte(g.port), 13: a[13], a[14], a[15]})}
}

// list reads the cluster's entries.
func (g *groups) list() error {
	entries, err := netlink.NeighProxyList(0, unix.AF_INET6)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return fmt.Errorf("list multicast groups: %w", err)
	}
	g.joined = map[target]bool{}
	for _, e := range entries {
		addr, _ := netip.AddrFromSlice(e.IP)
		if t := (target{e.LinkIndex, addr}); t == g.standIn(t) {
			g.joined[t] = true
		}
	}
	return nil
}

// present tests a few entries. The kernel drops all those of a link that goes down, and tells nobody.
func present(entries []target) bool {
	results, err := nlbatch.Send(unix.NETLINK_ROUTE, requests(unix.RTM_GETNEIGH, 0, entries))
	return err == nil && !slices.ContainsFunc(results, func(r nlbatch.Result) bool { return r.Err != nil })
}

// set joins the groups of the wanted addresses, and with prune leaves all others.
// It returns early if stop is closed.
func (g *groups) set(wanted []target, prune bool, stop <-chan struct{}) error {
	if err := g.list(); err != nil {
		return err
	}
	missing, extra := map[target]bool{}, maps.Clone(g.joined)
	for _, t := range wanted {
		t = g.standIn(t)
		if delete(extra, t); !g.joined[t] {
			missing[t] = true
		}
	}
	err := g.send(unix.RTM_NEWNEIGH, unix.NLM_F_CREATE, missing, stop)
	if prune {
		err = cmp.Or(err, g.send(unix.RTM_DELNEIGH, 0, extra, stop))
	}
	if err != nil {
		return fmt.Errorf("join or leave the multicast groups of bulk addresses: %w", err)
	}
	return nil
}

// samples returns one entry for each link.
func (g *groups) samples() []target {
	byLink := map[int]target{}
	for t := range g.joined {
		byLink[t.link] = t
	}
	return slices.Collect(maps.Values(byLink))
}

func (g *groups) send(kind, flags uint16, entries map[target]bool, stop <-chan struct{}) (first error) {
	sorted := order.Sorted(maps.Keys(entries), func(a, b target) int { return a.addr.Compare(b.addr) })
	if kind == unix.RTM_DELNEIGH {
		slices.Reverse(sorted) // the kernel searches its lists from the newest
	}
	for some := range slices.Chunk(sorted, groupsAtOnce) {
		select {
		case <-stop:
			return first
		default:
		}
		results, err := nlbatch.Send(unix.NETLINK_ROUTE, requests(kind, flags, some))
		if err != nil {
			return err
		}
		for i, r := range results {
			switch {
			case r.Err == nil && kind == unix.RTM_NEWNEIGH:
				g.joined[some[i]] = true
			case r.Err == nil, errors.Is(r.Err, unix.ENOENT), errors.Is(r.Err, unix.ENODEV):
				delete(g.joined, some[i])
			default:
				first = cmp.Or(first, r.Err)
			}
		}
	}
	return first
}

func requests(kind, flags uint16, entries []target) []nlbatch.Request {
	out := make([]nlbatch.Request, len(entries))
	for i, t := range entries {
		header := [unix.SizeofNdMsg]byte{0: unix.AF_INET6, 10: unix.NTF_PROXY}
		binary.NativeEndian.PutUint32(header[4:], uint32(t.link))
		out[i] = nlbatch.Request{Type: kind, Flags: flags, Body: append(header[:], nl.NewRtAttr(unix.NDA_DST, t.addr.AsSlice()).Serialize()...)}
	}
	return out
}
