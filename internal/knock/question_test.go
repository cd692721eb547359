package knock

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/lab"
)

func defend(t *testing.T, h *lab.Host, port uint16, held ...netip.Addr) (d *Defender) {
	t.Helper()
	if err := h.Do(func() (err error) {
		d, err = Defend(port, func(a netip.Addr) bool { return slices.Contains(held, a) })
		return err
	}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.Close)
	return d
}

func ask(t *testing.T, from *lab.Host, host netip.Addr, port uint16, about netip.Addr, wait time.Duration) (defended bool) {
	_ = from.Do(func() error {
		defended = Ask(t.Context(), election.Question{Host: netip.AddrPortFrom(host, port), Addr: about, Wait: wait})
		return nil
	})
	return defended
}

// allowOnlyPing drops, both ways, all but echo requests, NDP, and what belongs to a tracked connection.
func allowOnlyPing(h *lab.Host) {
	accept := &expr.Verdict{Kind: expr.VerdictAccept}
	h.Nftables(func(conn *nftables.Conn) {
		table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "strict"})
		for name, hook := range map[string]*nftables.ChainHook{"in": nftables.ChainHookInput, "out": nftables.ChainHookOutput} {
			chain := conn.AddChain(&nftables.Chain{
				Table: table, Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook,
				Priority: nftables.ChainPriorityFilter, Policy: new(nftables.ChainPolicyDrop),
			})
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
				&expr.Ct{Register: 1, Key: expr.CtKeySTATE},
				&expr.Cmp{Register: 1, Data: binaryutil.NativeEndian.PutUint32(expr.CtStateBitESTABLISHED)}, accept,
			}})
			for _, allowed := range [][2]byte{{unix.IPPROTO_ICMP, 8}, {unix.IPPROTO_ICMPV6, 128}, {unix.IPPROTO_ICMPV6, 135}, {unix.IPPROTO_ICMPV6, 136}} {
				conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
					&expr.Meta{Register: 1, Key: expr.MetaKeyL4PROTO}, &expr.Cmp{Register: 1, Data: allowed[:1]},
					&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Len: 1}, &expr.Cmp{Register: 1, Data: allowed[1:]}, accept,
				}})
			}
		}
	})
}

func TestOnlyTheDaemonThatHoldsAnAddressDefendsIt(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		asker, holder, second := l.Host("asker"), l.Host("holder"), l.Addr(77)
		holder.Link(0).AddAddr(netip.PrefixFrom(second, l.LAN.Subnet().Bits()))
		allowOnlyPing(asker)
		allowOnlyPing(holder)
		v4, v6, ofOtherCluster := lab.Routed4(1), lab.Routed6(1), lab.Routed4(2)
		d := defend(t, holder, 7947, v4, v6)
		defend(t, holder, 7000, ofOtherCluster)

		// The kernel would reply to one of these from the other.
		for _, host := range []netip.Addr{holder.Addr(), second} {
			for port, held := range map[uint16][]netip.Addr{7947: {v4, v6}, 7000: {ofOtherCluster}} {
				for _, a := range held {
					if !ask(t, asker, host, port, a, lab.Patience) {
						t.Fatalf("port %d of %s did not defend %s", port, host, a)
					}
				}
			}
		}
		const wait = 200 * time.Millisecond
		if ask(t, asker, holder.Addr(), 7947, ofOtherCluster, wait) {
			t.Error("another cluster's address was defended")
		}
		if d.Close(); ask(t, asker, holder.Addr(), 7947, v4, wait) {
			t.Error("the kernel's own reply counts as a defence")
		}
	})
}

func TestAFloodOfQuestionsIsBoundedAndLeavesRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l limit
		began, allowed := time.Now(), 0
		for range readsInAll - 1 {
			if l.allows(lab.Routed4(1)) {
				allowed++
			}
		}
		if other := l.allows(lab.Routed4(2)); allowed != answersToEach || !other || time.Since(began) != 0 {
			t.Errorf("the flood got %d answers, and another host one: %t", allowed, other)
		}
		allowed = 0
		for n := range readsInAll {
			if l.allows(lab.Routed4(n)) {
				allowed++
			}
		}
		if allowed != answersInAll || time.Since(began) != window {
			t.Errorf("%d senders got answers, after %v", allowed, time.Since(began))
		}
	})
}

var samplePacket = packet{id: 1, seq: 2, port: 7947, nonce: 0x0102030405060708, addr: netip.MustParseAddr("192.0.2.10")}

// received is what a raw socket reads.
func received(t testing.TB, f family, k kind, p packet) []byte {
	t.Helper()
	b, err := f.encode(k, p)
	if err != nil {
		t.Fatal(err)
	}
	if f == icmp4 {
		const withOptions = 0x46
		b = slices.Concat([]byte{withOptions}, make([]byte, 23), b)
	}
	return b
}

func TestTheFormatHasNotChanged(t *testing.T) {
	const rest = "1f0b" + "0102030405060708" + "00000000000000000000ffffc000020a"
	for k, want := range map[kind]string{question: "8000000000010002" + "7669703f" + rest, defence: "8100000000010002" + "76697021" + rest} {
		b := received(t, icmp6, k, samplePacket)
		if got := hex.EncodeToString(b); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if p, ok := icmp6.decode(k, append(b, "of a later release"...)); !ok || p != samplePacket {
			t.Errorf("with more data, it reads as %+v, %t", p, ok)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, family := range []family{icmp4, icmp6} {
		f.Add(received(f, family, question, samplePacket))
		f.Add(received(f, family, defence, samplePacket))
	}
	f.Add([]byte{0x4f})
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, family := range []family{icmp4, icmp6} {
			for _, k := range []kind{question, defence} {
				p, ok := family.decode(k, b)
				if !ok {
					continue
				}
				family.fromDestination(b, nil)
				again := received(t, family, k, p)
				if !bytes.Contains(b, again[len(again)-dataLen:]) {
					t.Errorf("%x was read as %+v", b, p)
				}
			}
		}
	})
}
