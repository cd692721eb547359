package lab

import (
	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// tableName names the lab's table, on the switch and on hosts.
const tableName = "lab"

// programSwitch replaces the switch's rules, in one step, with those that the
// faults call for. The caller holds l.mu.
func (l *Lab) programSwitch() error {
	table := &nftables.Table{Family: nftables.TableFamilyBridge, Name: tableName}
	l.filter.AddTable(table)
	l.filter.DelTable(table)
	l.filter.AddTable(table)
	// The bridge learns a sender's port between these two hooks.
	arriving := addChain(l.filter, table, "arriving", nftables.ChainHookPrerouting)
	leaving := addChain(l.filter, table, "leaving", nftables.ChainHookForward)

	for _, s := range l.segments {
		var sides bool
		for _, k := range s.links {
			sides = sides || k.faults.side != 0
		}
		for _, k := range s.links {
			from, to := port(expr.MetaKeyIIF, k), port(expr.MetaKeyOIF, k)
			if k.faults.mute {
				drop(l.filter, arriving, from)
			}
			if k.faults.deaf {
				drop(l.filter, leaving, to)
			}
			for _, sender := range k.faults.unheard {
				drop(l.filter, leaving, port(expr.MetaKeyIIF, sender), to)
			}
			if k.faults.loss > 0 {
				drop(l.filter, arriving, from, chance(k.faults.loss))
				drop(l.filter, leaving, to, chance(k.faults.loss))
			}
			if s.loss > 0 {
				drop(l.filter, leaving, to, chance(s.loss))
			}
			if sides {
				side := binaryutil.NativeEndian.PutUint32(uint32(k.faults.side))
				l.filter.AddRule(&nftables.Rule{Table: table, Chain: arriving, Exprs: append(from,
					&expr.Immediate{Register: 1, Data: side},
					&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1},
				)})
				drop(l.filter, leaving, to, meta(expr.MetaKeyMARK, expr.CmpOpNeq, side))
			}
		}
	}
	return l.filter.Flush()
}

func addChain(conn *nftables.Conn, table *nftables.Table, name string, hook *nftables.ChainHook) *nftables.Chain {
	return conn.AddChain(&nftables.Chain{
		Table: table, Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityFilter,
	})
}

// drop adds a rule that drops the packets that meet all the conditions.
func drop(conn *nftables.Conn, chain *nftables.Chain, conditions ...[]expr.Any) {
	rule := &nftables.Rule{Table: chain.Table, Chain: chain}
	for _, condition := range conditions {
		rule.Exprs = append(rule.Exprs, condition...)
	}
	rule.Exprs = append(rule.Exprs, &expr.Verdict{Kind: expr.VerdictDrop})
	conn.AddRule(rule)
}

func meta(key expr.MetaKey, op expr.CmpOp, value []byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: op, Register: 1, Data: value}}
}

func port(key expr.MetaKey, k *Link) []expr.Any {
	return meta(key, expr.CmpOpEq, binaryutil.NativeEndian.PutUint32(uint32(k.port.Attrs().Index)))
}

func chance(percent float64) []expr.Any {
	return numberBelow(unix.NFT_NG_RANDOM, uint32(percent/100*numbers))
}

// numbers is how many there are for numberBelow to give.
const numbers = 1_000_000

// numberBelow gives each packet a number, at random or in turn, and compares it.
func numberBelow(order, limit uint32) []expr.Any {
	return []expr.Any{
		&expr.Numgen{Register: 1, Type: order, Modulus: numbers},
		// The number is native-endian, and "less than" compares bytes in order.
		&expr.Byteorder{SourceRegister: 1, DestRegister: 1, Op: expr.ByteorderHton, Len: 4, Size: 4},
		&expr.Cmp{Op: expr.CmpOpLt, Register: 1, Data: binaryutil.BigEndian.PutUint32(limit)},
	}
}

// Protocol is a transport protocol's number.
type Protocol byte

// The protocols that a firewall can block.
const (
	TCP Protocol = unix.IPPROTO_TCP
	UDP Protocol = unix.IPPROTO_UDP
)

// Block makes the host's firewall drop what arrives for a port, until Unblock.
func (h *Host) Block(number uint16, protocols ...Protocol) {
	h.lab.t.Helper()
	h.lab.Notef("%s: block port %d", h, number)
	h.Nftables(func(conn *nftables.Conn) {
		input := addChain(conn, conn.AddTable(firewall()), "input", nftables.ChainHookInput)
		for _, protocol := range protocols {
			drop(conn, input, meta(expr.MetaKeyL4PROTO, expr.CmpOpEq, []byte{byte(protocol)}), []expr.Any{
				&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
				&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binaryutil.BigEndian.PutUint16(number)},
			})
		}
	})
}

// TCPFlag is a bit of a TCP header.
type TCPFlag byte

// The flags that begin and end a connection.
const (
	FIN TCPFlag = 0x01
	SYN TCPFlag = 0x02
	RST TCPFlag = 0x04
)

// LoseFirst makes the host's firewall drop the first n TCP packets that arrive with a flag.
func (h *Host) LoseFirst(n uint32, flag TCPFlag) {
	h.lab.t.Helper()
	h.lab.Notef("%s: lose %d TCP packets with the flag %#x", h, n, flag)
	h.Nftables(func(conn *nftables.Conn) {
		input := addChain(conn, conn.AddTable(firewall()), "input", nftables.ChainHookInput)
		drop(conn, input, meta(expr.MetaKeyL4PROTO, expr.CmpOpEq, []byte{byte(TCP)}), []expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 13, Len: 1},
			&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{byte(flag)}, Xor: []byte{0}},
			&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{0}},
		}, numberBelow(unix.NFT_NG_INCREMENTAL, n))
	})
}

// Unblock removes the host's firewall.
func (h *Host) Unblock() {
	h.lab.t.Helper()
	h.lab.Notef("%s: unblock", h)
	h.Nftables(func(conn *nftables.Conn) { conn.DelTable(conn.AddTable(firewall())) })
}

// BlockGossip closes the gossip port on all the hosts.
func (hs Hosts) BlockGossip() {
	for _, h := range hs {
		h.Block(GossipPort, TCP, UDP)
	}
}

// Unblock removes the firewalls of all the hosts.
func (hs Hosts) Unblock() {
	for _, h := range hs {
		h.Unblock()
	}
}

func firewall() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: tableName}
}

// Nftables gives edit a connection to the host's nftables, and commits.
func (h *Host) Nftables(edit func(*nftables.Conn)) {
	h.lab.t.Helper()
	conn, err := nftables.New(nftables.WithNetNSFd(h.Namespace()))
	h.lab.must(err, "open nftables on %s", h)
	edit(conn)
	h.lab.must(conn.Flush(), "change nftables on %s", h)
}

// FlushRuleset does what nft flush ruleset would.
func (h *Host) FlushRuleset() {
	h.lab.t.Helper()
	h.Nftables((*nftables.Conn).FlushRuleset)
}
