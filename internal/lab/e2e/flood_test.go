package e2e

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mdlayher/ndp"

	"vipd/internal/lab"
)

const (
	// A wave is floodBursts bursts, one every floodGap.
	floodBursts = 150
	floodGap    = 20 * time.Millisecond
)

// flooder is a machine on the segment that does not have the key.
type flooder struct {
	*lab.Host
	t      *testing.T
	random *rand.ChaCha8
}

func (f flooder) noise(n int) []byte {
	b := make([]byte, n)
	_, _ = f.random.Read(b) // it never fails
	return b
}

// startFloodSite starts a site with all its ports open.
func startFloodSite(t *testing.T, l *lab.Lab) (*site, flooder) {
	l.Gateway()
	s := newSite(l, lab.Config{}, "a", "b", "c")
	s.hosts.Configure(lab.Config{Peers: s.hosts, Body: "metrics: {listen: 9100}\ndns: {listen: 5353, zone: vip.example.com}\n" + lab.Group("web", s.vip)})
	return s.start(), flooder{l.Client(), t, rand.NewChaCha8([32]byte{})}
}

// outlastFlood sends two waves. The first takes the heap to its working size, so
// whatever the second adds is growth. It allows each host that many log lines.
func (s *site) outlastFlood(t *testing.T, lines int, burst func()) {
	t.Helper()
	wave := func() {
		for range floodBursts {
			burst()
			time.Sleep(floodGap)
		}
	}
	calm, observer := s.holder.Usage(9100), s.holder.Lab().Observe(s.vip)
	logs := map[*lab.Host]string{}
	for _, h := range s.hosts {
		logs[h] = h.Log()
	}
	wave()
	first := s.holder.Usage(9100)
	wave()
	var second lab.Usage
	lab.Eventually(t, "the holder's goroutines and descriptors to be as few as before", func() bool {
		second = s.holder.Usage(9100)
		return second.Goroutines <= calm.Goroutines && second.Descriptors <= calm.Descriptors
	})

	t.Logf("before: %v; after one wave: %v; after two: %v", calm, first, second)
	if second.MemoryKiB > first.MemoryKiB+3<<10 || max(first.MemoryKiB, second.MemoryKiB) > calm.MemoryKiB+10<<10 {
		t.Error("the holder's memory grew")
	}
	for _, h := range s.hosts {
		// On a busy machine a member may be called silent for a moment, flood or none.
		added := slices.DeleteFunc(slices.Collect(strings.Lines(h.Log()[len(logs[h]):])), func(line string) bool { return strings.Contains(line, " member ") })
		if len(added) > lines {
			t.Errorf("%s logged %d lines, such as %q", h, len(added), added[len(added)-1])
		}
	}
	wantNoChange(t, observer.Stop())
	waitAgreed(s.hosts, s.vip)
}

var everyone = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// neighbourFrame is an ARP or NDP request, or a reply, by which sender at mac tells
// of itself. A request also asks for target.
func neighbourFrame(t *testing.T, reply bool, to, mac net.HardwareAddr, sender, target netip.Addr) []byte {
	if target.Is4() {
		op := map[bool]byte{false: 1, true: 2}[reply]
		return slices.Concat(to, mac, []byte{8, 6, 0, 1, 8, 0, 6, 4, 0, op}, mac, sender.AsSlice(), make([]byte, 6), target.AsSlice())
	}
	dst := netip.IPv6LinkLocalAllNodes()
	var msg ndp.Message = &ndp.NeighborAdvertisement{Override: true, Solicited: to[0]&1 == 0, TargetAddress: sender,
		Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: mac}}}
	if !reply {
		msg, dst = &ndp.NeighborSolicitation{TargetAddress: target, Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: mac}}}, target
	}
	body, err := ndp.MarshalMessageChecksum(msg, sender, dst)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Concat(to, mac, []byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, byte(len(body)), 58, 255}, sender.AsSlice(), dst.AsSlice(), body)
}

