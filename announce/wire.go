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
	// A socket that has failed is reported for this long, though it is replaced at once.
	failureShownFor = 30 * time.Second
)

// Wire is the packet sockets of every link in use. It is safe for concurrent use,
// but Close must be the last call.
type Wire struct {
	// Unicast and Broadcast deliver what is heard. Frames are dropped when they are full.
	Unicast, Broadcast chan election.Event
	// Failed gets a signal when a socket cannot be read any more. Mend replaces it.
	Failed chan struct{}

	state   atomic.Pointer[state]
	tasks   sync.WaitGroup // read or close sockets
	dropped atomic.Uint64

	probed           chan group // by Send, for keepMemberships
	joining, closing sync.Once
	closed           chan struct{}

	mu        sync.Mutex // held to replace the state; Send does not need it
	described []election.Link
	wanted    []election.LinkView // by the last Update
	failures  map[int]readFailure // the recent ones, by link
	bridges   map[int]*bridge     // beneath the links in use, by index
}

type readFailure struct {
	err error
	at  time.Time
}

type state struct {
	ports map[int]port
	addrs election.Set
}

type port struct {
	station
	name     string
	sockets  []*socket // ARP and NDP for unicast, then for broadcast, then any on an ipvlan's parent
	allMulti bool
	bridge   *bridge // beneath it, if any
	framer   *socket // sends from virtual MACs; nil until the link has had one

	// What the sockets' filters were made for, if filtered.
	filtered bool
	virtual  []election.MAC
	about    election.Set
}

func (p *port) describe(l election.Link) {
	p.name, p.mac, p.addrs, p.onLink, p.gateways = l.Name, l.MACs[0], l.Addrs, l.OnLink, l.Gateways
}

// New returns a wire with no links.
func New() *Wire {
	w := &Wire{
		Unicast: make(chan election.Event, queueSize), Broadcast: make(chan election.Event, queueSize), Failed: make(chan struct{}, 1),
		probed: make(chan group, maxGroups), closed: make(chan struct{}),
		failures: map[int]readFailure{}, bridges: map[int]*bridge{},
	}
	w.state.Store(&state{})
	return w
}

// Update says which links to use and which addresses to listen for. It may wait
// for the kernel. A link that fails is tried again by the next Update.
func (w *Wire) Update(links []election.LinkView, addrs election.Set) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wanted = links
	return w.tune(addrs)
}

// Mend repeats the last Update. Failed gets another signal if a socket is still missing.
func (w *Wire) Mend() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tune(w.state.Load().addrs)
}

func (w *Wire) tune(addrs election.Set) error {
	old := w.state.Load()
	w.noteFailures(old.ports)
	next := &state{ports: map[int]port{}, addrs: addrs}
	var errs []error
	for _, l := range w.wanted {
		p, err := w.open(l, old.ports[l.Index], addrs)
		if failure, failed := w.failures[l.Index]; failed && err != nil {
			signal(w.Failed)
		} else if failed {
			err = fmt.Errorf("a socket failed, and was replaced: %w", failure.err)
		}
		if err != nil && !errors.Is(err, unix.ENODEV) { // a link that has just gone is no fault
			errs = append(errs, fmt.Errorf("listen for ARP and NDP on %s: %w", l.Name, err))
		}
		if p.sockets != nil {
			p.describe(l.Link)
			next.ports[l.Index] = p
		}
	}
	w.publish(next)
	for index, p := range old.ports {
		if !slices.Equal(next.ports[index].sockets, p.sockets) {
			w.closeAll(p.sockets)
		}
		if p.framer != nil && next.ports[index].framer != p.framer {
			w.tasks.Go(p.framer.close)
		}
	}
	w.dropBridges(next.ports)
	return errors.Join(errs...)
}

