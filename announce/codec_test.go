package announce

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"vipd/election"
)

var (
	vip4, vip6 = netip.MustParseAddr("192.0.2.10"), netip.MustParseAddr("2001:db8::a")
	ourMAC     = election.MAC{2, 0, 0, 0, 0, 11}
	theirMAC   = election.MAC{2, 0, 0, 0, 0, 12}
	us         = station{mac: ourMAC, addrs: []netip.Prefix{netip.MustParsePrefix("192.0.2.11/24"), netip.MustParsePrefix("fe80::b/64")}}
)

func unhex(text string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		panic(err)
	}
	return b
}

// These are a kernel's replies, written out from RFC 826 and RFC 4861.
func arpReply() []byte {
	return unhex("0001 0800 06 04 0002 02000000000c c000020a 02000000000b 00000000")
}

func advertisement(flags, options string) []byte {
	b := unhex("60000000 0000 3a ff 20010db800000000000000000000000a fe80000000000000000000000000000b" +
		"88 00 0000" + flags + "000000 20010db800000000000000000000000a" + options)
	binary.BigEndian.PutUint16(b[4:], uint16(len(b)-ipv6HeaderLen))
	return b
}

const (
	solicited, solicitedOverride = "40", "60"
	targetOption                 = "0201 02000000000c"
	// A routes option that is two units long, which has no place in these messages.
	strangeOption = "1802 ffffffffffff ffffffffffffffff"
)

func encodeFrame(t testing.TB, f election.Frame, from station) ([]byte, election.MAC) {
	t.Helper()
	encode := encodeARP
	if f.Addr.Is6() {
		encode = encodeNDP
	}
	b, to, err := encode(f, from)
	if err != nil {
		t.Fatalf("encode %+v: %v", f, err)
	}
	return b, to
}

func sentFrames(addr netip.Addr) []election.Frame {
	return []election.Frame{
		{Kind: election.Probe, Addr: addr}, {Kind: election.Probe, Addr: addr, Peer: theirMAC},
		{Kind: election.Probe, Addr: addr, Bid: true}, {Kind: election.Probe, Addr: addr, Peer: theirMAC, Bid: true},
		{Kind: election.Query, Addr: addr}, {Kind: election.Query, Addr: addr, Peer: theirMAC},
		{Kind: election.Announcement, Addr: addr}, {Kind: election.Defence, Addr: addr, Peer: theirMAC},
	}
}

func TestEachFrameIsHeardAsItWasMeant(t *testing.T) {
	for _, f := range slices.Concat(sentFrames(vip4), sentFrames(vip6)) {
		b, to := encodeFrame(t, f, us)
		unicast := to[0]&1 == 0
		if unicast == f.Peer.IsZero() || unicast && to != f.Peer {
			t.Errorf("%+v is sent to %v", f, to)
		}
		// Ethernet pads short frames.
		b = append(b, make([]byte, 18)...)
		got, ok := decodeARP(b, unicast)
		asker := us.addrs[0].Addr()
		if f.Addr.Is6() {
			got, ok = decodeNDP(b, ourMAC, unicast)
			asker = us.addrs[1].Addr()
		}
		want := election.Frame{Kind: f.Kind, Addr: f.Addr, Peer: ourMAC, Bid: f.Bid}
		if f.Kind == election.Query {
			want.Asker = asker
		}
		if !ok || got != want {
			t.Errorf("%+v is heard as %+v, %v", f, got, ok)
		}
	}
}

func TestAnAnnouncementForAVirtualMACIsSigned(t *testing.T) {
	virtual := election.MAC{0, 0, 0x5e, 0, 1, 51}
	for _, f := range []election.Frame{
		{Kind: election.Announcement, Addr: vip4}, {Kind: election.AnnouncementReply, Addr: vip4}, {Kind: election.Announcement, Addr: vip6},
	} {
		f.Virtual = virtual
		b, to := encodeFrame(t, f, us)
		decode := func(b []byte) election.Frame {
			heard, _ := decodeARP(b, false)
			if f.Addr.Is6() {
				heard, _ = decodeNDP(b, virtual, false)
			}
			return heard
		}
		padded := wholeFrame(to, virtual, 0, b)[14:]
		if got := decode(padded); got != (election.Frame{Kind: election.Announcement, Addr: f.Addr, Peer: ourMAC, Virtual: virtual}) {
			t.Errorf("%+v is heard as %+v", f, got)
		}
		if f.Addr.Is4() { // a switch that inspects ARP may drop the padding
			if got := decode(b[:arpLen]); got != (election.Frame{Kind: election.Announcement, Addr: f.Addr, Peer: virtual}) {
				t.Errorf("with no padding, %+v is heard as %+v", f, got)
			}
		}
	}
}

