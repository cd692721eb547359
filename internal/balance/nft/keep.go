package nft

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
)

// The sets for connections: keep.
const (
	setSources = "sources" // a front's address and a backend → the source that the backend sees
	setMoving  = "moving"  // those sources
	setExempt  = "exempt"  // ports whose backend on this host sees its clients, though it may serve other ports too
)

// addMovable adds the sources of the backends that see a virtual address, and the chain that
// gives them to this host's own backends. Those on other hosts get theirs in postrouting.
func (l layout) addMovable(services []rules.Service) {
	for _, s := range services {
		for _, b := range s.Backends {
			if b.Movable {
				l.addSources(s, b)
			}
		}
	}
	for _, s := range services {
		l.addExempt(s)
	}
	var content []clause
	var present []bool
	for _, f := range families {
		present = append(present, l.has(setSources, f), l.has(setExempt, f))
		if l.has(setExempt, f) {
			for _, protocol := range []config.Protocol{config.TCP, config.UDP} {
				content = append(content, join(f.match(), protocolIs(protocol), f.loadOriginalPort(), in(setExempt+f.suffix), verdict(expr.VerdictAccept)))
			}
		}
		if l.has(setSources, f) {
			content = append(content, join(f.match(), f.translateSource()), f.pinSource(config.TCP), f.pinSource(config.UDP))
		}
	}
	if content != nil {
		l.chains["input"] = chain{
			hook:    &hook{nftables.ChainTypeNAT, nftables.ChainHookInput, 95},
			version: fmt.Sprint(present), rules: func() []clause { return content },
		}
	}
}

func (l layout) addSources(s rules.Service, b rules.Backend) {
	f := familyOf(s.IPv6)
	keyType := nftables.MustConcatSetType(f.addr, f.addr, nftables.TypeInetProto, nftables.TypeInetService)
	sources := l.set(setSources, f, keyType, f.addr)
	for _, front := range s.Addrs {
		source := cmp.Or(b.Source, front)
		sources[string(front.AsSlice())+portKey(b.Addr.Addr(), s.Protocol, b.Addr.Port())] = string(source.AsSlice())
		l.addAddr(setMoving, source)
	}
}

func (l layout) addExempt(s rules.Service) {
	f := familyOf(s.IPv6)
	if l.has(setSources, f) && slices.ContainsFunc(s.Backends, func(b rules.Backend) bool { return b.Local && !b.Movable }) {
		for _, front := range s.Addrs {
			l.set(setExempt, f, f.portType(), nftables.TypeInvalid)[portKey(front, s.Protocol, s.Port)] = ""
		}
	}
}

// translateSource applies setSources to a connection that this host has balanced.
func (f family) translateSource() clause {
	words := f.addr.Bytes / 4
	second := unix.NFT_REG32_00 + words
	return join(f.wasForFront(), clause{
		&expr.Ct{Register: 1, Key: f.originalDest},
		&expr.Payload{DestRegister: second, Base: expr.PayloadBaseNetworkHeader, Offset: f.dest, Len: f.addr.Bytes},
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: second + words},
		&expr.Payload{DestRegister: second + words + 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Lookup{SourceRegister: 1, SetName: setSources + f.suffix, DestRegister: 1, IsDestRegSet: true},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(f.proto), RegAddrMin: 1},
	})
}

// pinSource translates the source of another holder's connection to itself. During a move, this
// host's backend gets one connection both through that holder and through this host's own entry
// for it. Linux would settle that clash by changing the port, and the backend would answer with a
// reset. With the port fixed, it drops the packet instead.
func (f family) pinSource(protocol config.Protocol) clause {
	return join(f.match(), protocolIs(protocol), f.sourceIn(setMoving+f.suffix), clause{
		f.load(f.source),
		&expr.Payload{DestRegister: 2, Base: expr.PayloadBaseTransportHeader, Len: 2},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(f.proto), RegAddrMin: 1, RegProtoMin: 2, Specified: true},
	})
}