func (w *Wire) noteFailures(ports map[int]port) {
	maps.DeleteFunc(w.failures, func(_ int, f readFailure) bool { return time.Since(f.at) > failureShownFor })
	for link, p := range ports {
		for _, s := range p.sockets {
			if err := s.failure.Load(); err != nil {
				w.failures[link] = readFailure{*err, time.Now()}
			}
		}
	}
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
			p.describe(l)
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

// open returns p, with new sockets if it has none that work.
func (w *Wire) open(l election.LinkView, p port, addrs election.Set) (port, error) {
	if p.sockets == nil || slices.ContainsFunc(p.sockets, (*socket).broken) {
		var err error
		if p, err = w.newPort(l.Index); err != nil {
			return port{}, err
		}
	}
	if err := p.refilter(l.VirtualMACs, addrs); err != nil {
		return p, err
	}
	if l.Families[1] && !p.allMulti {
		if err := p.sockets[3].hearAllMulticast(); err != nil {
			return p, err
		}
		p.allMulti = true
		w.joining.Do(func() { w.tasks.Go(func() { keepMemberships(w.probed, w.closed) }) })
	}
	err := p.useVirtualMACs(l.Index, l.VirtualMACs)
	return p, err
}

func (w *Wire) newPort(link int) (p port, err error) {
	under, err := footingOf(link)
	if err != nil {
		return port{}, err
	}
	if under.bridge != 0 {
		if p.bridge, err = w.bridgeAt(under.bridge); err != nil {
			return port{}, err
		}
	}
	type tap struct {
		link    int
		unicast bool
	}
	taps := []tap{{link, true}, {link, false}}
	if under.sharesMACWith != 0 {
		taps = append(taps, tap{under.sharesMACWith, true})
	}
	for _, t := range taps {
		for _, protocol := range []uint16{unix.ETH_P_ARP, unix.ETH_P_IPV6} {
			s, err := listen(t.link, protocol, t.unicast)
			if err != nil {
				w.closeAll(p.sockets)
				return port{}, err
			}
			p.sockets = append(p.sockets, s)
		}
	}
	for _, s := range p.sockets {
		h := &hearing{wire: w, link: link, queue: w.Broadcast, bridge: p.bridge, vlan: under.vlan}
		if s.unicast {
			h.queue = w.Unicast
		}
		w.tasks.Go(func() {
			if err := s.read(h.deliver); !s.closed.Load() {
				s.failure.Store(&err)
				signal(w.Failed)
			}
		})
	}
	return p, nil
}

// bridgeAt finds, or begins to follow, the bridge with an index.
func (w *Wire) bridgeAt(index int) (*bridge, error) {
	if b := w.bridges[index]; b != nil {
		return b, nil
	}
	b, err := openBridge(index)
	if err != nil {
		return nil, fmt.Errorf("read the bridge's forwarding table: %w", err)
	}
	w.bridges[index] = b
	w.tasks.Go(b.follow)
	w.tasks.Go(b.repair)
	return b, nil
}

// dropBridges stops following those that no port rests on.
func (w *Wire) dropBridges(ports map[int]port) {
	used := map[*bridge]bool{}
	for _, p := range ports {
		used[p.bridge] = true
	}
	for index, b := range w.bridges {
		if !used[b] {
			delete(w.bridges, index)
			w.tasks.Go(b.close)
		}
	}
}

// closeAll closes sockets in the background: each waits for a grace period in the
// kernel, and a link that is being recreated needs its new ones at once.
func (w *Wire) closeAll(sockets []*socket) {
	for _, s := range sockets {
		w.tasks.Go(s.close)
	}
}

// Send puts a frame on its link. It never blocks. A frame that cannot be sent is
// lost like any other, which the election allows for.
func (w *Wire) Send(f election.Frame) {
	p, ok := w.state.Load().ports[f.Link]
	if !ok {
		return
	}
	_ = p.send(f)
	if f.Kind == election.Probe && f.Addr.Is6() && f.Peer.IsZero() {
		select {
		case w.probed <- groupOf(f.Link, f.Addr):
		default: // more than can be joined
		}
	}
}

var errNoFramer = errors.New("the link is not ready for a virtual MAC")

func (p *port) send(f election.Frame) error {
	if !f.Virtual.IsZero() && p.framer == nil {
		return errNoFramer
	}
	if f.Kind == election.Reminder {
		return p.framer.send(reminder(f.Virtual), broadcast, unix.ETH_P_RARP)
	}
	encode, s := encodeARP, p.sockets[0]
	if f.Addr.Is6() {
		encode, s = encodeNDP, p.sockets[1]
	}
	b, to, err := encode(f, p.station)
	switch {
	case err != nil:
		return err
	case f.Virtual.IsZero():
		return s.send(b, to, s.protocol)
	}
	return p.framer.send(wholeFrame(to, f.Virtual, s.protocol, b), to, s.protocol)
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
	w.closing.Do(func() { close(w.closed) })
	w.tasks.Wait()
}
