//go:build lockstep

package sim

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	"vipd/election"
)

// mischief strikes one host of a wild world, and says how to undo that, if it can.
type mischief func(w *wild, q *quirks, r *rand.Rand) (undo func())

// Those with many forms are listed more than once.
var mischiefs = []mischief{
	oddFile, oddFile, oddFile, oddFile, oddLinks, oddLinks, oddLinks, oddLinks, oddStart, oddPeers, oddRecords,
	newMAC, newLinkIndex, newGossipAddress, stranger, stranger, proxy, proxy, noise, refusals, slowKernel,
	operator, operator, oddChecks, stalls, moreFaults, moreFaults, flapping, strayEvents, replays,
	impersonated, stuckSuccessors, rivals,
}

func (w *wild) anyVIP(r *rand.Rand) netip.Addr {
	return pick(r, w.vips[:min(len(w.vips), w.addresses+3)]...)
}

func (w *wild) anyHost() election.HostID { return w.idOf(pick(w.r, w.quirks...).id()) }

func strangeMAC(r *rand.Rand, among int) election.MAC {
	n := byte(r.IntN(among))
	return election.MAC{2, 200 * n, 9, 9, 9, n}
}

func (w *wild) anyMAC(r *rand.Rand) election.MAC {
	return pick(r, strangeMAC(r, 2), pick(r, w.segments...).mac(pick(r, w.nodes...)))
}

// repeat runs do now and again, at most 200 times, until it is undone.
func (w *wild) repeat(every time.Duration, do func()) (undo func()) {
	left := 200
	var again func()
	again = func() {
		if left--; left >= 0 {
			do()
			w.after(time.Duration(w.r.Int64N(2*int64(every))), again)
		}
	}
	again()
	return func() { left = 0 }
}

// tell has the host read again what an edit changes, now and once it is undone.
func (w *wild) tell(q *quirks, e election.Event, undo func()) func() {
	w.deliver(q.node, e)
	return func() {
		undo()
		w.deliver(q.node, e)
	}
}

func (w *wild) restart(q *quirks, r *rand.Rand) {
	w.schedule(&fault{kind: pick(r, "crash", "restart", "stop", "power"), lasts: time.Duration(1+r.IntN(2000)) * time.Millisecond, a: q.index})
}

func oddFile(w *wild, q *quirks, r *rand.Rand) func() {
	seed := r.Uint64()
	return w.tell(q, election.Configured{}, q.editSettings.add(func(s *election.Settings) {
		editFile(w, s, q.index, rand.New(rand.NewPCG(seed, 6)))
	}))
}

