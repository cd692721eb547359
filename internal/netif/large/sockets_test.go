package large

import (
	"net/netip"
	"slices"
	"testing"

	"vipd/internal/lab"
	"vipd/internal/sockets"
)

func TestOnlyTheSocketsAtSomeAddressesAreListed(t *testing.T) {
	t.Parallel()
	server, client := lab.Pair(t)
	h := host{Host: server, t: t}
	// The listener is for both families, so its IPv4 connections have mapped addresses.
	listener := h.Listen("tcp", ":80")
	for _, addr := range []netip.Addr{h.Addr4(), h.Addr6()} {
		conn, err := client.DialContext(t.Context(), "tcp", netip.AddrPortFrom(addr, 80).String())
		h.must(err)
		accepted, err := listener.Accept()
		h.must(err)
		t.Cleanup(func() { conn.Close(); accepted.Close() })
	}
	v4, v6, other4, other6 := h.Addr4(), h.Addr6(), client.Addr4(), client.Addr6()
	for _, c := range []struct{ ask, want []netip.Addr }{
		{[]netip.Addr{v4}, []netip.Addr{v4}},
		{[]netip.Addr{other4, v6, other6}, []netip.Addr{v6}},
		{[]netip.Addr{v6, other4, v4}, []netip.Addr{v4, v6}},
		{[]netip.Addr{other4, other6}, nil},
	} {
		var got []netip.Addr
		h.must(h.Do(func() error {
			return sockets.EachAt(c.ask, func(s sockets.Socket) { got = append(got, s.Local.Addr()) })
		}))
		if slices.SortFunc(got, netip.Addr.Compare); !slices.Equal(got, c.want) {
			t.Errorf("asked for %v, and got %v", c.ask, got)
		}
	}
}
