package nftconn

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Hook is where a base chain sees packets.
type Hook struct {
	Kind     nftables.ChainType
	At       *nftables.ChainHook
	Priority nftables.ChainPriority
}

// AddChain leaves a chain of that name as it is. h is nil for a chain that is jumped to.
func (b *Batch) AddChain(name string, h *Hook) {
	b.Add(unix.NFT_MSG_NEWCHAIN, netlink.Create, func(a Attrs) {
		a.String(unix.NFTA_CHAIN_NAME, name)
		if h == nil {
			return
		}
		Nest(a, unix.NFTA_CHAIN_HOOK, func(a Attrs) {
			a.Uint32(unix.NFTA_HOOK_HOOKNUM, uint32(*h.At))
			a.Int32(unix.NFTA_HOOK_PRIORITY, int32(h.Priority))
		})
		a.Uint32(unix.NFTA_CHAIN_POLICY, uint32(nftables.ChainPolicyAccept))
		a.String(unix.NFTA_CHAIN_TYPE, string(h.Kind))
	})
}

// DeleteChain fails the batch if something still jumps to the chain.
func (b *Batch) DeleteChain(name string) {
	b.Add(unix.NFT_MSG_DELCHAIN, 0, func(a Attrs) { a.String(unix.NFTA_CHAIN_NAME, name) })
}

// DeleteRules empties one chain.
func (b *Batch) DeleteRules(chain string) {
	b.Add(unix.NFT_MSG_DELRULE, 0, func(a Attrs) { a.String(unix.NFTA_RULE_CHAIN, chain) })
}

// DeleteAllRules empties every chain of the table.
func (b *Batch) DeleteAllRules() { b.Add(unix.NFT_MSG_DELRULE, 0, nil) }

// AddRule adds a rule at the end of a chain.
func (b *Batch) AddRule(chain string, rule []expr.Any) {
	b.Add(unix.NFT_MSG_NEWRULE, netlink.Create|netlink.Append, func(a Attrs) {
		a.String(unix.NFTA_RULE_CHAIN, chain)
		Nest(a, unix.NFTA_RULE_EXPRESSIONS, func(a Attrs) {
			for _, e := range rule {
				b.encodeExpr(a, e)
			}
		})
	})
}

// encodeExpr writes `ct original ip daddr` by hand. The library cannot say it, and the one
// form that it has makes `nft list ruleset` abort.
func (b *Batch) encodeExpr(a Attrs, e expr.Any) {
	ct, ok := e.(*expr.Ct)
	if !ok || ct.Key == expr.CtKeySTATE { // which has no direction
		a.Do(netlink.Nested|unix.NFTA_LIST_ELEM, func() ([]byte, error) { return expr.Marshal(byte(b.Table.Family), e) })
		return
	}
	Nest(a, unix.NFTA_LIST_ELEM, func(a Attrs) {
		a.String(unix.NFTA_EXPR_NAME, "ct")
		Nest(a, unix.NFTA_EXPR_DATA, func(a Attrs) {
			a.Uint32(unix.NFTA_CT_KEY, uint32(ct.Key))
			a.Uint32(unix.NFTA_CT_DREG, ct.Register)
			if ct.Key != expr.CtKeySTATUS { // which has no direction
				a.Uint8(unix.NFTA_CT_DIRECTION, uint8(ct.Direction))
			}
		})
	})
}

// AddSet leaves a set of the same definition as it is, elements and all. more adds to the definition.
func (b *Batch) AddSet(name string, key nftables.SetDatatype, more func(Attrs)) {
	b.Add(unix.NFT_MSG_NEWSET, netlink.Create, func(a Attrs) {
		a.String(unix.NFTA_SET_NAME, name)
		a.Uint32(unix.NFTA_SET_ID, uint32(b.Len()+1))
		a.Uint32(unix.NFTA_SET_KEY_TYPE, key.GetNFTMagic())
		a.Uint32(unix.NFTA_SET_KEY_LEN, key.Bytes)
		more(a)
	})
}

// MapsToVerdicts makes a set's definition that of a verdict map.
func MapsToVerdicts(a Attrs) {
	a.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_MAP)
	a.Uint32(unix.NFTA_SET_DATA_TYPE, unix.NFT_DATA_VERDICT)
}

// EmptySet deletes all elements of a set.
func (b *Batch) EmptySet(name string) {
	b.Add(unix.NFT_MSG_DELSETELEM, 0, func(a Attrs) { a.String(unix.NFTA_SET_ELEM_LIST_SET, name) })
}

// AddElements adds an element for each key, which is raw bytes. more gives it a value or a timeout.
func (b *Batch) AddElements(set string, flags netlink.HeaderFlags, keys []string, more func(a Attrs, key string)) {
	b.elements(unix.NFT_MSG_NEWSETELEM, netlink.Create|flags, set, keys, more)
}

// DeleteElements fails the batch with ENOENT if one is missing, or has timed out.
func (b *Batch) DeleteElements(set string, keys []string) {
	b.elements(unix.NFT_MSG_DELSETELEM, 0, set, keys, func(Attrs, string) {})
}

func (b *Batch) elements(kind int, flags netlink.HeaderFlags, set string, keys []string, more func(Attrs, string)) {
	for some := range slices.Chunk(keys, ElementsPerMessage) {
		b.Add(kind, flags, func(a Attrs) {
			a.String(unix.NFTA_SET_ELEM_LIST_SET, set)
			Nest(a, unix.NFTA_SET_ELEM_LIST_ELEMENTS, func(a Attrs) {
				for _, key := range some {
					Nest(a, unix.NFTA_LIST_ELEM, func(a Attrs) {
						Nest(a, unix.NFTA_SET_ELEM_KEY, func(a Attrs) { a.Bytes(unix.NFTA_DATA_VALUE, []byte(key)) })
						more(a, key)
					})
				}
			})
		})
	}
}

// Verdict gives an element of a verdict map its value. code is NFT_JUMP or NFT_GOTO.
func Verdict(a Attrs, code int32, chain string) {
	Nest(a, unix.NFTA_SET_ELEM_DATA, func(a Attrs) {
		Nest(a, unix.NFTA_DATA_VERDICT, func(a Attrs) {
			a.Int32(unix.NFTA_VERDICT_CODE, code)
			a.String(unix.NFTA_VERDICT_CHAIN, chain)
		})
	})
}