func TestARPOnTheWire(t *testing.T) {
	for kind, want := range map[election.FrameKind]string{
		election.Probe:             "0001 02000000000b 00000000 000000000000 c000020a",
		election.Query:             "0001 02000000000b c000020b 000000000000 c000020a",
		election.Announcement:      "0001 02000000000b c000020a 000000000000 c000020a",
		election.AnnouncementReply: "0002 02000000000b c000020a 02000000000b c000020a",
	} {
		if got, to := encodeFrame(t, election.Frame{Kind: kind, Addr: vip4}, us); !bytes.Equal(got, unhex("0001 0800 06 04"+want)) || to != broadcast {
			t.Errorf("kind %d is %x, to %v", kind, got, to)
		}
	}
}

func TestNDPOnTheWire(t *testing.T) {
	probe, to := encodeFrame(t, election.Frame{Kind: election.Probe, Addr: vip6}, station{mac: ourMAC})
	if from := netip.AddrFrom16([16]byte(probe[8:])); from.String() != "fe80::ff:fe00:b" || to.String() != "33:33:ff:00:00:0a" {
		t.Errorf("a link with no address probes from %v to %v", from, to)
	}
	for router, flags := range map[bool]byte{false: 0x20, true: 0xa0} {
		b, to := encodeFrame(t, election.Frame{Kind: election.Announcement, Addr: vip6}, station{mac: ourMAC, router: router})
		if got := b[ipv6HeaderLen+4]; got != flags || to.String() != "33:33:00:00:00:01" {
			t.Errorf("router %v: the flags are %#x, to %v", router, got, to)
		}
	}
	for _, f := range sentFrames(vip6) {
		b, _ := encodeFrame(t, f, us)
		sum := int(b[6]) + len(b) - ipv6HeaderLen // RFC 8200, 8.1
		for word := range slices.Chunk(b[8:], 2) {
			sum += int(binary.BigEndian.Uint16(word))
		}
		if sum%0xffff != 0 {
			t.Errorf("%+v has a wrong checksum", f)
		}
	}
}

func TestKernelsRepliesAreAnswers(t *testing.T) {
	if got, ok := decodeARP(arpReply(), true); !ok || got != (election.Frame{Kind: election.Answer, Addr: vip4, Peer: theirMAC}) {
		t.Errorf("ARP: got %+v, %v", got, ok)
	}
	for name, b := range map[string][]byte{
		"to a multicast probe":   advertisement(solicitedOverride, targetOption),
		"to a unicast probe":     advertisement(solicited, ""),
		"with an unknown option": advertisement(solicitedOverride, strangeOption+targetOption),
	} {
		if got, ok := decodeNDP(b, theirMAC, true); !ok || got != (election.Frame{Kind: election.Answer, Addr: vip6, Peer: theirMAC}) {
			t.Errorf("%s: got %+v, %v", name, got, ok)
		}
	}
}

func with(b []byte, at int, text string) []byte {
	copy(b[at:], unhex(text))
	return b
}

var (
	badARP = map[string][]byte{
		"cut short":             arpReply()[:27],
		"another protocol":      with(arpReply(), 2, "86dd"),
		"long addresses":        with(arpReply(), 4, "ffff"),
		"RARP":                  with(arpReply(), 6, "0004"),
		"a multicast sender":    with(arpReply(), 8, "01"),
		"no sender":             with(arpReply(), 8, "000000000000"),
		"a reply about nothing": with(arpReply(), 14, "00000000"),
	}
	badNDP = map[string][]byte{
		"cut short":              advertisement(solicitedOverride, targetOption)[:71],
		"no room for a target":   with(advertisement(solicited, ""), 4, "0008"),
		"not ICMP":               with(advertisement(solicited, ""), 6, "11"),
		"passed on by a router":  with(advertisement(solicited, ""), 7, "fe"),
		"a router advertisement": with(advertisement(solicited, ""), 40, "86"),
		"another code":           with(advertisement(solicited, ""), 41, "01"),
		"a multicast target":     with(advertisement(solicited, ""), 48, "ff02"),
		"an IPv4 target":         with(advertisement(solicited, ""), 48, "00000000000000000000ffffc000020a"),
		"from a proxy":           advertisement(solicited, targetOption),
		"an empty option":        advertisement(solicitedOverride, "0200 02000000000c"),
		"an option past the end": advertisement(solicitedOverride, "02ff 02000000000c"),
		"half an option":         advertisement(solicitedOverride, "02"),
	}
)

