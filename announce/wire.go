// Package announce sends and hears the ARP and NDP frames of the election.
package announce

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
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

// Wire is the packet sockets of every link in use. It is safe for concurrent use,
// but Close must be the last call.
type Wire struct {
	// Unicast and Broadcast deliver what is heard. Frames are dropped when they are full.
	Unicast, Broadcast chan election.Event

	state   atomic.Pointer[state]
	tasks   sync.WaitGroup // read or close sockets
	dropped atomic.Uint64

	mu        sync.Mutex // held to replace the state; Send does not need it
	described []election.Link
}

type state struct {
	ports map[int]port
	addrs election.Set
}

type port struct {
	station
	name     string
	sockets  []*socket // ARP and NDP for unicast, then for broadcast
	allMulti bool
}

// New returns a wire with no links.
func New() *Wire {
	w := &Wire{Unicast: make(chan election.Event, queueSize), Broadcast: make(chan election.Event, queueSize)}
	w.state.Store(&state{})
	return w
}

// Update says which links to use and which addresses to listen for. It may wait
// for the kernel. A link that fails is tried again by the next Update.
func (w *Wire) Update(links []election.LinkView, addrs election.Set) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.state.Load()
	next := &state{ports: map[int]port{}, addrs: addrs}
	var errs []error
	for _, l := range links {
		p, err := w.open(l, old.ports[l.Index])
		if err != nil && !errors.Is(err, unix.ENODEV) { // a link that has just gone is no fault
			errs = append(errs, fmt.Errorf("listen for ARP and NDP on %s: %w", l.Name, err))
		}
		if p.sockets != nil {
			p.name, p.mac, p.addrs = l.Name, l.MACs[0], l.Addrs
			next.ports[l.Index] = p
		}
	}
	w.publish(next)
	for index, p := range old.ports {
		if !slices.Equal(next.ports[index].sockets, p.sockets) {
			w.closeAll(p.sockets)
		}
	}
	return errors.Join(errs...)
}

// Describe gives the links as the kernel has them now, which overrides what
// Update says of them. Call it before the election hears of a change, so that the
// announcement of a new MAC does not carry the old one.
func (w *Wire) Describe(links []election.Link) {
	w.mu.Lock()
	w.described = links
	w.mu.Unlock()
	w.Refresh()
}

// Refresh reads again whether each link forwards, for the Router flag.
func (w *Wire) Refresh() {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.state.Load()
	w.publish(&state{ports: maps.Clone(old.ports), addrs: old.addrs})
}

// publish brings what frames say of their links up to date, and puts next to use.
func (w *Wire) publish(next *state) {
	for _, l := range w.described {
		if p, ok := next.ports[l.Index]; ok && len(l.MACs) > 0 {
			p.name, p.mac, p.addrs = l.Name, l.MACs[0], l.Addrs
			next.ports[l.Index] = p
		}
	}
	for index, p := range next.ports {
		// The file is absent with no IPv6, and just after a rename.
		if forwarding, err := os.ReadFile("/proc/sys/net/ipv6/conf/" + p.name + "/forwarding"); err == nil {
			p.router = strings.TrimSpace(string(forwarding)) != "0"
			next.ports[index] = p
		}
	}
	w.state.Store(next)
}

func (w *Wire) open(l election.LinkView, p port) (port, error) {
	if p.sockets == nil || !p.sockets[0].bound() {
		p = port{}
		for i := range 4 {
			s, err := listen(l.Index, []uint16{unix.ETH_P_ARP, unix.ETH_P_IPV6}[i%2], i < 2)
			if err != nil {
				w.closeAll(p.sockets)
				return port{}, err
			}
			p.sockets = append(p.sockets, s)
		}
		for _, s := range p.sockets {
			w.tasks.Go(func() { s.read(w.deliverer(s.unicast)) })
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

// closeAll closes sockets in the background: each waits for a grace period in the
// kernel, and a link that is being recreated needs its new ones at once.
func (w *Wire) closeAll(sockets []*socket) {
	for _, s := range sockets {
		w.tasks.Go(func() { _ = s.conn.Close() })
	}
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

// Listens reports whether the wire has its sockets on a link.
func (w *Wire) Listens(link int) bool {
	_, ok := w.state.Load().ports[link]
	return ok
}

// Dropped counts the frames that came faster than they were read.
func (w *Wire) Dropped() uint64 { return w.dropped.Load() }

// Close closes all sockets, and waits for their readers.
func (w *Wire) Close() {
	_ = w.Update(nil, nil) // opens nothing, so it cannot fail
	w.tasks.Wait()
}