func editFile(w *wild, s *election.Settings, host int, r *rand.Rand) {
	g, a := &election.Group{}, &election.Address{}
	if len(s.Groups) > 0 {
		g = &s.Groups[min(r.IntN(4), 1, len(s.Groups)-1)]
	}
	if len(g.Addresses) > 0 {
		a = &g.Addresses[r.IntN(len(g.Addresses))]
	}
	list := func(addr netip.Addr) {
		listed := slices.ContainsFunc(s.Groups, func(g election.Group) bool {
			return slices.ContainsFunc(g.Addresses, func(a election.Address) bool { return a.Addr == addr })
		})
		if !listed {
			g.Addresses = append(g.Addresses, election.Address{Addr: addr})
		}
	}
	switch r.IntN(20) {
	case 0:
		s.Name = pick(r, "h0", "H1", "other", strings.ToUpper(s.Name), s.Name+"b")
	case 1:
		s.Refresh = pick(r, 0, 500*time.Millisecond, 3*time.Second)
	case 2:
		s.Failover = time.Duration(pick(r, 50, 150, 600, 2000)) * time.Millisecond
	case 3:
		s.Lease = time.Duration(pick(r, 1, 4, 10)) * time.Second
	case 4:
		s.Rate = pick(r, 0, 1, 3, 20, 5000)
	case 5:
		s.Roles, s.Labels, s.Release = []string{"edge"}, map[string]string{"rack": s.Name}, "1.2"
		g.Terms = map[string]string{"ports": pick(r, "80", "443")}
	case 6:
		g.Mode = pick(r, election.Together, election.Spread, election.PerNode)
	case 7:
		g.Mode, g.Addresses = election.OwnHost, nil
	case 8:
		g.Priority, g.Preempts, g.Preempt = host*r.IntN(3)%3, r.IntN(2) == 0, pick(r, 0, time.Second, 3*time.Second)
	case 9:
		g.Release = !g.Release
	case 10:
		g.Checked = !g.Checked
	case 11:
		g.Excluded = pick(r, "", "its label")
	case 12:
		a.Interface = pick(r, "eth0", "eth1", "eth9", "mv0", "lo")
	case 13:
		a.Bits, a.Interface = a.Addr.BitLen()-pick(r, 0, 4, 8, 16), pick(r, "", "eth0")
	case 14:
		list(pick(r, w.nodes...).addr)
	case 15:
		list(netip.MustParseAddr(pick(r, "192.0.2.0", "192.0.2.255", "2001:db8::", "203.0.113.5", "fe80::1", "2001:db8::1")))
	case 16:
		list(netip.MustParseAddr("203.0.113.6"))
		list(netip.MustParseAddr("203.0.113.7"))
	case 17:
		g.Addresses = g.Addresses[:r.IntN(1+len(g.Addresses))]
	case 18:
		s.Groups = s.Groups[:r.IntN(1+len(s.Groups))]
	case 19:
		g.Name = pick(r, "a", "z") + g.Name
		s.Groups = append(s.Groups, election.Group{Name: g.Name + "-hosts", Mode: election.OwnHost})
		slices.SortFunc(s.Groups, func(a, b election.Group) int { return strings.Compare(a.Name, b.Name) })
	}
}

func oddLinks(w *wild, q *quirks, r *rand.Rand) func() {
	seed := r.Uint64()
	return w.tell(q, election.LinksChanged{}, q.editLinks.add(func(links *[]election.Link) {
		if len(*links) > 0 {
			*links = editLinks(w, *links, byte(q.index), rand.New(rand.NewPCG(seed, 7)))
		}
	}))
}

func editLinks(w *wild, links []election.Link, host byte, r *rand.Rand) []election.Link {
	at, a := r.IntN(len(links)), w.anyVIP(r)
	l := &links[at]
	foreign := netip.PrefixFrom(a, a.BitLen()-pick(r, 0, 8))
	another := func(index int, name string, parent int, addrs ...netip.Prefix) []election.Link {
		if slices.ContainsFunc(links, func(l election.Link) bool { return l.Index == index }) {
			return links
		}
		added := election.Link{Index: index, Name: name, Up: true, Parent: parent, Addrs: addrs}
		if name != "lo" {
			added.MACs = []election.MAC{{2, 7, byte(index), 0, 0, host}}
		}
		return slices.Insert(links, r.IntN(1+len(links)), added)
	}
	switch r.IntN(15) {
	case 0:
		return slices.Delete(links, at, at+1)
	case 1:
		l.Name = pick(r, "lan", "eth9")
	case 2:
		l.MACs = nil
	case 3:
		l.MACs = append(l.MACs, election.MAC{2, 8, 0, 0, 0, host})
	case 4:
		l.Addrs = l.Addrs[:r.IntN(1+len(l.Addrs))]
	case 5:
		l.Addrs = append(l.Addrs, foreign)
	case 6:
		l.Addrs = []netip.Prefix{foreign}
	case 7:
		linkLocal := netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfe, 0x80, 15: 2 + host}), 64)
		l.Addrs = slices.Insert(l.Addrs, 0, linkLocal, netip.PrefixFrom(netip.AddrFrom4([4]byte{203, 0, 113, 20 + host}), pick(r, 24, 31, 32)))
	case 8:
		for i, p := range l.Addrs {
			l.Addrs[i] = netip.PrefixFrom(p.Addr(), p.Addr().BitLen()-pick(r, 0, 1, 7, 16))
		}
	case 9:
		l.Gateways = pick(r, nil, []netip.Addr{a}, []netip.Addr{netip.MustParseAddr("192.0.2.250")})
	case 10:
		l.Up = false
	case 11:
		return another(5, "mv0", l.Index, foreign)
	case 12:
		return another(6, "lo", 0, foreign)
	case 13:
		return another(7, "dummy0", 0, foreign)
	case 14:
		return another(8, "eth2", pick(r, 0, l.Index), netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 0, 2, 70 + host}), pick(r, 24, 25)))
	}
	return links
}

