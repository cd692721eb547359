package nft

import (
	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/nftconn"
)

// batch is one transaction.
type batch struct{ nftconn.Batch }

type attrs = nftconn.Attrs

func (b *batch) addChain(name string, h *hook) {
	if h == nil {
		b.AddChain(name, nil)
		return
	}
	b.AddChain(name, &nftconn.Hook{Kind: h.kind, At: h.at, Priority: h.priority})
}

func (b *batch) addRule(chain string, rule clause) {
	if b.Table.Family != nftables.TableFamilyINet {
		rule = withoutFamilyMatch(rule)
	}
	b.AddRule(chain, rule)
}

// addSet leaves a set of the same definition as it is, elements and all.
func (b *batch) addSet(name string, s set) {
	b.AddSet(name, s.key, func(a attrs) {
		switch {
		case s.sticky:
			// Packets can fill it without NFT_SET_EVAL, which forbids lookups before Linux 5.4.
			a.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_TIMEOUT)
		case s.value == nftables.TypeVerdict:
			nftconn.MapsToVerdicts(a)
		case s.value.Bytes > 0:
			a.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_MAP)
			a.Uint32(unix.NFTA_SET_DATA_TYPE, s.value.GetNFTMagic())
			a.Uint32(unix.NFTA_SET_DATA_LEN, s.value.Bytes)
		}
	})
}

func (b *batch) deleteSet(name string) {
	b.Add(unix.NFT_MSG_DELSET, 0, func(a attrs) { a.String(unix.NFTA_SET_NAME, name) })
}

// addElements adds those elements of s that have the given keys.
func (b *batch) addElements(name string, keys []string, s set) {
	b.AddElements(name, 0, keys, func(a attrs, key string) {
		switch value := s.elements[key]; {
		case value == "":
		case s.value == nftables.TypeVerdict:
			nftconn.Verdict(a, unix.NFT_GOTO, value)
		default:
			nftconn.Nest(a, unix.NFTA_SET_ELEM_DATA, func(a attrs) { a.Bytes(unix.NFTA_DATA_VALUE, []byte(value)) })
		}
	})
}

func (b *batch) addCounter(name string) { b.counter(unix.NFT_MSG_NEWOBJ, netlink.Create, name) }

func (b *batch) deleteCounter(name string) { b.counter(unix.NFT_MSG_DELOBJ, 0, name) }

func (b *batch) counter(kind int, flags netlink.HeaderFlags, name string) {
	b.Add(kind, flags, func(a attrs) {
		a.String(unix.NFTA_OBJ_NAME, name)
		a.Uint32(unix.NFTA_OBJ_TYPE, unix.NFT_OBJECT_COUNTER)
		nftconn.Nest(a, unix.NFTA_OBJ_DATA, func(attrs) {})
	})
}
