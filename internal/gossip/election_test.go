package gossip

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// pair is two real elections that talk through the wire format, on kernels that
// do as they are told.
type pair struct {
	t        testing.TB
	now      time.Duration
	machines [2]*election.Machine
	inbox    [2][]election.Event
	sent     [2][]election.Message
}

func hostID(i int) election.HostID {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(11 + i)}), 7947)
}

// newPair runs a typical file until its addresses are held.
func newPair(t testing.TB) *pair {
	addresses := func(first string, n int) (all []election.Address) {
		for a := netip.MustParseAddr(first); len(all) < n; a = a.Next() {
			all = append(all, election.Address{Addr: a})
		}
		return all
	}
	p := &pair{t: t}
	for i := range p.machines {
		p.machines[i] = election.New(0, election.Start{
			Self: hostID(i), Instance: 1<<31 + uint64(i), Peers: election.PeersListed{Peers: []election.HostID{hostID(1 - i)}},
			Settings: election.Settings{
				Name: fmt.Sprintf("worker-%d.tor1.example.com", i), Roles: []string{"master", "worker"}, Release: "1.0.0",
				Labels:   map[string]string{"site": "tor1", "rack": "r12", "pool": "general"},
				Failover: 300 * time.Millisecond, Lease: 10 * time.Second,
				Groups: []election.Group{
					{Name: "services", Mode: election.Spread, Terms: map[string]string{"hosts": "role worker", "ports": "80/tcp 443/tcp"},
						Addresses: append(addresses("192.0.2.100", 17), addresses("2001:db8::100", 17)...)},
					{Name: "web", Mode: election.Together, Terms: map[string]string{"hosts": "role master"},
						Addresses: append(addresses("192.0.2.10", 1), addresses("2001:db8::10", 1)...)},
				},
			},
			Links: []election.Link{{Index: 2, Name: "bond0", Up: true,
				MACs: []election.MAC{{2, 0, 0, 0, 0, byte(11 + i)}, {2, 0, 0, 0, 1, byte(11 + i)}},
				Addrs: []netip.Prefix{netip.PrefixFrom(hostID(i).Addr(), 24),
					netip.MustParsePrefix(fmt.Sprintf("2001:db8::%x/64", 11+i)), netip.MustParsePrefix(fmt.Sprintf("fe80::%x/64", 11+i))}}},
		})
	}
	for !p.placed() {
		if p.run(100*time.Millisecond, 10*time.Millisecond); p.now > time.Minute {
			t.Fatalf("the addresses were not taken: %+v", p.machines[0].View())
		}
	}
	p.run(100*time.Millisecond, 10*time.Millisecond)
	return p
}

func (p *pair) placed() bool {
	return !slices.ContainsFunc(p.machines[0].View().Groups, func(g election.GroupView) bool {
		return slices.ContainsFunc(g.Addresses, func(a election.AddressView) bool { return a.Holder < 0 || a.Moving })
	})
}

func (p *pair) run(period, step time.Duration) {
	for end := p.now + period; p.now < end; p.now += step {
		p.step(0)
		p.step(1)
	}
}

func (p *pair) step(i int) {
	plan := p.machines[i].Step(p.now, p.inbox[i]...)
	p.inbox[i] = nil
	addrs := func(bindings []election.Binding) (all []netip.Addr) {
		for _, b := range bindings {
			all = append(all, b.Prefix.Addr())
		}
		return all
	}
	if len(plan.Remove) > 0 {
		p.inbox[i] = append(p.inbox[i], election.Removed{Addrs: addrs(plan.Remove)})
	}
	if len(plan.Add) > 0 {
		p.inbox[i] = append(p.inbox[i], election.Added{Addrs: addrs(plan.Add)})
	}
	if len(plan.Renew) > 0 {
		p.inbox[i] = append(p.inbox[i], election.Renewed{})
	}
	for _, e := range plan.Send {
		msg, err := decode(mustEncode(p.t, e.Message))
		if err != nil {
			p.t.Fatalf("the election's own message is refused: %v", err)
		}
		if e.To == hostID(1-i) {
			p.sent[i], p.inbox[1-i] = append(p.sent[i], msg), append(p.inbox[1-i], election.Received{Message: msg})
		}
	}
}

func TestHeartbeatIsSmallAndTypicalRecordFitsAPacket(t *testing.T) {
	p := newPair(t)
	var heartbeat, record int
	for _, msg := range slices.Concat(p.sent[:]...) {
		if size := len(mustEncode(t, msg)); msg.Record == nil {
			heartbeat = max(heartbeat, size)
		} else {
			record = max(record, size)
		}
	}
	t.Logf("the largest heartbeat has %d bytes, and the largest record %d", heartbeat, record)
	if heartbeat == 0 || heartbeat > 64 || record == 0 || record > maxPacket {
		t.Errorf("want at most 64 and %d", maxPacket)
	}
}

