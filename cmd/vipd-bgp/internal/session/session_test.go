package session

import (
	"bufio"
	"bytes"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/osrg/gobgp/v4/pkg/packet/bfd"
	packet "github.com/osrg/gobgp/v4/pkg/packet/bgp"
	"go.uber.org/goleak"

	"vipd/internal/bgp"
)

var (
	routerAddr = netip.MustParseAddr("10.0.0.1")
	settings   = Settings{Addr: routerAddr, ASN: 65000, LocalASN: 65001, RouterID: routerAddr.Next(), HoldTime: 9 * time.Second, IPv4: true}
)

// A router that refuses a host costs an engine every two seconds, for as long as that lasts.
func TestAnEngineLeavesNothingBehind(t *testing.T) {
	defer goleak.VerifyNone(t)
	e, err := startEngine(settings, routerAddr, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	<-e.listening
	e.stop()
}

func wire(t testing.TB, messages ...*packet.BGPMessage) (data []byte) {
	for _, m := range messages {
		b, err := m.Serialize()
		if err != nil {
			t.Fatal(err)
		}
		data = append(data, b...)
	}
	return data
}

func openMessage(t testing.TB, caps ...packet.ParameterCapabilityInterface) *packet.BGPMessage {
	m, err := packet.NewBGPOpenMessage(packet.AS_TRANS, 9, routerAddr, []packet.OptionParameterInterface{packet.NewOptionParameterCapability(caps)})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// passThrough returns what gobgp reads when a router sends data.
func passThrough(data []byte) ([]byte, heard) {
	tap := newTap(nil, false)
	tap.in, tap.opened = bufio.NewReader(bytes.NewReader(data)), func(*open) error { return nil }
	out, _ := io.ReadAll(struct{ io.Reader }{tap})
	return out, tap.story()
}

func TestGobgpSeesNoUpdate(t *testing.T) {
	hello, alive := openMessage(t, packet.NewCapFourOctetASNumber(4200000000)), packet.NewBGPKeepAliveMessage()
	out, h := passThrough(wire(t, hello, alive, packet.NewEndOfRib(packet.RF_IPv6_UC), alive))
	if !bytes.Equal(out, wire(t, hello, alive, alive, alive)) {
		t.Errorf("gobgp reads %x", out)
	}
	if !h.established || *h.open != (open{asn: 4200000000, ipv4: true}) {
		t.Errorf("heard %+v, with %+v", h, h.open)
	}
}

func FuzzWhatARouterSends(f *testing.F) {
	hello, alive := openMessage(f, packet.NewCapMultiProtocol(packet.RF_IPv6_UC)), packet.NewBGPKeepAliveMessage()
	f.Add(wire(f, hello, alive, packet.NewEndOfRib(packet.RF_IPv4_UC)))
	f.Add(wire(f, alive, alive, packet.NewBGPNotificationMessage(6, 2, []byte{200, 'x'})))
	f.Add(append(bytes.Repeat([]byte{255}, 16), 0, 3, 2))
	f.Fuzz(func(t *testing.T, data []byte) {
		out, h := passThrough(data)
		if len(out) > len(data) || h.established && h.open == nil || faultOf(settings, h).detail == "" {
			t.Errorf("%x gives %x, and %+v", data, out, h)
		}
	})
}

func TestTheOpenClaimsForwardingAlwaysAndARestartOnce(t *testing.T) {
	for restarted, flags := range map[bool]uint8{true: 0x08, false: 0} {
		c := packet.NewCapGracefulRestart(false, false, 30, []*packet.CapGracefulRestartTuple{packet.NewCapGracefulRestartTuple(packet.RF_IPv4_UC, false)})
		claimForwarding(openMessage(t, c).Body.(*packet.BGPOpen), restarted)
		if c.Flags != flags || c.Tuples[0].Flags != 0x80 {
			t.Errorf("restarted is %v, and the flags are %x and %x", restarted, c.Flags, c.Tuples[0].Flags)
		}
	}
}

func TestFaultsOfNotifications(t *testing.T) {
	for _, c := range []struct {
		code, subcode uint8
		established   bool
		want          fault
	}{
		{2, 6, false, fault{bgp.Closed, "the router refuses a hold time of 9s; raise bgp.hold_time"}},
		{2, 3, false, fault{bgp.Closed, "the router refuses the router ID 10.0.0.2; set bgp.router_id"}},
		{4, 0, true, fault{bgp.HoldExpired, "the router heard nothing from this host for the hold time"}},
		{6, 10, true, fault{bgp.BFDFailed, "the router lost this host's BFD packets"}},
		{6, 5, false, fault{bgp.Refused, "the router says: connection rejected"}},
		{6, 1, true, fault{bgp.Closed, "the router ended it: maximum number of prefixes reached"}},
	} {
		h := heard{established: c.established, received: &packet.BGPNotification{ErrorCode: c.code, ErrorSubcode: c.subcode}}
		if got := faultOf(settings, h); *got != c.want {
			t.Errorf("%d/%d gives %+v", c.code, c.subcode, *got)
		}
	}
}

func TestEachNeighbourGetsATurn(t *testing.T) {
	a, b, c := routerAddr, routerAddr.Next(), routerAddr.Next().Next()
	var n neighbours
	n.established(b)
	var got []netip.Addr
	for range 4 {
		got = append(got, n.next([]netip.Addr{a, a, b, c}))
	}
	if !slices.Equal(got, []netip.Addr{b, a, c, b}) {
		t.Errorf("got %v", got)
	}
}

type deafPeer struct{}

func (deafPeer) Rx(*bfd.BFDHeader) bool { return true }
func (deafPeer) Stop()                  {}

func TestBFDIsUpOnlyAfterAHandshakeAndAdminDownIsNoFailure(t *testing.T) {
	w := &bfdWatch{peer: deafPeer{}, changed: make(chan struct{}, 1), failed: make(chan struct{}, 1)}
	for i, state := range []bfd.StateType{bfd.StateUp, bfd.StateInit, bfd.StateUp, bfd.StateAdminDown} {
		if w.hear(&bfd.BFDHeader{State: state}); w.up.Load() != (i == 2) {
			t.Errorf("after packet %d, up is %v", i, w.up.Load())
		}
	}
	if err := w.ResetPeer(t.Context(), nil); err != nil || len(w.failed) > 0 {
		t.Errorf("AdminDown ends the session: %v", err)
	}
}
