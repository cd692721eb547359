// Package echo sends the election's heartbeats as ICMP echo requests, and hears the answers.
//
// Nothing here reports an error. An echo that cannot be sent is not answered, and the election
// then pings by gossip, as it does where a firewall drops ICMP.
package echo

import (
	"math/rand/v2"
	"sync"

	"vipd/election"
)

// queueSize has room for an answer from each holder that a host may watch.
const queueSize = 256

// Sockets are a raw socket for each family that the host has.
type Sockets struct {
	// Answers drops those that come while it is full.
	Answers chan election.Event

	v4, v6  *socket // or nil
	readers sync.WaitGroup
}

// Open begins to listen. Close undoes it.
func Open() *Sockets {
	s := &Sockets{Answers: make(chan election.Event, queueSize)}
	mark := mark(rand.Uint64())
	s.v4, s.v6 = s.listen(icmp4, mark), s.listen(icmp6, mark)
	return s
}

func (s *Sockets) listen(f family, mark mark) *socket {
	sock, err := openSocket(f, mark)
	if err != nil {
		return nil
	}
	s.readers.Go(func() {
		sock.read(func(answer election.EchoAnswered) {
			select {
			case s.Answers <- answer:
			default:
			}
		})
	})
	return sock
}

// Send never blocks. It is for one goroutine.
func (s *Sockets) Send(e election.Echo) {
	sock := s.v4
	if e.To.Is6() {
		sock = s.v6
	}
	if sock != nil {
		sock.send(e)
	}
}

// Close closes the sockets, and waits for their readers.
func (s *Sockets) Close() {
	for _, sock := range []*socket{s.v4, s.v6} {
		if sock != nil {
			_ = sock.conn.Close()
		}
	}
	s.readers.Wait()
}