func oddStart(w *wild, q *quirks, r *rand.Rand) func() {
	w.restart(q, r)
	q.editStart.add(func(s *election.Start) {
		for range r.IntN(4) {
			a := pick(r, w.anyVIP(r), w.anyVIP(r), netip.MustParseAddr("192.0.2.222"))
			binding := election.Binding{Prefix: netip.PrefixFrom(a, a.BitLen()-pick(r, 0, 0, 8)), Link: q.linkOffset + pick(r, 2, 2, 3, 9)}
			s.Leases = append(s.Leases, election.Lease{Binding: binding, Left: time.Duration(r.IntN(4)) * time.Second})
		}
		if r.IntN(2) == 0 {
			s.Memory = election.Memory{Drained: r.IntN(2) == 0, Forced: r.IntN(2) == 0, Last: []netip.Addr{w.anyVIP(r), vip(90)}}
		}
		if r.IntN(2) == 0 {
			s.Peers = w.anyPeers(r)
		}
	})
	return nil
}

func ghost(n int) election.HostID {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2 + byte(n%2), 240}), uint16(1+n))
}

func (w *wild) anyPeers(r *rand.Rand) election.PeersListed {
	e := election.PeersListed{Unresolved: pick(r, 0, 0, 1, 2)}
	for range r.IntN(4) {
		e.Peers = append(e.Peers, pick(r, w.anyHost(), w.anyHost(), ghost(r.IntN(3)), netip.AddrPortFrom(w.anyVIP(r), 7947), election.HostID{}))
	}
	return e
}

func oddPeers(w *wild, q *quirks, r *rand.Rand) func() {
	if r.IntN(8) > 0 || w.hosts > 5 {
		return w.repeat(2*time.Second, func() { w.deliver(q.node, w.anyPeers(r)) })
	}
	count, lasts := 20, 5*time.Second
	if r.IntN(10) == 0 {
		count, lasts = 1030, 50*time.Millisecond
	}
	var come, leave []election.Event
	for n := range count {
		come, leave = append(come, election.Discovered{Host: ghost(n)}), append(leave, election.Died{Host: ghost(n)})
	}
	w.deliver(q.node, come...)
	w.after(lasts, func() { w.deliver(q.node, leave...) })
	return nil
}

// oddRecords has the host's members seem to run another release, or only a part of their messages arrive.
func oddRecords(_ *wild, q *quirks, r *rand.Rand) func() {
	form := r.IntN(4)
	return q.editEvent.add(func(event *election.Event) {
		e, ok := (*event).(election.Received)
		if !ok || e.Message.Record == nil {
			return
		}
		record := deepCopy(*e.Message.Record)
		e.Message.Record = &record
		switch form {
		case 0:
			e.Message.Record = nil
		case 1:
			record.Links = nil
		case 2:
			for i := range record.Groups {
				record.Groups[i].Tier += 5
				record.Groups[i].Reason = election.Reason{Code: "later", Detail: pick(r, "", "release")}
			}
		case 3:
			for i := range record.Claims {
				record.Claims[i].Counter = 1
			}
		}
		*event = e
	})
}

func newMAC(w *wild, q *quirks, r *rand.Rand) func() {
	was := q.mac
	if q.mac[1] += byte(1 + r.IntN(255)); r.IntN(4) == 0 {
		q.mac = pick(r, w.nodes...).mac
	}
	return w.tell(q, election.LinksChanged{}, func() { q.mac = was })
}

// newLinkIndex deletes the host's links and makes them again.
func newLinkIndex(w *wild, q *quirks, r *rand.Rand) func() {
	q.linkOffset += 10
	events := []election.Event{election.LinksChanged{}, election.Missing{Addrs: w.vips}}
	if r.IntN(2) == 0 {
		slices.Reverse(events)
	}
	clear(q.kernel)
	w.deliver(q.node, events...)
	return nil
}

