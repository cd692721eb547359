package doctor

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"vipd/announce"
	"vipd/election"
	"vipd/internal/order"
)

const (
	// Everyone is asked twice. Whoever is in doubt then gets several more chances,
	// since a busy daemon defends later than its kernel answers.
	broadcastRounds, unicastRounds = 2, 5
	roundWait                      = 250 * time.Millisecond
	// probeRate is the frames a second where announce.rate does not say.
	probeRate = 2000
	// roundSeconds bounds a round, and so the addresses that a slow rate covers.
	roundSeconds = 3
)

// answer is a machine's word that it has an address.
type answer struct {
	link int
	addr netip.Addr
	mac  election.MAC
}

// survey is what the segments said.
type survey struct {
	asked map[netip.Addr]bool           // the peers that are on a link of ours
	macs  map[netip.Addr][]election.MAC // theirs
	// answers are about the file's addresses. True is a daemon's defence, and
	// false a kernel's answer alone.
	answers map[answer]bool
}

// survey probes for every address, and for the peers. An answer that could be a
// fault is kept only if a unicast probe confirms it, because a switch may answer
// broadcasts from its cache, and an address may move meanwhile.
func (e *exam) survey(ctx context.Context, peers []*peer) *survey {
	s := &survey{asked: map[netip.Addr]bool{}, macs: map[netip.Addr][]election.MAC{}, answers: map[answer]bool{}}
	if e.Capabilities != nil {
		e.skip("Who answers for the addresses: that needs root.")
		return s
	}
	rate := probeRate
	if r := e.cfg.Announce.Rate; r > 0 {
		rate = min(r, rate)
	}
	probes, links := e.planProbes(peers)
	if most := rate * roundSeconds; len(probes) > most {
		e.skip("Who answers for %d of the addresses: announce.rate allows too few probes.", len(probes)-most)
		probes = probes[:most]
	}
	if len(probes) == 0 {
		return s
	}
	var addrs []netip.Addr
	for _, f := range probes {
		addrs = append(addrs, f.Addr)
	}
	probed := election.NewSet(addrs...)
	wire := announce.New()
	defer wire.Close()
	if err := wire.Update(links, probed); err != nil {
		e.skip("Who answers for the addresses: %v.", err)
		return s
	}
	for _, p := range peers {
		s.asked[p.id.Addr()] = probed.Contains(p.id.Addr())
	}
	hear := func(f election.Frame) {
		own := slices.ContainsFunc(e.Links, func(l election.Link) bool { return slices.Contains(l.MACs, f.Peer) })
		isReply := f.Kind == election.Answer || f.Kind == election.Defence
		switch a := (answer{f.Link, f.Addr, f.Peer}); {
		case own || !probed.Contains(f.Addr) || !isReply:
		case !s.asked[f.Addr]:
			s.answers[a] = s.answers[a] || f.Kind == election.Defence
		case !slices.Contains(s.macs[f.Addr], f.Peer):
			s.macs[f.Addr] = append(s.macs[f.Addr], f.Peer)
		}
	}
	for range broadcastRounds {
		round(ctx, wire, probes, rate, hear)
	}
	doubts := e.doubts(s)
	for _, a := range doubts {
		delete(s.answers, a)
	}
	for range unicastRounds {
		probes = probes[:0]
		for _, a := range doubts {
			if !s.answers[a] && len(probes) < rate*roundSeconds {
				probes = append(probes, election.Frame{Kind: election.Probe, Link: a.link, Addr: a.addr, Peer: a.mac})
			}
		}
		round(ctx, wire, probes, rate, hear)
	}
	return s
}

// planProbes lists a broadcast probe for each peer and address that is on a link.
func (e *exam) planProbes(peers []*peer) (probes []election.Frame, links []election.LinkView) {
	probe := func(l election.Link, a netip.Addr) {
		if !l.Up || len(l.MACs) == 0 {
			return
		}
		probes = append(probes, election.Frame{Kind: election.Probe, Link: l.Index, Addr: a})
		if !slices.ContainsFunc(links, func(v election.LinkView) bool { return v.Index == l.Index }) {
			links = append(links, election.LinkView{Link: l}) // with no family, the link's flags stay as they are
		}
	}
	for _, p := range peers {
		l, _ := e.link(func(l election.Link) bool { return covers(l, p.id.Addr()) })
		probe(l, p.id.Addr())
	}
	for _, g := range e.onLinks(e.Groups) {
		for _, o := range g.Offers {
			if l, ok := e.linkNamed(o.Link); ok && o.Reason.Code != election.Reserved {
				for a := range o.Addrs.All() {
					probe(l, a)
				}
			}
		}
	}
	return probes, links
}

