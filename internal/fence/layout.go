package fence

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"vipd/internal/nftconn"
)

// This file says what the tables look like. A new process finds its gates by these names.

const (
	setTickets = "tickets"
	setStubs   = "stubs" // a copy of each ticket, which no rule looks at
	setGates   = "gates" // address → its gate, with a suffix for the family
	gatePrefix = "gate-"

	// first is ahead of defragmentation, connection tracking and NAT.
	first = -math.MaxInt32
	// last is after NAT and IPVS. Only the step that makes a tracked connection permanent comes later.
	last = math.MaxInt32 - 1
)

func tableName(port uint16) string { return fmt.Sprint("vipd-fence-", port) }

// gateName has no colon, which nft's names cannot hold.
func gateName(addr netip.Addr) string {
	return gatePrefix + strings.ReplaceAll(addr.String(), ":", "_")
}

func parseGateName(chain string) (netip.Addr, bool) {
	text, isGate := strings.CutPrefix(chain, gatePrefix)
	addr, err := netip.ParseAddr(strings.ReplaceAll(text, "_", ":"))
	return addr, isGate && err == nil
}

type rule = []expr.Any

// family is a version of IP.
type family struct {
	suffix       string
	proto        byte
	addr         nftables.SetDatatype
	source, dest uint32 // offsets in the header
	originalDest expr.CtKey
}

var (
	ipv4 = family{"4", unix.NFPROTO_IPV4, nftables.TypeIPAddr, 12, 16, unix.NFT_CT_DST_IP}
	ipv6 = family{"6", unix.NFPROTO_IPV6, nftables.TypeIP6Addr, 8, 24, unix.NFT_CT_DST_IP6}
)

func (f family) has(addr netip.Addr) bool { return addr.BitLen() == 8*int(f.addr.Bytes) }

// keys returns those of addrs that are of the family, as the keys of a set.
func (f family) keys(addrs []netip.Addr) (keys []string) {
	for _, addr := range addrs {
		if f.has(addr) {
			keys = append(keys, string(addr.AsSlice()))
		}
	}
	return keys
}

func (f family) match() rule {
	return rule{&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, &expr.Cmp{Register: 1, Data: []byte{f.proto}}}
}

// toGate sends a packet through the gate, if there is one, of the address at an offset in its header.
func (f family) toGate(offset uint32) rule {
	return rule{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: f.addr.Bytes},
		&expr.Lookup{SourceRegister: 1, SetName: setGates + f.suffix, IsDestRegSet: true, DestRegister: unix.NFT_REG_VERDICT},
	}
}

// layer is one of the two tables. They share nothing, so each has its own tickets and gates.
type layer struct {
	kind     nftables.TableFamily
	families []family
	hooks    []hook
	rules    func() []rule // of each hook
}

type hook struct {
	name     string
	at       nftables.ChainHook
	priority nftables.ChainPriority
}

var (
	// The first two hooks see a packet's addresses before any translation, and the others after it.
	// An answer to a neighbour solicitation comes from the address, so they stop that too.
	ipLayer = layer{nftables.TableFamilyINet, []family{ipv4, ipv6}, []hook{
		{"prerouting", unix.NF_INET_PRE_ROUTING, first}, {"output", unix.NF_INET_LOCAL_OUT, first},
		{"input", unix.NF_INET_LOCAL_IN, last}, {"postrouting", unix.NF_INET_POST_ROUTING, last},
	}, ipRules}
	arpLayer = layer{nftables.TableFamilyARP, []family{ipv4}, []hook{{"output", arpOutput, last}}, arpRules}

	layers = []layer{arpLayer, ipLayer}
)

const (
	arpOutput = 1  // NF_ARP_OUT
	arpSender = 14 // the offset of the sender's IPv4 address, on Ethernet
)

func ipRules() (rules []rule) {
	for _, f := range []family{ipv4, ipv6} {
		rules = append(rules, slices.Concat(f.match(), f.toGate(f.dest)), slices.Concat(f.match(), f.toGate(f.source)))
	}
	return rules
}

func arpRules() []rule { return []rule{ipv4.toGate(arpSender)} }

// covered returns those of addrs that have a gate in this layer.
func (l layer) covered(addrs []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addrs), func(addr netip.Addr) bool {
		return !slices.ContainsFunc(l.families, func(f family) bool { return f.has(addr) })
	})
}

// passWhile lets packets through a gate while a ticket runs. A number modulo 1 is 0, so numgen gives
// its offset. Unlike a constant, nft can print that as the key of a lookup.
func passWhile(ticket uint32) rule {
	return rule{
		&expr.Numgen{Register: 1, Type: unix.NFT_NG_RANDOM, Modulus: 1, Offset: ticket},
		&expr.Lookup{SourceRegister: 1, SetName: setTickets},
		&expr.Verdict{Kind: expr.VerdictReturn},
	}
}

func ticketKey(number uint32) string { return string(binary.NativeEndian.AppendUint32(nil, number)) }

var ticketType = func() nftables.SetDatatype {
	kind := nftables.TypeInteger
	kind.Bytes = 4
	return kind
}()

// defineTickets has a note that says "typeof numgen random mod 1", so that nft can load its own listing.
func defineTickets(a nftconn.Attrs) {
	// These numbers are nft's. The kernel only stores the note.
	const (
		keyOrder, keyType       = 0, 3
		kind, details           = 0, 1
		method, modulus, offset = 0, 1, 2
		orderHost, kindNumgen   = 1, 23
	)
	put := userdata.AppendUint32
	numgen := slices.Concat(put(nil, method, unix.NFT_NG_RANDOM), put(nil, modulus, 1), put(nil, offset, 0))
	a.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_TIMEOUT)
	a.Bytes(unix.NFTA_SET_USERDATA, userdata.Append(put(nil, keyOrder, orderHost), keyType, userdata.Append(put(nil, kind, kindNumgen), details, numgen)))
}