func newGossipAddress(w *wild, q *quirks, r *rand.Rand) func() {
	q.port++
	w.restart(q, r)
	return nil
}

// answers has a machine answer those of the host's probes that it chooses.
func (w *wild) answers(q *quirks, answer func(probe election.Frame, reply func(election.FrameKind, election.MAC))) (undo func()) {
	return q.editPlan.add(func(plan *election.Plan) {
		for _, f := range plan.Frames {
			if f.Kind != election.Probe {
				continue
			}
			answer(f, func(kind election.FrameKind, from election.MAC) {
				heard := election.Heard{Frame: election.Frame{Kind: kind, Link: f.Link, Addr: f.Addr, Peer: from}}
				w.later(q.node, 100*time.Microsecond+w.upTo(time.Millisecond), heard, nil)
			})
		}
	})
}

// stranger holds an address, or all. It may announce, defend, or have a member's MAC.
func stranger(w *wild, q *quirks, r *rand.Rand) func() {
	a, mac, all, defends := w.anyVIP(r), pick(r, strangeMAC(r, 2), w.anyMAC(r)), r.IntN(3) == 0, r.IntN(3) == 0
	began, defendsAfter := w.now, pick(r, 0, 0, 2*time.Second)
	leave := w.answers(q, func(f election.Frame, reply func(election.FrameKind, election.MAC)) {
		if reaches := f.Peer.IsZero() || f.Peer == mac; reaches && (all || f.Addr == a) {
			if reply(election.Answer, mac); defends && w.now >= began+defendsAfter {
				reply(election.Defence, mac)
			}
		}
	})
	if r.IntN(2) == 0 {
		return leave
	}
	hush := w.repeat(pick(r, 200*time.Millisecond, 3*time.Second), func() {
		w.deliver(q.node, election.Heard{Frame: election.Frame{Kind: election.Announcement, Link: w.segmentOf(a).link(), Addr: a, Peer: mac}})
	})
	return func() { leave(); hush() }
}

// proxy answers broadcasts, under one MAC or many, or answers for whoever was asked.
func proxy(w *wild, q *quirks, r *rand.Rand) func() {
	form, mac := r.IntN(4), w.anyMAC(r)
	return w.answers(q, func(f election.Frame, reply func(election.FrameKind, election.MAC)) {
		switch broadcast := f.Peer.IsZero(); {
		case form == 0 && broadcast:
			reply(election.Answer, strangeMAC(r, 30))
		case form == 1 && !broadcast:
			reply(election.Answer, f.Peer)
		case form > 1 && broadcast:
			reply(election.Answer, mac)
		}
	})
}

// noise is frames of any kind from anyone, a few at a time or in a flood.
func noise(w *wild, q *quirks, r *rand.Rand) func() {
	if r.IntN(40) == 0 {
		probe := election.Heard{Frame: election.Frame{Kind: election.Probe, Link: firstLink, Addr: w.anyVIP(r), Peer: strangeMAC(r, 2)}}
		w.deliver(q.node, slices.Repeat([]election.Event{probe}, 20_100)...)
		return nil
	}
	atOnce := pick(r, 1, 1, 3, 60)
	return w.repeat(time.Duration(10+atOnce)*10*time.Millisecond, func() {
		var events []election.Event
		for range atOnce {
			events = append(events, election.Heard{Frame: election.Frame{
				Kind: pick(r, election.Probe, election.Query, election.Answer, election.Defence, election.Announcement, election.Announcement),
				Link: pick(r, 2, 2, 2, 3, 5, 8), Addr: pick(r, w.anyVIP(r), w.anyVIP(r), pick(r, w.nodes...).addr),
				Peer:  pick(r, w.anyMAC(r), strangeMAC(r, 40)),
				Asker: pick(r, netip.Addr{}, netip.IPv4Unspecified(), w.anyVIP(r), netip.AddrFrom4([4]byte{192, 0, 2, byte(200 + r.IntN(30))})),
			}})
		}
		w.deliver(q.node, events...)
	})
}