// FuzzMessage checks that whatever is accepted is safe to print, can be passed on,
// and does not upset an election that trusts its sender.
func FuzzMessage(f *testing.F) {
	for i := range samples {
		f.Add(golden(f, i+1))
	}
	for _, msg := range newPair(f).sent[1] {
		if msg.Record != nil {
			f.Add(mustEncode(f, msg))
		}
	}
	for _, change := range []func(*election.Record){
		func(r *election.Record) { r.Links = nil },
		func(r *election.Record) { r.Links[0].MACs, r.Links[0].Addrs = nil, []netip.Prefix{{}} },
		func(r *election.Record) { r.Groups = nil },
		func(r *election.Record) { r.Groups = append(r.Groups, r.Groups...) },
		func(r *election.Record) { r.Groups[0].Offers, r.Groups[0].Mode = nil, "later" },
		func(r *election.Record) { r.Claims = append(r.Claims, election.Claim{}, r.Claims[0]) },
		func(r *election.Record) { r.Claims[0].To, r.Claims[0].Link = election.HostID{}, "" },
		func(r *election.Record) { r.Claims[0].Counter, r.Lease, r.Failover = 1<<64-1, 1<<63-1, -1 },
		func(r *election.Record) { r.Phase, r.Groups[0].Tier, r.Claims[0].State = 99, 99, 99 },
	} {
		msg := sample()
		msg.Record.Phase = election.Running
		change(msg.Record)
		f.Add(mustEncode(f, msg))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		msg, err := decode(b)
		if err != nil {
			return
		}
		wantPrintable(t, msg)
		if _, err := decode(mustEncode(t, msg)); err != nil {
			t.Fatalf("encoded again, it is refused: %v", err)
		}

		// First as it is, then as the next word of the other member.
		p := newPair(t)
		last, forged := p.sent[1][len(p.sent[1])-1], msg
		forged.From, forged.Instance, forged.Stamp, forged.Version = last.From, last.Instance, last.Stamp+1, last.Version+1
		forged.Echo, forged.EchoOf = last.Echo, last.EchoOf
		p.inbox[0] = append(p.inbox[0], election.Received{Message: msg}, election.Received{Message: forged})
		p.step(0)
		if got := p.machines[0].View().Members[1]; got.ID == last.From && msg.From != last.From && msg.Record != nil && got.Record != msg.Record {
			t.Fatal("the record did not reach the election")
		}
		for range 4 {
			p.run(250*time.Millisecond, 25*time.Millisecond)
			p.machines[0].View()
		}
		// The sender falls silent, so that its links and claims are probed.
		for end := p.now + 2*time.Second; p.now < end; p.now += 25 * time.Millisecond {
			p.step(0)
		}
		p.machines[0].View()
	})
}

func FuzzSet(f *testing.F) {
	for _, s := range []election.Set{
		nil, set("0.0.0.0", "255.255.255.255", "::", "::ffff:1.2.3.4"), sample().Transfers[0].Addrs,
		set("2001:db8::ffff:ffff:ffff:ffff", "2001:db8:0:1::"),
	} {
		b, _ := s.MarshalBinary()
		f.Add(b)
	}
	f.Add([]byte{0, 255, 255, 255, 255, 2})                           // past the last address
	f.Add([]byte{0, 10, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f})       // billions
	f.Add([]byte{0, 10, 0, 0, 9, 1, 0, 10, 0, 0, 1, 1})               // out of order
	f.Add([]byte{0, 10, 0, 0, 9, 1, 0x81, 0x80, 0x80, 0x80, 0x10, 1}) // a step that wraps around
	f.Add([]byte{2, 1})                                               // a step from nowhere
	f.Fuzz(func(t *testing.T, b []byte) {
		var s, again election.Set
		if s.UnmarshalBinary(b) != nil {
			return
		}
		if s.Len() > maxAddresses {
			t.Fatalf("%d bytes made %d addresses", len(b), s.Len())
		}
		all := slices.Collect(s.All())
		for i, a := range all {
			if !a.IsValid() || !s.Contains(a) || i > 0 && !all[i-1].Less(a) {
				t.Fatalf("%v is wrong at %v", s, a)
			}
		}
		encoded, _ := s.MarshalBinary()
		if err := again.UnmarshalBinary(encoded); err != nil || len(all) != s.Len() || !slices.Equal(s, again) {
			t.Fatalf("%v came back as %v, %v", s, again, err)
		}
	})
}
