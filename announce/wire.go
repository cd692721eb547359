// Package announce sends and hears the ARP and NDP frames of the election.
package announce

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"vipd/election"
)

const (
	queueSize = 2048
	// Clients' requests only teach us who our neighbours are, so a few will do.
	queryEvery = 100 * time.Millisecond
)

// Wire is the packet sockets of every link in use. Send and Update may run at
// once, each in one goroutine. Close must follow the last Update.
type Wire struct {
	// Unicast and Broadcast deliver what is heard. Frames are dropped when they are full.
	Unicast, Broadcast chan election.Event

	state   atomic.Pointer[state]
	readers sync.WaitGroup
	dropped atomic.Uint64
}

type state struct {
	ports map[int]port
	addrs election.Set
}

type port struct {
	station
	sockets  []*socket // ARP and NDP for unicast, then for broadcast
	allMulti bool
}

// New returns a wire with no links.
func New() *Wire {
	w := &Wire{Unicast: make(chan election.Event, queueSize), Broadcast: make(chan election.Event, queueSize)}
	w.state.Store(&state{})
	return w
}

// Update says which links to use and which addresses to listen for. It can take
// tens of milliseconds. A link that fails is tried again by the next Update.
func (w *Wire) Update(links []election.LinkView, addrs election.Set) error {
	old := w.state.Load()
	next := &state{ports: map[int]port{}, addrs: addrs}
	var errs []error
	for _, l := range links {
		p, err := w.open(l, old.ports[l.Index])
		if err != nil {
			errs = append(errs, fmt.Errorf("listen for ARP and NDP on %s: %w", l.Name, err))
		}
		if p.sockets != nil {
			next.ports[l.Index] = p
		}
	}
	w.state.Store(next)
	var gone []*socket
	for index, p := range old.ports {
		if _, kept := next.ports[index]; !kept {
			gone = append(gone, p.sockets...)
		}
	}
	closeAll(gone)
	return errors.Join(errs...)
}

func (w *Wire) open(l election.LinkView, p port) (port, error) {
	forwarding, _ := os.ReadFile("/proc/sys/net/ipv6/conf/" + l.Name + "/forwarding") // absent with IPv6 off
	p.station = station{mac: l.MACs[0], addrs: l.Addrs, router: strings.HasPrefix(string(forwarding), "1")}
	if p.sockets == nil {
		for i := range 4 {
			s, err := listen(l.Index, []uint16{unix.ETH_P_ARP, unix.ETH_P_IPV6}[i%2], i < 2)
			if err != nil {
				closeAll(p.sockets)
				return port{}, err
			}
			p.sockets = append(p.sockets, s)
		}
		for _, s := range p.sockets {
			w.readers.Go(func() { s.read(w.deliverer(s.unicast)) })
		}
	}
	if l.Families[1] && !p.allMulti {
		if err := p.sockets[3].hearAllMulticast(); err != nil {
			return p, err
		}
		p.allMulti = true
	}
	return p, nil
}

// closeAll closes sockets side by side: each waits for a grace period in the kernel.
func closeAll(sockets []*socket) {
	var closing sync.WaitGroup
	for _, s := range sockets {
		closing.Go(func() { s.conn.Close() })
	}
	closing.Wait()
}

func (w *Wire) deliverer(unicast bool) func(election.Frame) {
	queue := w.Broadcast
	if unicast {
		queue = w.Unicast
	}
	var lastQuery time.Time
	return func(f election.Frame) {
		if f.Kind != election.Answer && !w.state.Load().addrs.Contains(f.Addr) {
			return
		}
		if f.Kind == election.Query {
			if time.Since(lastQuery) < queryEvery {
				return
			}
			lastQuery = time.Now()
		}
		select {
		case queue <- election.Heard{Frame: f}:
		default:
			w.dropped.Add(1)
		}
	}
}

// Send puts a frame on its link. It never blocks. A frame that cannot be sent is
// lost like any other, which the election allows for.
func (w *Wire) Send(f election.Frame) {
	p, ok := w.state.Load().ports[f.Link]
	if !ok {
		return
	}
	encode, s := encodeARP, p.sockets[0]
	if f.Addr.Is6() {
		encode, s = encodeNDP, p.sockets[1]
	}
	if b, to, err := encode(f, p.station); err == nil {
		_ = s.send(b, to)
	}
}

// Dropped counts the frames that came faster than they were read.
func (w *Wire) Dropped() uint64 { return w.dropped.Load() }

// Close closes all sockets, and waits for their readers.
func (w *Wire) Close() {
	_ = w.Update(nil, nil) // opens nothing, so it cannot fail
	w.readers.Wait()
}
