package fence

import (
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/nftconn"
)

// batch is one transaction on both tables.
type batch struct {
	nftconn.Batch
	name string // of the tables
}

// numbering gives the ticket of an address. 0 is none.
type numbering func(netip.Addr) uint32

func noTicket(netip.Addr) uint32 { return 0 }

// inEach calls queue once for each table, with the batch turned to that table.
func (b *batch) inEach(queue func(layer)) {
	for _, l := range layers {
		b.turnTo(l)
		queue(l)
	}
}

func (b *batch) turnTo(l layer) { b.Table = &nftables.Table{Name: b.name, Family: l.kind} }

func (b *batch) addTables(owned bool) {
	b.inEach(func(layer) {
		if owned {
			b.OwnTable()
		} else {
			b.AddTable()
		}
	})
}

func (b *batch) deleteTables() { b.inEach(func(layer) { b.DeleteTableIfAny() }) }

// layOut leaves the tables with their hooks and no gates. Tickets that they have keep running.
func (b *batch) layOut() {
	b.inEach(func(l layer) {
		b.DeleteAllRules()
		b.AddSet(setTickets, ticketType, defineTickets)
		for _, f := range l.families {
			b.AddSet(setGates+f.suffix, f.addr, nftconn.MapsToVerdicts)
			b.EmptySet(setGates + f.suffix)
		}
		for _, h := range l.hooks {
			b.addHook(h, l.rules())
		}
	})
	b.turnTo(ipLayer)
	b.AddSet(setStubs, ticketType, defineTickets)
	for _, f := range ipLayer.families {
		b.AddSet(setAddresses+f.suffix, f.addr, func(nftconn.Attrs) {})
		b.EmptySet(setAddresses + f.suffix)
	}
}

func (b *batch) addHook(h hook, rules []rule) {
	b.AddChain(h.name, &nftconn.Hook{Kind: nftables.ChainTypeFilter, At: &h.at, Priority: h.priority})
	for _, r := range rules {
		b.AddRule(h.name, r)
	}
}

// addGates must be followed by pointGates.
func (b *batch) addGates(addrs []netip.Addr) {
	b.inEach(func(l layer) {
		for _, addr := range l.covered(addrs) {
			b.AddChain(gateName(addr), nil)
		}
		for _, f := range l.families {
			b.AddElements(setGates+f.suffix, 0, f.keys(addrs), func(a nftconn.Attrs, key string) {
				addr, _ := netip.AddrFromSlice([]byte(key))
				nftconn.Verdict(a, unix.NFT_JUMP, gateName(addr))
			})
		}
	})
	b.turnTo(ipLayer)
	for _, f := range ipLayer.families {
		b.AddElements(setAddresses+f.suffix, 0, f.keys(addrs), func(nftconn.Attrs, string) {})
	}
}

// pointGates replaces the gates' rules. A gate with no ticket is shut.
func (b *batch) pointGates(addrs []netip.Addr, ticketOf numbering) {
	b.inEach(func(l layer) {
		for _, addr := range l.covered(addrs) {
			chain := gateName(addr)
			b.DeleteRules(chain)
			if ticket := ticketOf(addr); ticket != 0 {
				b.AddRule(chain, passWhile(ticket))
			}
			b.AddRule(chain, rule{&expr.Verdict{Kind: expr.VerdictDrop}})
		}
	})
}

func (b *batch) deleteGates(addrs []netip.Addr) {
	b.inEach(func(l layer) {
		for _, f := range l.families {
			b.DeleteElements(setGates+f.suffix, f.keys(addrs))
		}
		for _, addr := range l.covered(addrs) {
			b.DeleteRules(gateName(addr))
			b.DeleteChain(gateName(addr))
		}
	})
	b.turnTo(ipLayer)
	for _, f := range ipLayer.families {
		b.DeleteElements(setAddresses+f.suffix, f.keys(addrs))
	}
}

// addTickets fails for a number that is in use, since newer kernels would extend that ticket.
func (b *batch) addTickets(addrs []netip.Addr, ticketOf numbering, life time.Duration) {
	add := func(set string, addrs []netip.Addr) {
		b.AddElements(set, netlink.Excl, ticketKeys(addrs, ticketOf), func(a nftconn.Attrs, _ string) {
			a.Uint64(unix.NFTA_SET_ELEM_TIMEOUT, uint64(life.Milliseconds()))
		})
	}
	b.turnTo(ipLayer)
	add(setStubs, addrs) // first, so that none outlasts its ticket
	b.inEach(func(l layer) { add(setTickets, l.covered(addrs)) })
}

// requireRunning fails the batch with ENOENT if a ticket has run out. It works once for each.
//
// To delete the ticket itself would prove that too. But it would drop a packet that has just read the
// gate's old rule, and has yet to look the ticket up.
func (b *batch) requireRunning(addrs []netip.Addr, ticketOf numbering) {
	b.turnTo(ipLayer)
	b.DeleteElements(setStubs, ticketKeys(addrs, ticketOf))
}

func ticketKeys(addrs []netip.Addr, ticketOf numbering) (keys []string) {
	for _, addr := range addrs {
		if ticket := ticketOf(addr); ticket != 0 {
			keys = append(keys, ticketKey(ticket))
		}
	}
	return keys
}
