package nft

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/nftconn"
)

// batch is one transaction.
//
// The library cannot say `ct original ip daddr`, and the one form that it has
// makes `nft list ruleset` abort. So that expression is encoded here.
type batch struct{ nftconn.Batch }

type attrs = nftconn.Attrs

func (b *batch) deleteAllRules() { b.Add(unix.NFT_MSG_DELRULE, 0, nil) }

func (b *batch) addChain(name string, h *hook) {
	b.Add(unix.NFT_MSG_NEWCHAIN, netlink.Create, func(a attrs) {
		a.String(unix.NFTA_CHAIN_NAME, name)
		if h == nil {
			return
		}
		nftconn.Nest(a, unix.NFTA_CHAIN_HOOK, func(a attrs) {
			a.Uint32(unix.NFTA_HOOK_HOOKNUM, uint32(*h.at))
			a.Int32(unix.NFTA_HOOK_PRIORITY, int32(h.priority))
		})
		a.Uint32(unix.NFTA_CHAIN_POLICY, uint32(nftables.ChainPolicyAccept))
		a.String(unix.NFTA_CHAIN_TYPE, string(h.kind))
	})
}

func (b *batch) deleteChain(name string) {
	b.Add(unix.NFT_MSG_DELCHAIN, 0, func(a attrs) { a.String(unix.NFTA_CHAIN_NAME, name) })
}

func (b *batch) deleteRules(chain string) {
	b.Add(unix.NFT_MSG_DELRULE, 0, func(a attrs) { a.String(unix.NFTA_RULE_CHAIN, chain) })
}

func (b *batch) addRule(chain string, rule clause) {
	if b.Table.Family != nftables.TableFamilyINet {
		rule = withoutFamilyMatch(rule)
	}
	b.Add(unix.NFT_MSG_NEWRULE, netlink.Create|netlink.Append, func(a attrs) {
		a.String(unix.NFTA_RULE_CHAIN, chain)
		nftconn.Nest(a, unix.NFTA_RULE_EXPRESSIONS, func(a attrs) {
			for _, e := range rule {
				b.encodeExpr(a, e)
			}
		})
	})
}

func (b *batch) encodeExpr(a attrs, e expr.Any) {
	ct, ok := e.(*expr.Ct)
	if !ok || ct.Key == expr.CtKeySTATE { // which has no direction
		a.Do(netlink.Nested|unix.NFTA_LIST_ELEM, func() ([]byte, error) { return expr.Marshal(byte(b.Table.Family), e) })
		return
	}
	nftconn.Nest(a, unix.NFTA_LIST_ELEM, func(a attrs) {
		a.String(unix.NFTA_EXPR_NAME, "ct")
		nftconn.Nest(a, unix.NFTA_EXPR_DATA, func(a attrs) {
			a.Uint32(unix.NFTA_CT_KEY, uint32(ct.Key))
			a.Uint32(unix.NFTA_CT_DREG, ct.Register)
			if ct.Key != expr.CtKeySTATUS { // which has no direction
				a.Uint8(unix.NFTA_CT_DIRECTION, uint8(ct.Direction))
			}
		})
	})
}

// addSet leaves a set of the same definition as it is, elements and all.
func (b *batch) addSet(name string, s set) {
	b.Add(unix.NFT_MSG_NEWSET, netlink.Create, func(a attrs) {
		a.String(unix.NFTA_SET_NAME, name)
		a.Uint32(unix.NFTA_SET_ID, uint32(b.Len()+1))
		a.Uint32(unix.NFTA_SET_KEY_TYPE, s.key.GetNFTMagic())
		a.Uint32(unix.NFTA_SET_KEY_LEN, s.key.Bytes)
		switch {
		case s.sticky:
			// Packets can fill it without NFT_SET_EVAL, which forbids lookups before Linux 5.4.
			a.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_TIMEOUT)
		case s.value == nftables.TypeVerdict:
			a.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_MAP)
			a.Uint32(unix.NFTA_SET_DATA_TYPE, unix.NFT_DATA_VERDICT)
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

func (b *batch) emptySet(name string) {
	b.Add(unix.NFT_MSG_DELSETELEM, 0, func(a attrs) { a.String(unix.NFTA_SET_ELEM_LIST_SET, name) })
}

func (b *batch) deleteElements(name string, keys []string) {
	b.elements(unix.NFT_MSG_DELSETELEM, 0, name, keys, set{})
}

// addElements adds those elements of s that have the given keys.
func (b *batch) addElements(name string, keys []string, s set) {
	b.elements(unix.NFT_MSG_NEWSETELEM, netlink.Create, name, keys, s)
}

func (b *batch) elements(kind int, flags netlink.HeaderFlags, name string, keys []string, s set) {
	element := func(a attrs, key string) {
		nftconn.Nest(a, unix.NFTA_SET_ELEM_KEY, func(a attrs) { a.Bytes(unix.NFTA_DATA_VALUE, []byte(key)) })
		value := s.elements[key]
		if value == "" {
			return
		}
		nftconn.Nest(a, unix.NFTA_SET_ELEM_DATA, func(a attrs) {
			if s.value != nftables.TypeVerdict {
				a.Bytes(unix.NFTA_DATA_VALUE, []byte(value))
				return
			}
			nftconn.Nest(a, unix.NFTA_DATA_VERDICT, func(a attrs) {
				a.Int32(unix.NFTA_VERDICT_CODE, unix.NFT_GOTO)
				a.String(unix.NFTA_VERDICT_CHAIN, value)
			})
		})
	}
	for some := range slices.Chunk(keys, nftconn.ElementsPerMessage) {
		b.Add(kind, flags, func(a attrs) {
			a.String(unix.NFTA_SET_ELEM_LIST_SET, name)
			nftconn.Nest(a, unix.NFTA_SET_ELEM_LIST_ELEMENTS, func(a attrs) {
				for _, key := range some {
					nftconn.Nest(a, unix.NFTA_LIST_ELEM, func(a attrs) { element(a, key) })
				}
			})
		})
	}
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
