//go:build vm

package vm

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

const (
	packetGap  = 25 * time.Millisecond
	maxPackets = 10_000
)

// stream is the client sending numbered datagrams to each VIP in turn.
type stream struct {
	stop func()

	mu       sync.Mutex
	sent     int
	answered map[int]string // by whom
}

func startStream(t *testing.T) *stream {
	conn := openOn(t, client, func() (*net.UDPConn, error) { return net.ListenUDP("udp", nil) })
	s := &stream{answered: map[int]string{}}
	quit := make(chan struct{})
	var sender sync.WaitGroup
	sender.Go(func() {
		for i := range maxPackets {
			select {
			case <-quit:
				return
			case <-time.After(packetGap):
			}
			s.mu.Lock()
			s.sent++
			s.mu.Unlock()
			// A datagram that cannot be sent counts as lost.
			_, _ = conn.WriteToUDPAddrPort(fmt.Append(nil, i), netip.AddrPortFrom(vips[i%len(vips)], echoPort))
		}
	})
	s.stop = sync.OnceFunc(func() { close(quit); sender.Wait() })
	t.Cleanup(s.stop)
	go s.receive(conn)
	s.waitForMore(t)
	return s
}

func (s *stream) receive(conn net.Conn) {
	buf := make([]byte, 64)
	for {
		n, err := conn.Read(buf)
		if err != nil {
			return
		}
		var number int
		var host string
		if _, err := fmt.Sscan(string(buf[:n]), &number, &host); err == nil {
			s.mu.Lock()
			s.answered[number] = host
			s.mu.Unlock()
		}
	}
}

func (s *stream) counts() (sent, answered int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent, len(s.answered)
}

func (s *stream) waitForMore(t *testing.T) {
	t.Helper()
	_, before := s.counts()
	waitFor(t, "the client gets answers", func() bool {
		_, now := s.counts()
		return now >= before+20
	})
}

// finish wants every datagram answered, and returns how many each host answered.
func (s *stream) finish(t *testing.T) map[string]int {
	t.Helper()
	s.waitForMore(t)
	s.stop()
	for range 50 { // the last answers are still on their way
		if sent, answered := s.counts(); sent == answered {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var lost []int
	byHost := map[string]int{}
	for i := range s.sent {
		if host, ok := s.answered[i]; ok {
			byHost[host]++
		} else {
			lost = append(lost, i)
		}
	}
	if len(lost) > 0 {
		t.Errorf("%d of %d packets were lost (even ones are IPv4): %v", len(lost), s.sent, lost)
	}
	return byHost
}

// connect opens a TCP connection from the client, and returns a check that it is alive.
func connect(t *testing.T, to netip.AddrPort) (wantAlive func()) {
	t.Helper()
	conn := openOn(t, client, func() (net.Conn, error) { return net.DialTimeout("tcp", to.String(), patience) })
	wantAlive = func() {
		t.Helper()
		const hello = "hello"
		err := conn.SetDeadline(time.Now().Add(patience))
		if err == nil {
			_, err = io.WriteString(conn, hello)
		}
		if err == nil {
			_, err = io.ReadFull(conn, make([]byte, len(hello)))
		}
		if err != nil {
			t.Errorf("the connection to %s is broken: %v", to, err)
		}
	}
	wantAlive()
	return wantAlive
}

// addressEvents counts what a host's kernel says of the VIPs. A renewal is an add.
type addressEvents struct{ adds, removals atomic.Int64 }

func watchAddresses(t *testing.T, host string) *addressEvents {
	t.Helper()
	updates := make(chan netlink.AddrUpdate, 64)
	if err := netlink.AddrSubscribeAt(namespace(t, host), updates, t.Context().Done()); err != nil {
		t.Fatal(err)
	}
	var events addressEvents
	go func() {
		for update := range updates {
			switch {
			case !isVIP(update.LinkAddress.IP):
			case update.NewAddr:
				events.adds.Add(1)
			default:
				events.removals.Add(1)
			}
		}
	}()
	return &events
}

// wantUnnoticed fails if the disturbance loses a packet, moves an address or
// breaks a connection, whether to the holder or through it to a backend.
func wantUnnoticed(t *testing.T, disturb func()) {
	t.Helper()
	waitHolder(t, guest, peer)
	here, there := watchAddresses(t, guest), watchAddresses(t, peer)
	var connections []func()
	for _, vip := range vips {
		connections = append(connections,
			connect(t, netip.AddrPortFrom(vip, echoPort)), connect(t, netip.AddrPortFrom(vip, balancedPort)))
	}
	packets := startStream(t)

	disturb()

	// The old lease hides a daemon that came back but has not adopted the addresses.
	before := here.adds.Load()
	waitFor(t, "the addresses are renewed twice, or lost", func() bool {
		return here.adds.Load() >= before+2*int64(len(vips)) || here.removals.Load() > 0
	})
	answers := packets.finish(t)
	if answers[peer] > 0 || here.removals.Load() > 0 || there.adds.Load() > 0 {
		t.Fatalf("addresses moved: %d removals here, %d adds on the peer, answers from %v",
			here.removals.Load(), there.adds.Load(), answers)
	}
	for _, wantAlive := range connections {
		wantAlive()
	}
}

// wantHandover fails unless leave gives the peer the addresses with no packet
// lost, and returns with no address or rule left behind.
func wantHandover(t *testing.T, leave func()) {
	t.Helper()
	waitHolder(t, guest, peer)
	waitFor(t, "there are rules to remove", func() bool { return rules(t) != "" })
	packets := startStream(t)

	leave()

	if here, there := held(t, guest), held(t, peer); here != 0 || there != len(vips) {
		t.Errorf("%d addresses are left here, and the peer has %d", here, there)
	}
	if left := rules(t); left != "" {
		t.Errorf("rules are left:\n%s", left)
	}
	if answers := packets.finish(t); answers[peer] == 0 {
		t.Errorf("the peer never answered: %v", answers)
	}
}

func rules(t *testing.T) string {
	t.Helper()
	return sh(t, `nft list tables; ipvsadm --save --numeric`)
}
