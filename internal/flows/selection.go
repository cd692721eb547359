package flows

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/internal/nldump"
)

// Target selects flows by their Protocol and Front. A Protocol or Port that is zero selects
// all. Addr must be set: one that is unspecified selects its family.
type Target struct {
	Protocol uint8
	Addr     netip.Addr
	Port     uint16
}

// maxPasses limits the listings for one selection. Each walks the kernel's whole table, which
// is about ten times as quick as sending it.
const maxPasses = 4

// passesFor returns a few targets that cover all of these, and do not overlap.
func passesFor(targets []Target) []Target {
	family := func(t Target) netip.Addr {
		if t.Addr.Is4() {
			return netip.IPv4Unspecified()
		}
		return netip.IPv6Unspecified()
	}
	// Some kernels compare IPv6 addresses the wrong way round, and would give all the other flows.
	address := func(t Target) netip.Addr {
		if t.Addr.Is4() {
			return t.Addr
		}
		return family(t)
	}
	for _, widen := range []func(Target) Target{
		func(t Target) Target { return Target{t.Protocol, address(t), t.Port} },
		func(t Target) Target { return Target{Addr: address(t)} },
		func(t Target) Target { return Target{t.Protocol, family(t), t.Port} },
		func(t Target) Target { return Target{Protocol: t.Protocol, Addr: family(t)} },
		func(t Target) Target { return Target{Addr: family(t)} },
	} {
		if passes, ok := widenAll(targets, widen); ok {
			return passes
		}
	}
	return []Target{{}}
}

func widenAll(targets []Target, widen func(Target) Target) (passes []Target, few bool) {
	for _, t := range targets {
		if t = widen(t); slices.Contains(passes, t) {
			continue
		}
		if len(passes) == maxPasses || slices.ContainsFunc(passes, t.overlaps) {
			return nil, false
		}
		passes = append(passes, t)
	}
	return passes, true
}

func (t Target) overlaps(o Target) bool {
	addrs := t.Addr.Is4() == o.Addr.Is4() && (t.Addr == o.Addr || t.Addr.IsUnspecified() || o.Addr.IsUnspecified())
	protocols := t.Protocol == o.Protocol || t.Protocol == 0 || o.Protocol == 0
	return addrs && protocols && (t.Port == o.Port || t.Port == 0 || o.Port == 0)
}

// request has the kernel leave out the other flows. The numbers are from nf_conntrack_netlink.c.
func (t Target) request() nldump.Request {
	const attrFilter, attrOriginalFields = 25, 1
	const byDest, byProtocol, byDestPort = 1 << 1, 1 << 3, 1 << 5
	m := &message{[]byte{unix.AF_UNSPEC, nl.NFNETLINK_V0, 0, 0}}
	if t.Addr.Is4() {
		m.body[0] = unix.AF_INET
	} else if t.Addr.Is6() {
		m.body[0] = unix.AF_INET6
	}
	if byAddr := t.Addr.IsValid() && !t.Addr.IsUnspecified(); byAddr || t.Protocol != 0 {
		var fields uint32
		m.nest(nl.CTA_TUPLE_ORIG, func() {
			if byAddr {
				fields |= byDest
				m.nest(nl.CTA_TUPLE_IP, func() { m.putAddr(nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST, t.Addr) })
			}
			if t.Protocol != 0 {
				fields |= byProtocol
				m.nest(nl.CTA_TUPLE_PROTO, func() {
					if m.put(nl.CTA_PROTO_NUM, t.Protocol); t.Port != 0 {
						fields |= byDestPort
						m.put16(nl.CTA_PROTO_DST_PORT, t.Port)
					}
				})
			}
		})
		m.nest(attrFilter, func() { m.put(attrOriginalFields, binary.NativeEndian.AppendUint32(nil, fields)...) })
	}
	return nldump.Request{Family: unix.NETLINK_NETFILTER, Type: unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_GET, Body: m.body}
}

// dump visits each flow of the passes once. Linux before 5.8 filters only by family, and does
// not mark its answers as filtered. There the first pass of a family is the only one.
func dump(passes []Target, visit func(Flow, []byte)) error {
	whole := map[int]bool{} // by the length of the family's addresses
	for _, t := range passes {
		family, unfiltered := t.Addr.BitLen(), false
		if whole[family] {
			continue
		}
		err := nldump.Each(t.request(), func(m nldump.Message) bool {
			unfiltered = m.Flags&unix.NLM_F_DUMP_FILTERED == 0
			if f, ok := parse(m.Body); ok {
				visit(f, m.Body)
			}
			return true
		})
		if err != nil && !errors.Is(err, nldump.ErrInterrupted) {
			return fmt.Errorf("list conntrack: %w", err)
		}
		whole[family] = unfiltered
	}
	return nil
}
