package lab

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"vipd/internal/quiet"
)

const (
	// heldUp is how long a packet may wait, as for ARP, and still count as served.
	// On a slow network, twice the time of its queues and delay lines is added.
	heldUp = 10 * time.Millisecond
	// maxPackets ends a forgotten stream: after an hour at the default rate.
	maxPackets = 3_600_000
)

// Stream is a client's steady flow of requests to one address.
type Stream struct {
	client *Host
	target netip.AddrPort
	every  time.Duration
	conn   *net.UDPConn

	stopSending        func()
	sending, receiving sync.WaitGroup

	mu      sync.Mutex
	packets []packet // by sequence number
	first   int      // where the next report starts
	newest  int      // the highest sequence number answered, or -1
}

type packet struct {
	sent   time.Time
	delay  time.Duration // until it reached the server's kernel
	server *Host         // nil while unanswered
}

// Traffic is what a Stream saw.
type Traffic struct {
	Sent, Lost int
	// FirstLost is when the first packet that got no answer was sent.
	FirstLost time.Time
	// Outage is the longest stretch in which every packet was lost or held up. It
	// comes from the times at which those packets were sent, so a stall of the lab
	// itself, in which nothing is sent or read, is no outage.
	Outage time.Duration
	// Dark is how long the outage had lasted in which the report ended, if it ended in one.
	Dark time.Duration
	// Servers lists who answered, with a new entry at each change.
	Servers Hosts
	// Stall is the lab's longest delay in sending, and so the possible error.
	Stall time.Duration
	// Delay is the median time in which an answered packet reached its server.
	Delay time.Duration
}

func (t Traffic) String() string {
	text := fmt.Sprintf("%d of %d packets lost, longest outage %v, served by %v",
		t.Lost, t.Sent, t.Outage.Round(100*time.Microsecond), t.Servers)
	if t.Lost == 0 {
		return text
	}
	return fmt.Sprintf("%s (the first loss was at %s, and the lab stalled for up to %v)",
		text, t.FirstLost.Format("15:04:05.000"), t.Stall.Round(time.Millisecond))
}

// Stream sends a request to addr every millisecond. It returns once answers
// flow, and counts from there.
func (h *Host) Stream(addr netip.Addr) *Stream {
	h.lab.t.Helper()
	return h.StreamEvery(addr, time.Millisecond)
}

// StreamEvery is Stream at another rate.
func (h *Host) StreamEvery(addr netip.Addr, every time.Duration) *Stream {
	h.lab.t.Helper()
	return h.StreamTo(netip.AddrPortFrom(addr, EchoPort), every)
}

// StreamTo is StreamEvery to another port. The stream is one UDP flow.
func (h *Host) StreamTo(target netip.AddrPort, every time.Duration) *Stream {
	h.lab.t.Helper()
	network := "udp4"
	if target.Addr().Is6() {
		network = "udp6"
	}
	stop := make(chan struct{})
	s := &Stream{client: h, target: target, every: every, conn: h.ListenUDP(network, ":0"), newest: -1}
	s.stopSending = sync.OnceFunc(func() { close(stop); s.sending.Wait() })
	h.lab.must(tune(s.conn), "set up a stream on %s", h)
	socket, err := s.conn.SyscallConn()
	h.lab.must(err, "set up a stream on %s", h)
	s.sending.Go(func() { s.send(socket, stop) })
	s.receiving.Go(s.receive)
	h.lab.t.Cleanup(s.close)

	s.WaitServedBy()
	s.WaitServedBy() // past the requests that waited with the first, as for ARP
	s.mu.Lock()
	defer s.mu.Unlock()
	s.first = s.newest
	return s
}

func (s *Stream) send(socket syscall.RawConn, stop <-chan struct{}) {
	tick := time.NewTicker(s.every)
	defer tick.Stop()
	link, _ := strconv.Atoi(s.target.Addr().Zone()) // an index, if there is one
	to := quiet.IPOnLink(s.target, link)
	for range maxPackets {
		s.sendOne(socket, to)
		select {
		case <-stop:
			return
		case <-tick.C:
		}
	}
}

