package connections

import (
	"net"
	"net/netip"
	"testing"

	"vipd/internal/lab"
	"vipd/internal/sockets"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestSocketsAreListedOnlyIfSomeMayMatter(t *testing.T) {
	host := lab.Single(t)
	var l lull
	want := func(when, matters string, count int) {
		t.Helper()
		got := 0
		err := host.Do(func() error {
			return l.each([]netip.Addr{netip.MustParseAddr(matters)}, func(sockets.Socket) { got++ })
		})
		if err != nil || got != count {
			t.Errorf("%s: %d sockets were listed (%v), want %d", when, got, err, count)
		}
	}
	connect := func(addr string) {
		t.Helper()
		listener := host.Listen("tcp", net.JoinHostPort(addr, "0"))
		client, err := host.DialContext(t.Context(), "tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		server, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { client.Close(); server.Close() })
	}
	connect("127.0.0.1")
	want("at first", "::1", 0)
	// Only a listing could find out that this is untrue.
	l.unused[netip.MustParseAddr("127.0.0.1")] = true
	want("with nothing new", "127.0.0.1", 0)
	delete(l.unused, netip.MustParseAddr("127.0.0.1"))
	want("when an old socket's address begins to matter", "127.0.0.1", 2)
	want("for an address with none", "::1", 0)
	connect("::1")
	want("after a new connection", "::1", 2)
	want("while that lasts", "::1", 2)
}