func TestFloodOfARPAndNDPChangesNothing(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s, f := startFloodSite(t, l)
		stream := s.client.StreamEvery(s.vip, gentleRate)
		s.outlastFlood(t, 0, func() {
			var frames [][]byte
			for range 20 {
				// Only the flooder asks for the address: all labs share one neighbour table.
				ask := neighbourFrame(t, false, everyone, f.MAC(), f.Addr(), s.vip)
				probe := neighbourFrame(t, false, everyone, f.MAC(), netip.IPv4Unspecified(), l.LAN.Addr4(10))
				if s.vip.Is6() {
					probe = append(slices.Clone(ask), "\x0e\x01vipd\x00\x01"...)
					probe[19] += 8
				}
				other := l.Addr(30 + int(f.noise(1)[0])%150)
				frames = append(frames, ask, probe,
					neighbourFrame(t, true, everyone, f.MAC(), other, other),
					neighbourFrame(t, true, s.holder.MAC(), f.MAC(), other, s.holder.Addr()),
					slices.Concat(ask[:len(ask)-20], f.noise(int(f.noise(1)[0]))))
			}
			f.Link(0).Inject(frames...)
		})
		wantOutageUnder(t, stream.Stop(), looseFailover)
	})
}

// Nothing can keep such a flood from misleading clients. They are corrected after it.
func TestFloodOfClaimsToTheAddressMovesNothing(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s, f := startFloodSite(t, l)
		s.outlastFlood(t, 20, func() {
			var frames [][]byte
			for range 20 {
				frames = append(frames, neighbourFrame(t, true, everyone, append([]byte{6, 0, 0, 0}, f.noise(2)...), s.vip, s.vip))
			}
			f.Link(0).Inject(frames...)
		})
		lab.Eventually(t, "the client to point at the holder", func() bool { return s.client.PointsAt(s.vip, s.holder) })
	})
}

func TestFloodOfGarbageOnEveryPortChangesNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	s, f := startFloodSite(t, l)
	// The cluster's label is in the clear, and gets garbage as far as the decryption.
	sniffer := s.holder.Sniff()
	var label []byte
	lab.Eventually(t, "a gossip packet", func() bool {
		for _, u := range gossipIn(sniffer) {
			if u.kind == lab.UDPDatagram {
				label = u.data[:8]
			}
		}
		return label != nil
	})
	sniffer.Stop()
	stream, udp := s.client.StreamEvery(s.vip, gentleRate), f.ListenUDP("udp4", ":0")
	endless := slices.Concat(label, binary.BigEndian.AppendUint32([]byte{10}, 16<<20), []byte{1}, f.noise(256<<10))

	// Each connection is left hanging until a hundred more have come.
	var open []net.Conn
	defer func() {
		for _, conn := range open {
			conn.Close()
		}
	}()
	made := 0
	connect := func(port uint16, data []byte) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		conn, err := f.DialContext(ctx, "tcp", netip.AddrPortFrom(s.holder.Addr(), port).String())
		if err != nil {
			return // the backlog is full
		}
		_ = conn.SetDeadline(time.Now().Add(5 * time.Millisecond))
		_, _ = conn.Write(data) // the daemon may hang up at any point
		if made, open = made+1, append(open, conn); len(open) > 100 {
			open[0].Close()
			open = open[1:]
		}
	}
	s.outlastFlood(t, 0, func() {
		for range 25 {
			junk := f.noise(1 + 5*int(f.noise(1)[0]))
			for _, p := range []struct {
				port uint16
				data []byte
			}{{lab.GossipPort, junk}, {lab.GossipPort, slices.Concat(label, []byte{1}, junk)}, {5353, junk}} {
				if _, err := udp.WriteToUDPAddrPort(p.data, netip.AddrPortFrom(s.holder.Addr(), p.port)); err != nil {
					t.Fatal(err)
				}
			}
		}
		connect(lab.GossipPort, endless)
		for _, port := range []uint16{lab.GossipPort, 5353, 9100} {
			connect(port, f.noise(4*int(f.noise(1)[0])))
		}
	})

	if sent := 2 * floodBursts * 4; made < sent*9/10 {
		t.Errorf("only %d of %d connections were made", made, sent)
	}
	if counted := s.holder.Counter(9100, `vipd_gossip_dropped_total{reason="wrong-key"}`); counted < floodBursts*25 {
		t.Errorf("only %v packets reached the decryption", counted)
	}
	wantNoLoss(t, stream.Stop())
}