// sendOne sends under the lock, so that no report counts a packet that has yet to leave. It does
// not wait for room, and needs no deadline, which a stall of the lab could use up.
func (s *Stream) sendOne(socket syscall.RawConn, to quiet.Address) {
	s.mu.Lock()
	defer s.mu.Unlock()
	request := binary.BigEndian.AppendUint64(nil, uint64(len(s.packets)))
	s.packets = append(s.packets, packet{sent: time.Now()})
	_ = quiet.Send(socket, request, to) // a refused packet is a lost one
}

func (s *Stream) receive() {
	reply := make([]byte, 512)
	var server *Host
	for {
		n, from, err := s.conn.ReadFromUDPAddrPort(reply)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if n <= replyHeader || from != s.target {
			continue
		}
		if name := reply[replyHeader:n]; server == nil || server.Name != string(name) {
			server = s.client.lab.Machines().Named(string(name))
		}
		sequence := binary.BigEndian.Uint64(reply)
		arrived := time.Unix(0, int64(binary.BigEndian.Uint64(reply[requestSize:])))
		s.mu.Lock()
		if sequence < uint64(len(s.packets)) {
			p := &s.packets[sequence]
			p.server, p.delay = server, arrived.Sub(p.sent)
			s.newest = max(s.newest, int(sequence))
		}
		s.mu.Unlock()
	}
}

// WaitServedBy waits until a packet sent from now on is answered by one of the
// hosts, or by anyone if none is given. It returns the host that answered.
func (s *Stream) WaitServedBy(hosts ...*Host) *Host {
	t := s.client.lab.t
	t.Helper()
	s.mu.Lock()
	from := len(s.packets)
	s.mu.Unlock()
	var server *Host
	Eventually(t, fmt.Sprintf("%s to be served at %s by any of %v", s.client, s.target.Addr(), hosts), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.newest < from {
			return false
		}
		server = s.packets[s.newest].server
		return len(hosts) == 0 || slices.Contains(hosts, server)
	})
	return server
}

// Lap reports on the packets since the last report, and continues.
func (s *Stream) Lap() Traffic {
	s.mu.Lock()
	first, end := s.first, len(s.packets)
	s.first = end
	s.mu.Unlock()

	// Answers may be on their way. Counting short sleeps, rather than watching the
	// clock, gives them time even if the whole lab stalls.
	recent := max(first, end-int(time.Second/s.every)-1)
	const nap = 5 * time.Millisecond
	transit := s.client.lab.transit()
	for range 40 + 2*transit/nap {
		s.mu.Lock()
		waiting := slices.ContainsFunc(s.packets[recent:end], func(p packet) bool { return p.server == nil })
		s.mu.Unlock()
		if !waiting {
			break
		}
		time.Sleep(nap)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return summarise(s.packets[first:end], s.every, heldUp+2*transit)
}

// Stop ends the stream, and reports on the packets since the last report.
func (s *Stream) Stop() Traffic {
	s.stopSending()
	defer s.close()
	return s.Lap()
}

func (s *Stream) close() {
	s.stopSending()
	_ = s.conn.Close()
	s.receiving.Wait()
}

func summarise(packets []packet, every, late time.Duration) Traffic {
	t := Traffic{Sent: len(packets)}
	var delays []time.Duration
	start := -1 // of the present run of unserved packets
	for i, p := range packets {
		if i > 0 {
			t.Stall = max(t.Stall, p.sent.Sub(packets[i-1].sent)-every)
		}
		if p.server == nil {
			t.Lost, t.FirstLost = t.Lost+1, cmp.Or(t.FirstLost, p.sent)
		} else if len(t.Servers) == 0 || t.Servers[len(t.Servers)-1] != p.server {
			t.Servers = append(t.Servers, p.server)
		}
		if p.server != nil {
			delays = append(delays, p.delay)
		}
		if p.server != nil && p.delay <= late {
			start = -1
			continue
		}
		if start < 0 {
			start = i
		}
		// One late packet alone may be a stall between reading the clock and sending.
		if p.server == nil || i > start {
			t.Outage = max(t.Outage, p.sent.Sub(packets[start].sent)+every)
		}
	}
	if start >= 0 {
		t.Dark = packets[len(packets)-1].sent.Sub(packets[start].sent) + every
	}
	if len(delays) > 0 {
		slices.Sort(delays)
		t.Delay = delays[len(delays)/2]
	}
	return t
}
