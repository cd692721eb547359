package lab

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	surveyPort = 9
	// ARP and NDP wake the daemons, so only some rounds have them.
	roundsPerQuestion = 4
	// The kernels stamp each answer, so the answers can wait to be read together.
	roundsPerReading = 16
)

// Survey finds out which hosts serve which addresses, at every moment.
//
// In each round, each client sends a datagram for each address to the MAC of each host. So no cache
// can hide a host. A host serves an address if its kernel delivers such a datagram to a socket, or
// answers ARP or NDP. The times are the kernels' own.
//
// Each host must always be in reach of a client. The addresses must not have virtual MACs.
type Survey struct {
	hosts   Hosts
	addrs   []netip.Addr
	inboxes []*rawSocket // by host
	probers []prober     // by client

	mu     sync.Mutex
	rounds []time.Time // when each began
	turns  map[hostAddr][]Turn
}

// prober is a client's socket, with the frames of one round.
type prober struct {
	socket               *rawSocket
	datagrams, questions [][]byte
}

// Survey starts one, with a round at that interval. It ends with the test.
func (l *Lab) Survey(clients, hosts Hosts, every time.Duration, addrs ...netip.Addr) *Survey {
	l.t.Helper()
	s := &Survey{hosts: hosts, addrs: addrs, turns: map[hostAddr][]Turn{}}
	stamps := socketOption{unix.SOL_SOCKET, unix.SO_TIMESTAMPNS}
	for _, h := range hosts {
		inbox, err := openSocket(h.ns, unix.AF_INET6, unix.SOCK_DGRAM, 0, &unix.SockaddrInet6{Port: surveyPort}, stamps)
		l.must(err, "listen for a survey on %s", h)
		l.t.Cleanup(inbox.close)
		s.inboxes = append(s.inboxes, inbox)
	}
	for _, client := range clients {
		link := client.Link(0)
		socket, err := openRaw(client.ns, unix.AF_PACKET, 0, &unix.SockaddrLinklayer{Protocol: networkOrder(unix.ETH_P_ALL), Ifindex: link.Index},
			stamps, socketOption{unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING})
		l.must(err, "open a packet socket on %s", link)
		l.t.Cleanup(socket.close)
		s.probers = append(s.probers, s.newProber(link, socket))
	}
	stop := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() { s.run(every, stop) })
	l.t.Cleanup(func() { close(stop); running.Wait() })
	return s
}

func (s *Survey) newProber(link *Link, socket *rawSocket) prober {
	p := prober{socket: socket}
	for i, addr := range s.addrs {
		for _, h := range s.hosts {
			p.datagrams = append(p.datagrams, datagramFrame(link, h.MAC(), netip.AddrPortFrom(addr, surveyPort), byte(i>>8), byte(i)))
			p.questions = append(p.questions, questionFrame(link, h.MAC(), addr))
		}
	}
	return p
}

func (s *Survey) run(every time.Duration, stop <-chan struct{}) {
	tick := time.NewTicker(every)
	defer tick.Stop()
	for round := range maxPackets {
		s.mu.Lock()
		// Without its monotonic part, the time compares with a kernel's stamp.
		s.rounds = append(s.rounds, time.Now().Round(0))
		if round%roundsPerReading == 0 {
			s.read()
		}
		s.mu.Unlock()
		for _, p := range s.probers {
			p.send(p.datagrams)
			if round%roundsPerQuestion == 0 {
				p.send(p.questions)
			}
		}
		select {
		case <-stop:
			return
		case <-tick.C:
		}
	}
}

func (p prober) send(frames [][]byte) {
	for _, frame := range frames {
		_, _ = p.socket.file.Write(frame) // a refused frame is a lost one
	}
}

// read takes in all the answers so far. The caller holds s.mu.
func (s *Survey) read() {
	for i, inbox := range s.inboxes {
		inbox.drain(func(data []byte, control []unix.SocketControlMessage, _ unix.Sockaddr) {
			s.note(s.hosts[i], s.addrs[int(data[0])<<8|int(data[1])], arrival(control))
		})
	}
	for _, p := range s.probers {
		p.socket.drain(func(data []byte, control []unix.SocketControlMessage, _ unix.Sockaddr) {
			f := decode(data)
			sender := slices.IndexFunc(s.hosts, func(h *Host) bool { return slices.Equal(h.MAC(), f.Src) })
			if addr := f.answersFor(); sender >= 0 && slices.Contains(s.addrs, addr) {
				s.note(s.hosts[sender], addr, arrival(control))
			}
		})
	}
}

// answersFor returns the address that the frame gives one client a MAC for, if it does.
func (f Frame) answersFor() netip.Addr {
	switch toOne := f.Dst[0]&1 == 0; {
	case toOne && f.Kind == ARPReply:
		return f.From
	case toOne && f.Kind == Advertisement:
		return f.Target
	}
	return netip.Addr{}
}

// note records that a host served an address at one moment.
func (s *Survey) note(h *Host, addr netip.Addr, at time.Time) {
	next, _ := slices.BinarySearchFunc(s.rounds, at, time.Time.Compare)
	key := hostAddr{h, addr}
	s.turns[key] = addTurn(s.turns[key], Turn{Host: h, Addr: addr, From: at, To: at, first: next - 1, last: next - 1})
}

// Service returns all that the survey has seen so far.
func (s *Survey) Service() Service {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read()
	service := Service{rounds: s.rounds}
	for _, turns := range s.turns {
		service.Turns = append(service.Turns, turns...)
	}
	slices.SortFunc(service.Turns, func(a, b Turn) int { return a.From.Compare(b.From) })
	return service
}
