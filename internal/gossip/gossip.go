// Package gossip carries the election's messages between hosts, encrypted, and
// finds the members. It is built on memberlist.
//
// Small datagrams are enough for all of it. A large message goes in parts, and hosts
// join by datagrams where TCP fails. Only the first release, which knows neither,
// is sent large records by TCP.
package gossip

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/quiet"
)

const (
	queueSize = 2048
	// maxPacket leaves room for encryption and headers within NeededMTU.
	maxPacket = 1180
)

// Node is this host's end of the gossip. Send is for one goroutine. The other
// methods are safe for concurrent use.
type Node struct {
	// Events delivers messages, discoveries and death notices. When it is full,
	// messages are dropped as the network might drop them, and the others wait.
	Events chan election.Event
	// Private and History deliver the private streams that members open. The receiver closes them.
	Private, History chan net.Conn

	list      *memberlist.Memberlist
	transport *transport
	keyring   *memberlist.Keyring
	opener    opener
	identity  identity
	troubles

	began     time.Time
	codec     Codec
	exchanges exchanges
	notices   notices
	bursts    chan struct{} // the codec has some
	joined    chan *Joined

	byStream, byDatagrams way

	mu       sync.Mutex
	known    map[election.HostID]bool   // alive, says memberlist
	targets  map[election.HostID]bool   // to join; true if the file lists it
	tcpWorks map[election.HostID]bool   // it has taken a connection, and no join has failed since
	large    map[election.HostID][]byte // the newest message for each host that needs a stream
	sending  map[election.HostID]bool
	stream   chan struct{}
}

// label keeps clusters apart. It travels in the clear, so it is not the name itself.
func label(cluster string) string {
	sum := sha256.Sum256([]byte("vipd cluster " + cluster))
	return string(sum[:6])
}

// Listen binds the gossip port and starts memberlist. Close undoes it.
func Listen(addr netip.AddrPort, cluster config.Cluster) (*Node, error) {
	n := &Node{
		Events: make(chan election.Event, queueSize), Private: make(chan net.Conn), History: make(chan net.Conn),
		known: map[election.HostID]bool{}, large: map[election.HostID][]byte{}, sending: map[election.HostID]bool{},
		tcpWorks: map[election.HostID]bool{},
		stream:   make(chan struct{}, 1), bursts: make(chan struct{}, 1), joined: make(chan *Joined, maxJoined),
		keyring: new(memberlist.Keyring), began: time.Now(), notices: notices{posted: make(chan struct{}, 1)},
		byStream: newWay(0, ""), byDatagrams: newWay(streamHeadStart, datagramName+"/"),
	}
	n.opener.label = []byte(label(cluster.Name))
	if err := n.SetKeys(cluster.Keys); err != nil {
		return nil, err
	}
	var err error
	if n.transport, err = newTransport(addr, label(cluster.Name), n.reject, n.isMember); err != nil {
		return nil, err
	}
	n.exchanges = exchanges{
		self: n.Addr(), ctx: n.transport.ctx, send: n.sendDatagram, accept: n.transport.accept,
		waiting: map[exchangeID]chan []byte{},
	}
	n.transport.intercept, n.transport.dialDatagrams = n.intercept, n.exchanges.dial
	n.transport.connected = func(id election.HostID) { n.noteTCP(id, true) }
	n.transport.acceptPrivate = n.acceptPrivate
	c := memberlist.DefaultLANConfig()
	// With its address for a name, a host cannot clash with a clone or with its
	// own past on another address, which memberlist handles badly.
	c.Name, c.Label, c.Keyring = n.Addr().String(), label(cluster.Name), n.keyring
	c.Transport, c.Delegate, c.Events = n.transport, delegate{n}, delegate{n}
	c.Logger = log.New(logReader{n}, "", 0)
	c.EnableCompression = false
	// Failover does not rest on these timers, and idle CPU follows their wake-ups.
	c.ProbeInterval, c.ProbeTimeout, c.GossipInterval = 5*time.Second, time.Second, 2*time.Second
	c.SuspicionMult, c.SuspicionMaxTimeoutMult = 2, 2
	c.TCPTimeout, c.UDPBufferSize = streamTimeout, maxPacket
	if n.list, err = memberlist.Create(c); err != nil {
		_ = n.transport.Shutdown()
		return nil, fmt.Errorf("start gossip: %w", err)
	}
	n.transport.start()
	return n, nil
}

// Addr is this host's gossip address.
func (n *Node) Addr() election.HostID { return n.transport.addr }

// Close frees the port. It says no goodbye: the election has said its own, and
// memberlist's takes too long.
func (n *Node) Close() error { return n.list.Shutdown() }