func TestBadFramesAreIgnored(t *testing.T) {
	for name, b := range badARP {
		if f, ok := decodeARP(b, true); ok {
			t.Errorf("ARP, %s: heard %+v", name, f)
		}
	}
	for name, b := range badNDP {
		if f, ok := decodeNDP(b, theirMAC, true); ok {
			t.Errorf("NDP, %s: heard %+v", name, f)
		}
	}
}

func FuzzARP(f *testing.F) {
	addSeeds(f, vip4, badARP, arpReply())
	f.Fuzz(func(t *testing.T, b []byte, unicast bool) {
		if heard, ok := decodeARP(b, unicast); ok {
			wantSound(t, heard, 32, unicast)
		}
	})
}

func FuzzNDP(f *testing.F) {
	addSeeds(f, vip6, badNDP, advertisement(solicitedOverride, strangeOption+targetOption))
	f.Fuzz(func(t *testing.T, b []byte, unicast bool) {
		if heard, ok := decodeNDP(b, theirMAC, unicast); ok {
			wantSound(t, heard, 128, unicast)
		}
	})
}

func addSeeds(f *testing.F, addr netip.Addr, bad map[string][]byte, reply []byte) {
	f.Add(reply, true)
	for _, frame := range sentFrames(addr) {
		b, _ := encodeFrame(f, frame, us)
		f.Add(b, !frame.Peer.IsZero())
	}
	for _, b := range bad {
		f.Add(b, false)
	}
}

// wantSound checks what the election takes for granted about a frame.
func wantSound(t *testing.T, f election.Frame, bits int, unicast bool) {
	t.Helper()
	switch {
	case f.Kind < election.Probe || f.Kind > election.Announcement:
		t.Errorf("%+v has no kind that is heard", f)
	case f.Addr.BitLen() != bits || f.Addr.Is4In6() || f.Addr.IsUnspecified() || f.Addr.IsMulticast():
		t.Errorf("%+v is about no host's address", f)
	case f.Peer.IsZero() || f.Peer[0]&1 != 0:
		t.Errorf("%+v is from no single machine", f)
	case !unicast && (f.Kind == election.Answer || f.Kind == election.Defence):
		t.Errorf("%+v was not meant for us", f)
	}
	encodeFrame(t, election.Frame{Kind: election.Defence, Addr: f.Addr, Peer: f.Peer}, us)
}

func TestQueriesComeFromTheAddressThatTheKernelWouldUse(t *testing.T) {
	host := station{
		mac:      ourMAC,
		addrs:    []netip.Prefix{netip.MustParsePrefix("2001:db8::b/128"), netip.MustParsePrefix("198.51.100.7/32"), netip.MustParsePrefix("192.0.2.11/32")},
		onLink:   []election.OnLinkRoute{{Subnet: netip.MustParsePrefix("192.0.2.0/24")}},
		gateways: []netip.Addr{netip.MustParseAddr("203.0.113.1")},
	}
	for target, want := range map[string]string{"192.0.2.1": "192.0.2.11", "203.0.113.1": "198.51.100.7", "203.0.113.2": "0.0.0.0"} {
		b, _ := encodeFrame(t, election.Frame{Kind: election.Query, Addr: netip.MustParseAddr(target)}, host)
		if got := netip.AddrFrom4([4]byte(b[14:])); got.String() != want {
			t.Errorf("a query for %s comes from %s, want %s", target, got, want)
		}
	}
}

// The first release knows a probe by its sender in ARP, and by its last option in NDP.
func TestBidIsAProbeToTheFirstRelease(t *testing.T) {
	if b, _ := encodeFrame(t, election.Frame{Kind: election.Probe, Addr: vip4, Bid: true}, us); !bytes.Equal(b[6:], unhex("0001 02000000000b 00000000 766970640002 c000020a")) {
		t.Errorf("in ARP it is %x", b)
	}
	b, _ := encodeFrame(t, election.Frame{Kind: election.Probe, Addr: vip6, Bid: true}, us)
	if options := b[ipv6HeaderLen+neighbourLen:]; !bytes.Equal(options, unhex("0101 02000000000b 0e01 766970640002 0e01 766970640001")) {
		t.Errorf("in NDP its options are %x", options)
	}
}
