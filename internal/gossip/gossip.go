// Package gossip carries the election's messages between hosts, encrypted, and
// finds the members. It is built on memberlist.
package gossip

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/hashicorp/memberlist"

	"vipd/election"
	"vipd/internal/config"
)

const (
	queueSize = 2048
	// maxPacket leaves room for encryption and headers within IPv6's least MTU.
	maxPacket = 1180
)

// Node is this host's end of the gossip. Send is for one goroutine. The other
// methods are safe for concurrent use.
type Node struct {
	// Events delivers messages, discoveries and death notices. When it is full
	// they are dropped; all are repeated.
	Events chan election.Event

	list      *memberlist.Memberlist
	transport *transport
	keyring   *memberlist.Keyring
	troubles

	record  *election.Record // the one that was sent last
	encoded []byte

	mu      sync.Mutex
	known   map[election.HostID]bool   // alive, says memberlist
	targets map[election.HostID]bool   // to join; true if the file lists it
	large   map[election.HostID][]byte // the newest large message for each host
	sending map[election.HostID]bool
	stream  chan struct{}
	rejoin  chan struct{}
}

// label keeps clusters apart. It travels in the clear, so it is not the name itself.
func label(cluster string) string {
	sum := sha256.Sum256([]byte("vipd cluster " + cluster))
	return string(sum[:6])
}

// Listen binds the gossip port and starts memberlist. Close undoes it.
func Listen(addr netip.AddrPort, cluster config.Cluster) (*Node, error) {
	n := &Node{
		Events: make(chan election.Event, queueSize),
		known:  map[election.HostID]bool{}, large: map[election.HostID][]byte{}, sending: map[election.HostID]bool{},
		stream: make(chan struct{}, 1), rejoin: make(chan struct{}, 1),
		keyring: new(memberlist.Keyring),
	}
	if err := n.SetKeys(cluster.Keys); err != nil {
		return nil, err
	}
	var err error
	if n.transport, err = newTransport(addr, label(cluster.Name), n.reject, n.isMember); err != nil {
		return nil, err
	}
	c := memberlist.DefaultLANConfig()
	// With its address for a name, a host cannot clash with a clone or with its
	// own past on another address, which memberlist handles badly.
	c.Name, c.Label, c.Keyring = n.Addr().String(), label(cluster.Name), n.keyring
	c.Transport, c.Delegate, c.Events = n.transport, delegate{n}, delegate{n}
	c.Logger = log.New(logReader{n}, "", 0)
	c.EnableCompression = false
	// Failover does not rest on these timers, and idle CPU follows their wake-ups.
	c.ProbeInterval, c.ProbeTimeout, c.GossipInterval = 5*time.Second, time.Second, time.Second
	c.SuspicionMult, c.SuspicionMaxTimeoutMult = 2, 2
	c.TCPTimeout, c.UDPBufferSize = 3*time.Second, maxPacket
	if n.list, err = memberlist.Create(c); err != nil {
		_ = n.transport.Shutdown()
		return nil, fmt.Errorf("start gossip: %w", err)
	}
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

// Send never blocks. A record that does not fit a packet follows by stream.
func (n *Node) Send(e election.Envelope) {
	var record []byte
	if r := e.Message.Record; r != nil {
		if r != n.record {
			n.record = r
			n.encoded, _ = cbor.Marshal(r) // it holds nothing that cannot be encoded
		}
		record = n.encoded
	}
	b, err := encode(e.Message, record)
	if err == nil && len(b) > maxPacket && record != nil {
		n.sendLarge(e.To, b)
		b, err = encode(e.Message, nil)
	}
	if err == nil {
		// A packet that cannot be sent is lost like any other.
		_ = n.list.SendToAddress(memberlist.Address{Addr: e.To.String()}, b)
	}
}

func (n *Node) sendLarge(to election.HostID, b []byte) {
	n.mu.Lock()
	n.large[to] = b
	n.mu.Unlock()
	signal(n.stream)
}

// Run sends large messages, and keeps joining the peers, until ctx ends.
func (n *Node) Run(ctx context.Context) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	// Ending the transport's connections ends whatever the tasks are waiting for.
	defer context.AfterFunc(ctx, n.transport.cancel)()
	tasks.Go(func() { n.keepJoining(ctx) })
	for {
		select {
		case <-ctx.Done():
			<-n.transport.ctx.Done()
			return nil
		case <-n.stream:
		}
		// One stream at a time to each host, so that a dead one holds up no other.
		n.mu.Lock()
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
		n.mu.Unlock()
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

func (n *Node) emit(e election.Event) {
	select {
	case n.Events <- e:
	default:
		n.reject(netip.Addr{}, Overflow)
	}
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

func (d delegate) NotifyMsg(b []byte) {
	msg, err := decode(b)
	if err != nil {
		d.n.reject(netip.Addr{}, Malformed)
		return
	}
	d.n.emit(election.Received{Message: msg})
}

func (d delegate) NotifyJoin(node *memberlist.Node) {
	if id, ok := d.note(node, true); ok {
		d.n.emit(election.Discovered{Host: id})
	}
}

func (d delegate) NotifyLeave(node *memberlist.Node) {
	if id, ok := d.note(node, false); ok {
		d.n.emit(election.Died{Host: id})
		signal(d.n.rejoin)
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
