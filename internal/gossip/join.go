package gossip

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/order"
)

const (
	joinersAtOnce = 6
	retryMin      = 150 * time.Millisecond
	retryListed   = 3 * time.Second
	retryOthers   = 30 * time.Second
	resolveWithin = 2 * time.Second
	// streamHeadStart spares a good network the joins by datagrams. It is well within
	// the second for which a starting host waits for others.
	streamHeadStart = 100 * time.Millisecond
)

// way is one way to join. Each keeps its own attempts, so that TCP's long waits
// do not hold up the datagrams. Only TCP can tell why a join fails.
type way struct {
	delay  time.Duration // before the first attempt
	prefix string        // for memberlist's Join, which hands it to the transport
	wake   chan struct{}
	// repeat takes hosts to exchange members with once more, though they are joined.
	repeat chan election.HostID
}

func newWay(delay time.Duration, prefix string) way {
	return way{delay, prefix, make(chan struct{}, 1), make(chan election.HostID, 1)}
}

func (n *Node) rejoin() {
	signal(n.byStream.wake)
	signal(n.byDatagrams.wake)
}

// repeatByDatagrams makes up for one of memberlist's periodic exchanges, which use
// TCP. Those repair what its gossip has lost.
func (n *Node) repeatByDatagrams(id election.HostID) {
	select {
	case n.byDatagrams.repeat <- id:
	default:
	}
}

// SetPeers says whom to join: the file's peers, and members met before.
func (n *Node) SetPeers(listed, remembered []election.HostID) {
	targets := map[election.HostID]bool{}
	for _, id := range remembered {
		targets[id] = false
	}
	for _, id := range listed {
		targets[id] = true
	}
	n.mu.Lock()
	n.targets = targets
	n.mu.Unlock()
	n.rejoin()
}

type attempt struct {
	at      time.Time
	wait    time.Duration
	running bool
}

// keepJoining never gives up. memberlist does not heal a long split by itself,
// but one join does. Its Join dials one host at a time, so each gets its own.
func (n *Node) keepJoining(ctx context.Context, w *way) {
	var joiners sync.WaitGroup
	defer joiners.Wait()
	attempts := map[election.HostID]*attempt{}
	done := make(chan *attempt, joinersAtOnce+1)
	running := 0
	// Two hosts that join one peer at the same moment do not learn of each other.
	// One more exchange, before either takes an address, puts that right.
	again := time.NewTimer(500 * time.Millisecond)
	defer again.Stop()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-again.C:
			if id, ok := n.firstJoined(); ok && n.needs(w, id) {
				joiners.Go(func() { n.join(id, w) })
			}
		case id := <-w.repeat:
			joiners.Go(func() { n.join(id, w) })
		case a := <-done:
			a.running, a.at = false, time.Now().Add(a.wait)
			running--
		case <-w.wake:
		case <-timer.C:
		}
		missing := n.missing()
		for id, a := range attempts {
			if _, ok := missing[id]; !ok && !a.running {
				delete(attempts, id)
			}
		}
		next := time.Hour
		for id, listed := range missing {
			a := attempts[id]
			if a == nil {
				a = &attempt{at: time.Now().Add(w.delay)}
				attempts[id] = a
			}
			if a.running || running == joinersAtOnce || !n.needs(w, id) {
				continue
			}
			if wait := time.Until(a.at); wait > 0 {
				next = min(next, wait)
				continue
			}
			limit := retryOthers
			if listed {
				limit = retryListed
			}
			a.running, a.wait = true, min(max(a.wait*3/2, retryMin), limit)
			running++
			joiners.Go(func() {
				n.join(id, w)
				done <- a
			})
		}
		timer.Reset(next)
	}
}

func (n *Node) join(id election.HostID, w *way) {
	_, err := n.list.Join([]string{w.prefix + id.String()})
	if err != nil && w == &n.byStream {
		n.noteTCP(id, false)
		signal(n.byDatagrams.wake)
	}
	n.mu.Lock()
	joined := n.known[id] // perhaps in the other way
	n.mu.Unlock()
	if err == nil || w == &n.byStream && !joined {
		n.noteJoin(id, err)
	}
}

func (n *Node) noteTCP(id election.HostID, works bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.tcpWorks[id] = works
}

// needs reports whether to join id in that way. A host that takes a connection and is slow to
// answer may be busy with a hundred joins. Datagrams would only add to its work.
func (n *Node) needs(w *way, id election.HostID) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return w == &n.byStream || !n.tcpWorks[id]
}

func (n *Node) missing() map[election.HostID]bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	missing := map[election.HostID]bool{}
	for id, listed := range n.targets {
		if !n.known[id] && id.Addr().Is4() == n.Addr().Addr().Is4() {
			missing[id] = listed
		}
	}
	return missing
}

func (n *Node) firstJoined() (first election.HostID, ok bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for id := range n.targets {
		otherMember := n.known[id] && id != n.Addr()
		if otherMember && (!ok || id.Compare(first) < 0) {
			first, ok = id, true
		}
	}
	return first, ok
}

// Resolve looks the peers' names up, side by side. It returns each peer's
// addresses, in the order given; none means that the name did not resolve.
func Resolve(ctx context.Context, peers []config.Peer) [][]election.HostID {
	ctx, cancel := context.WithTimeout(ctx, resolveWithin)
	defer cancel()
	out := make([][]election.HostID, len(peers))
	var lookups sync.WaitGroup
	for i, p := range peers {
		if p.Addr.IsValid() {
			out[i] = []election.HostID{netip.AddrPortFrom(p.Addr, p.Port)}
			continue
		}
		lookups.Go(func() {
			addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", p.Name)
			for _, a := range addrs {
				out[i] = append(out[i], netip.AddrPortFrom(a.Unmap(), p.Port))
			}
			order.Sort(out[i], netip.AddrPort.Compare)
		})
	}
	lookups.Wait()
	return out
}