func refusals(w *wild, q *quirks, r *rand.Rand) func() {
	a, form := w.anyVIP(r), r.IntN(4)
	refuse := func(b election.Binding) bool {
		refused := []bool{true, b.Prefix.Addr() == a, b.Prefix.Addr().Is6(), r.IntN(3) == 0}[form]
		if refused {
			w.later(q.node, time.Millisecond, election.Refused{Addrs: []netip.Addr{b.Prefix.Addr()}, Error: "no"}, nil)
		}
		return refused
	}
	return q.editPlan.add(func(plan *election.Plan) {
		plan.Add = slices.DeleteFunc(slices.Clone(plan.Add), refuse)
		if len(plan.Renew) > 0 && r.IntN(4) == 0 {
			refuse(plan.Renew[0])
		}
	})
}

func slowRenewals(w *wild, q *quirks, delay time.Duration) {
	q.editEvent.add(func(e *election.Event) {
		if _, ok := (*e).(election.Renewed); ok {
			*e = election.Renewed{Took: w.upTo(delay)}
		}
	})
}

func slowKernel(w *wild, q *quirks, r *rand.Rand) func() {
	delay := time.Duration(pick(r, 5, 80, 400, 1500, 7000, 30_000)) * time.Millisecond
	slowRenewals(w, q, delay)
	return q.editPlan.add(func(plan *election.Plan) {
		if len(plan.Remove)+len(plan.Add)+len(plan.Renew) > 0 {
			orders := deepCopy(election.Plan{Remove: plan.Remove, Add: plan.Add, Renew: plan.Renew, Lease: plan.Lease})
			plan.Remove, plan.Add, plan.Renew = nil, nil, nil
			w.later(q.node, delay, nil, func() { w.order(q.node, orders) })
		}
	})
}

func operator(w *wild, q *quirks, r *rand.Rand) func() {
	return w.repeat(pick(r, 100*time.Millisecond, time.Second), func() {
		if q.daemon == nil || q.paused {
			return
		}
		var transfers []election.Transfer
		switch w.r.IntN(8) {
		case 0:
			w.deliver(q.node, election.Drain{On: w.r.IntN(2) == 0, Force: w.r.IntN(2) == 0})
		case 1:
			transfers, _ = q.daemon.PlanRebalance("")
		case 2:
			from, to := pick(w.r, w.anyHost(), w.anyHost(), ghost(0)), pick(w.r, w.anyHost(), w.anyHost(), ghost(0))
			transfers = []election.Transfer{{From: from, To: to, Addrs: election.NewSet(w.anyVIP(r), w.anyVIP(r)), Cause: election.Moved}}
		default:
			group := pick(w.r, "main", "main", "extra", "wide")
			transfers, _ = q.daemon.PlanMove(group, pick(w.r, netip.Addr{}, w.anyVIP(r)), pick(w.r, w.quirks...).file.Name)
		}
		w.deliver(q.node, election.Requested{Transfers: transfers})
	})
}

func oddChecks(w *wild, q *quirks, r *rand.Rand) func() {
	if r.IntN(2) == 0 {
		return w.repeat(pick(r, 200*time.Millisecond, 2*time.Second), func() {
			verdict := pick(w.r, election.Pending, election.Passing, election.Failing)
			w.deliver(q.node, election.Checked{Group: pick(r, "main", "main", "extra", "nonesuch"), Verdict: verdict, Detail: pick(r, "web", "db")})
		})
	}
	// A new daemon's checks get no verdict.
	w.restart(q, r)
	undo := q.editEvent.add(func(e *election.Event) {
		if _, ok := (*e).(election.Checked); ok {
			*e = nil
		}
	})
	return func() { undo(); w.check(q.node) }
}

func stalls(w *wild, q *quirks, r *rand.Rand) func() {
	longest := w.failover / pick[time.Duration](r, 1, 2, 6) * 2
	return w.repeat(longest, func() { w.schedule(&fault{kind: "pause", lasts: w.upTo(longest), a: q.index}) })
}