// round sends frames at a rate, and listens until a little after the last.
func round(ctx context.Context, wire *announce.Wire, frames []election.Frame, rate int, hear func(election.Frame)) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	take := func(event election.Event) {
		if heard, ok := event.(election.Heard); ok {
			hear(heard.Frame)
		}
	}
	began := time.Now()
	for i, f := range frames {
		wire.Send(f)
		wait := time.Until(began.Add(time.Duration(i+1) * time.Second / time.Duration(rate)))
		if i == len(frames)-1 {
			wait = max(wait, roundWait)
		}
		timer.Reset(wait)
		for waiting := true; waiting; {
			select {
			case <-ctx.Done():
				return
			case event := <-wire.Unicast:
				take(event)
			case <-timer.C:
				waiting = false
			}
		}
		for range len(wire.Unicast) {
			take(<-wire.Unicast)
		}
	}
}

// holders counts, for each address, the daemons that defend it and this host's lease.
func (e *exam) holders(s *survey) map[netip.Addr]int {
	n := map[netip.Addr]int{}
	for _, l := range e.Leases {
		n[l.Prefix.Addr()] = 1
	}
	for a, defended := range s.answers {
		if defended {
			n[a.addr]++
		}
	}
	return n
}

// doubts are all answers but those of an address's only holder. With a virtual MAC, its
// kernel answers from that one, and its daemon from the host's own.
func (e *exam) doubts(s *survey) []answer {
	holders, virtual, hasDaemon := e.holders(s), e.virtualMACs(), map[netip.Addr]bool{}
	for a, defended := range s.answers {
		hasDaemon[a.addr] = hasDaemon[a.addr] || defended
	}
	var out []answer
	for a, defended := range s.answers {
		if a.mac == virtual[a.addr] && hasDaemon[a.addr] {
			continue
		}
		if !defended || holders[a.addr] > 1 {
			out = append(out, a)
		}
	}
	return out
}

func (e *exam) judgeAnswers(s *survey, peers []*peer) {
	type machine struct {
		mac      election.MAC
		defended bool
	}
	owners := map[election.MAC]*peer{}
	for _, p := range peers {
		for _, mac := range s.macs[p.id.Addr()] {
			owners[mac] = p
		}
	}
	found := map[machine][]netip.Addr{}
	for _, a := range e.doubts(s) {
		// A holder with two links on the segment answers on both.
		if p := owners[a.mac]; p != nil && !s.answers[a] &&
			slices.ContainsFunc(s.macs[p.id.Addr()], func(mac election.MAC) bool { return s.answers[answer{a.link, a.addr, mac}] }) {
			continue
		}
		m := machine{a.mac, s.answers[a]}
		found[m] = append(found[m], a.addr)
	}
	holders := e.holders(s)
	for _, m := range order.Sorted(maps.Keys(found), func(a, b machine) int { return slices.Compare(a.mac[:], b.mac[:]) }) {
		e.wronglyAnswered = append(e.wronglyAnswered, found[m]...)
		addrs, p := someAddresses(found[m]), owners[m.mac]
		switch {
		case m.defended:
			e.add(Broken, TwoHolders, fmt.Sprintf("There is more than one holder of %s. One is the vipd with MAC %s.", addrs, m.mac),
				"Let the holders gossip, or if they are in different clusters, take the address out of one.")
		case p != nil:
			e.add(brokenIf(slices.ContainsFunc(found[m], func(a netip.Addr) bool { return holders[a] > 0 })), AddressInUse,
				fmt.Sprintf("The kernel of peer %s, with MAC %s, answers for %s, but no vipd there does.", p.name, m.mac, addrs),
				memberAnswersFix)
		default:
			e.add(Broken, Stranger, fmt.Sprintf("Another machine, with MAC %s, answers for %s.", m.mac, addrs), strangerFix)
		}
	}
}

const strangerFix = "Find that MAC in the switch's table and take the address off the machine, or choose another address. Keep the addresses out of DHCP pools."

const memberAnswersFix = "If its vipd has just died, the lease will end by itself. Otherwise keepalived, kube-proxy or its own settings have the address: run vipd doctor there."
