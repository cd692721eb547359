package announce

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"pgregory.net/rapid"

	"vipd/election"
	"vipd/internal/lab"
)

func TestFilterPassesEveryAddressOfTheFile(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base := rapid.SampledFrom([]string{"10.0.0.0", "255.255.0.0", "2001:db8::", "2001:db8::ffff:ff00"}).Draw(t, "base")
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		oneIn := rapid.IntRange(1, 200).Draw(t, "one in")
		var tried, listed []netip.Addr
		for a := netip.MustParseAddr(base); len(tried) < 2048; a = a.Next() {
			if tried = append(tried, a); random.IntN(oneIn) == 0 {
				listed = append(listed, a)
			}
		}
		addrs := election.NewSet(listed...)
		vm, err := bpf.NewVM(append(acceptWithin(12, spansOf(addrs, tried[0].Is6())), drop))
		if err != nil {
			t.Fatal(err)
		}
		exact := len(addrs) < maxSpans
		for _, a := range tried {
			b := a.As16()
			n, err := vm.Run(b[:])
			if passed, wanted := n > 0, addrs.Contains(a); err != nil || wanted && !passed || exact && passed && !wanted {
				t.Fatalf("%v: passed is %v (%v), with %v", a, passed, err, addrs)
			}
		}
	})
}

// The kernel takes the largest filter, and the filter follows the file.
func TestWireHearsScatteredAddressesAfterAnUpdate(t *testing.T) {
	host := lab.Single(t)
	near, far := cable(t, "wire0", 0, host)
	w := wireOn(t, near)
	var addrs []netip.Addr
	for i := range 4096 {
		addrs = append(addrs, netip.AddrFrom4([4]byte{200, byte(i >> 8), byte(i), 1}), netip.MustParseAddr(fmt.Sprintf("2001:db8::f%03x:1", i)))
	}
	must(t, w.Update(w.wanted, election.NewSet(addrs...)))
	for _, addr := range slices.Concat(addrs[:2], addrs[4000:4002], addrs[len(addrs)-2:]) {
		// The address is the target of one frame, and the sender of the other.
		other, kind := vip4, []byte{0x08, 0x06}
		if addr.Is6() {
			other, kind = vip6, []byte{0x86, 0xdd}
		}
		for _, ends := range [][2]netip.Addr{{other, addr}, {addr, other}} {
			b, to := encodeFrame(t, election.Frame{Kind: election.Query, Addr: ends[1]}, station{mac: theirMAC, addrs: []netip.Prefix{netip.PrefixFrom(ends[0], 0)}})
			if addr.Is6() {
				copy(b[8:], ends[0].AsSlice())
			}
			lab.Eventually(t, fmt.Sprintf("a query from %v for %v", ends[0], ends[1]), func() bool {
				for len(w.Broadcast) > 0 {
					if f := (<-w.Broadcast).(election.Heard).Frame; f.Asker == ends[0] && f.Addr == ends[1] {
						return true
					}
				}
				(&lab.Link{Host: host, Index: far.Attrs().Index}).Inject(slices.Concat(to[:], theirMAC[:], kind, b))
				return false
			})
		}
	}
}
