package e2e

import (
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

// dropUnlessLocal drops the packets, other than ICMPv6, whose destination the firewall does not find local.
func dropUnlessLocal(h *lab.Host, onTheirLink bool) {
	h.Nftables(func(conn *nftables.Conn) {
		table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "guard"})
		chain := conn.AddChain(&nftables.Chain{
			Table: table, Name: "in", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityFilter,
		})
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{unix.IPPROTO_ICMPV6}},
			&expr.Fib{Register: 1, ResultADDRTYPE: true, FlagDADDR: true, FlagIIF: onTheirLink},
			&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: binaryutil.NativeEndian.PutUint32(unix.RTN_LOCAL)},
			&expr.Verdict{Kind: expr.VerdictDrop},
		}})
	})
}

func TestAFirewallFindsEveryAddressLocal(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l)
		holder, _ := s.start()
		dropUnlessLocal(holder, false)
		s.wantServed(holder)
		s.waitForm(holder, true)
	})
}

func TestAStrongHostRuleMakesThemOrdinary(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l)
		for _, h := range s.hosts {
			dropUnlessLocal(h, true)
		}
		s.hosts.Start()
		holder := l.WaitHolder(s.addrs[0])
		s.waitForm(holder, false)
		s.wantServed(holder)
		holder.WaitStatus("a warning", func(st lab.Status) bool { return st.Warns("bulk is not in effect", "guard in") })
	})
}