// SetKeys makes the first key the one that encrypts, and all of them decrypt.
func (n *Node) SetKeys(keys []config.Key) error {
	if len(keys) == 0 {
		return fmt.Errorf("install gossip keys: there is none")
	}
	n.opener.setKeys(keys)
	n.identity.setKeys(keys, n.opener.label)
	for _, key := range keys {
		if err := n.keyring.AddKey(key[:]); err != nil {
			return fmt.Errorf("install a gossip key: %w", err)
		}
	}
	for _, old := range slices.Backward(slices.Clone(n.keyring.GetKeys())) {
		// RemoveKey edits the slice that readers hold. UseKey gives the ring a new
		// one first, so that at worst a packet in that instant fails to decrypt.
		err := n.keyring.UseKey(keys[0][:])
		if err == nil && !slices.ContainsFunc(keys, func(k config.Key) bool { return bytes.Equal(k[:], old) }) {
			err = n.keyring.RemoveKey(old)
		}
		if err != nil {
			return fmt.Errorf("change the gossip keys: %w", err)
		}
	}
	return nil
}

// Send never blocks. A record that does not fit a datagram follows from Run.
func (n *Node) Send(e election.Envelope) {
	out := n.codec.Encode(e)
	for _, b := range out.Datagrams {
		n.sendDatagram(e.To, b)
	}
	if out.Burst {
		signal(n.bursts)
	}
	if out.Stream != nil {
		n.sendLarge(e.To, out.Stream)
	}
}

func (n *Node) sendDatagram(to election.HostID, b []byte) {
	head := slices.Concat(n.transport.header, []byte{sealVersion})
	// A packet that cannot be sent is lost like any other.
	_ = n.transport.send(n.opener.seal(head, slices.Concat([]byte{typeUser}, b)), to)
}

// sendBurst sends one, and leaves the next for another turn of Run.
func (n *Node) sendBurst() {
	to, burst := n.codec.NextBurst()
	for _, b := range burst {
		n.sendDatagram(to, b)
	}
	if burst != nil {
		signal(n.bursts)
	}
}

func (n *Node) sendLarge(to election.HostID, b []byte) {
	n.mu.Lock()
	n.large[to] = b
	n.mu.Unlock()
	signal(n.stream)
}

// Run handles large records, delivers discoveries and death notices, and keeps
// joining the peers, until ctx ends.
func (n *Node) Run(ctx context.Context) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	// Ending the transport's connections ends whatever the tasks are waiting for.
	defer context.AfterFunc(ctx, n.transport.cancel)()
	tasks.Go(func() { n.keepJoining(ctx, &n.byStream) })
	tasks.Go(func() { n.keepJoining(ctx, &n.byDatagrams) })
	tasks.Go(func() { n.notices.deliver(ctx, n.Events) })
	for {
		select {
		case <-ctx.Done():
			<-n.transport.ctx.Done()
			return nil
		case <-n.bursts:
			quiet.Busy()
			n.sendBurst()
		case j := <-n.joined:
			quiet.Busy()
			n.emitJoined(j)
		case <-n.stream:
			n.startStreams(&tasks)
		}
	}
}

// startStreams keeps one stream at a time to each host, so that a dead one holds up no other.
func (n *Node) startStreams(tasks *sync.WaitGroup) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for to, b := range n.large {
		if n.sending[to] {
			continue
		}
		n.sending[to] = true
		delete(n.large, to)
		tasks.Go(func() {
			// The election sends the record again until it is acknowledged.
			_ = n.list.SendReliable(&memberlist.Node{Addr: to.Addr().AsSlice(), Port: to.Port()}, b)
			n.mu.Lock()
			delete(n.sending, to)
			n.mu.Unlock()
			signal(n.stream)
		})
	}
}

func (n *Node) isMember(addr netip.Addr) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for id := range n.known {
		if id.Addr() == addr {
			return true
		}
	}
	return false
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// delegate is memberlist's callbacks. Some run under its lock, so none may block
// or call back into it.
type delegate struct{ n *Node }

func (d delegate) NotifyMsg(b []byte) { d.n.receive(b) }

func (d delegate) NotifyJoin(node *memberlist.Node) {
	if id, ok := d.note(node, true); ok {
		d.n.notices.post(id, election.Discovered{Host: id})
	}
}

func (d delegate) NotifyLeave(node *memberlist.Node) {
	if id, ok := d.note(node, false); ok {
		d.n.notices.post(id, election.Died{Host: id})
		d.n.rejoin()
	}
}

func (d delegate) note(node *memberlist.Node, alive bool) (election.HostID, bool) {
	addr, ok := netip.AddrFromSlice(node.Addr)
	id := netip.AddrPortFrom(addr.Unmap(), node.Port)
	d.n.mu.Lock()
	defer d.n.mu.Unlock()
	if alive {
		d.n.known[id] = true
	} else {
		delete(d.n.known, id)
	}
	return id, ok && id != d.n.Addr()
}

func (delegate) NotifyUpdate(*memberlist.Node)   {}
func (delegate) NodeMeta(int) []byte             { return nil }
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}