// moreFaults are the judged seeds' own, but later and longer.
func moreFaults(w *wild, q *quirks, r *rand.Rand) func() {
	lasts := w.upTo(pick(r, time.Second, 5*time.Second, 40*time.Second))
	w.schedule(&fault{at: w.upTo(w.failover), lasts: lasts, kind: pick(r, kinds...), a: q.index, b: r.IntN(w.hosts), link: r.IntN(1 + len(w.segments))})
	return nil
}

func flapping(w *wild, q *quirks, r *rand.Rand) func() {
	kind, every := pick(r, "unhealthy", "carrier", "cut", "remove", "drain", "restart", "firewall"), pick(r, 200*time.Millisecond, time.Second)
	return w.repeat(every, func() { w.schedule(&fault{kind: kind, lasts: w.upTo(every), a: q.index, b: r.IntN(w.hosts)}) })
}

// strayEvents answer no order, or come at a bad time.
func strayEvents(w *wild, q *quirks, r *rand.Rand) func() {
	return w.repeat(300*time.Millisecond, func() {
		addrs := []netip.Addr{w.anyVIP(r), pick(r, w.anyVIP(r), vip(90))}
		e := pick[election.Event](w.r,
			election.Added{Addrs: addrs}, election.Removed{Addrs: addrs}, election.Missing{Addrs: addrs},
			election.Refused{Addrs: addrs, Error: "stray"}, election.Renewed{Took: time.Second},
			election.Died{Host: w.anyHost()}, election.Discovered{Host: pick(r, w.anyHost(), ghost(0))},
			election.NeighboursListed{Link: 9}, election.Configured{}, election.LinksChanged{})
		if w.r.IntN(20) > 0 {
			w.deliver(q.node, e)
			return
		}
		w.deliver(q.node, pick[election.Event](r, election.Stop{}, election.Restart{}), e, pick[election.Event](r, election.Stop{}, election.Restart{}))
	})
}

// replays are old messages of any host, this one too, and to any host.
func replays(w *wild, q *quirks, _ *rand.Rand) func() {
	return w.repeat(100*time.Millisecond, func() {
		if sent := pick(w.r, w.quirks...).sent; len(sent) > 0 {
			w.deliver(q.node, election.Received{Message: pick(w.r, sent...)})
		}
	})
}

// impersonated has a proxy go on answering for a host that is gone.
func impersonated(w *wild, q *quirks, r *rand.Rand) func() {
	w.schedule(&fault{kind: pick(r, "crash", "power", "pause"), lasts: time.Minute, a: q.index})
	for _, other := range w.quirks {
		w.answers(other, func(f election.Frame, reply func(election.FrameKind, election.MAC)) {
			if mac := w.segmentOf(f.Addr).mac(q.node); f.Peer.IsZero() || f.Peer == mac {
				reply(election.Answer, mac)
			}
		})
	}
	return nil
}

// stuckSuccessors has a host leave while the others never finish adding, or never begin.
func stuckSuccessors(w *wild, q *quirks, r *rand.Rand) func() {
	begin := r.IntN(2) == 0
	for _, other := range w.quirks {
		if other == q {
			continue
		}
		other.editEvent.add(func(event *election.Event) {
			switch e := (*event).(type) {
			case election.Added:
				*event = nil
			case election.Received:
				if !begin {
					e.Message.Record = nil
					*event = e
				}
			}
		})
	}
	w.deliver(q.node, pick[election.Event](r, election.Stop{}, election.Drain{On: true}, election.Drain{On: true, Force: true}))
	w.endsAt = max(w.endsAt, min(w.now+pick(r, 8*time.Second, 27*time.Second), time.Minute))
	return nil
}

// rivals are more machines than a host keeps track of, and all announce one address.
func rivals(w *wild, q *quirks, r *rand.Rand) func() {
	a := w.anyVIP(r)
	return w.repeat(time.Second, func() {
		var events []election.Event
		for range 30 {
			frame := election.Frame{Kind: election.Announcement, Link: w.segmentOf(a).link(), Addr: a, Peer: strangeMAC(r, 60)}
			events = append(events, election.Heard{Frame: frame})
		}
		w.deliver(q.node, events...)
	})
}
