package snapshot_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/snapshot"
)

var shared = []netip.Addr{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("203.0.113.2")}

// sharing has a member for each letter of hosts. Each of holders names those that serve one address.
func sharing(hosts string, holders ...string) *snapshot.Snapshot {
	snap := &snapshot.Snapshot{}
	for _, name := range hosts {
		group := election.GroupRecord{Name: "edge", Offers: []election.Offer{{Addrs: election.NewSet(shared...)}}}
		snap.Members = append(snap.Members, election.MemberView{
			ID: netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(name)}), 7947), State: election.Alive,
			Record: &election.Record{Name: string(name), Groups: []election.GroupRecord{group}},
		})
	}
	g := election.GroupView{Name: "edge", Mode: election.Anycast}
	for i, names := range holders {
		a := election.AddressView{Addr: shared[i], Holder: -1}
		for _, name := range names {
			a.Holders = a.Holders.With(slices.Index([]rune(hosts), name))
			a.Holder = a.Holders.All()[0]
		}
		g.Addresses = append(g.Addresses, a)
	}
	snap.Groups = []election.GroupView{g}
	return snap
}

func TestAnycastChanges(t *testing.T) {
	with := func(snap *snapshot.Snapshot, change func(*snapshot.Snapshot)) *snapshot.Snapshot {
		change(snap)
		return snap
	}
	for name, c := range map[string]struct {
		now  *snapshot.Snapshot
		want string
	}{
		"a host joins, and takes another's index": {now: sharing("axbc", "axbc", "axbc")},
		"an address leaves the file":              {now: sharing("abc", "abc")},
		"the mode changes":                        {now: with(sharing("abc", "", ""), func(s *snapshot.Snapshot) { s.Groups[0].Mode = election.Spread })},
		"a host is lost": {
			with(sharing("abc", "ac", "ac"), func(s *snapshot.Snapshot) { s.Members[1].State = election.Silent }),
			"b holder-lost 203.0.113.1-203.0.113.2 false;",
		},
		"only its daemon is lost": {
			with(sharing("abc", "ac", "ac"), func(s *snapshot.Snapshot) { s.Members[1].State, s.Members[1].OnWire = election.Silent, true }),
			"b lease-ended 203.0.113.1-203.0.113.2 false;",
		},
		"a host is drained": {
			with(sharing("abc", "ab", "ab"), func(s *snapshot.Snapshot) { s.Members[2].Record.Groups[0].Reason.Code = election.IsDrained }),
			"c drained 203.0.113.1-203.0.113.2 false;",
		},
		"a claim says why it is leaving": {
			with(sharing("abc", "abc", "bc"), func(s *snapshot.Snapshot) {
				s.Self().Claims = []election.Claim{{Addrs: election.NewSet(shared[1]), State: election.Leaving, Why: "no-endpoint"}}
			}),
			"a no-endpoint 203.0.113.2 false;",
		},
		"no holder is left": {
			with(sharing("a", "a", ""), func(s *snapshot.Snapshot) { s.Self().Groups[0].Reason.Code = election.NoSession }),
			"a no-session 203.0.113.2 true;b holder-lost 203.0.113.1-203.0.113.2 true;c holder-lost 203.0.113.1-203.0.113.2 true;",
		},
	} {
		var got string
		var watch snapshot.AnycastWatch
		watch.Next(sharing("abc", "abc", "abc"))
		for _, l := range watch.Next(c.now) {
			got += fmt.Sprintf("%s %s %v %v;", l.Name, l.Cause, l.Addrs, l.Last)
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestALostHolderIsBackOnlyByItsOwnWord(t *testing.T) {
	var watch snapshot.AnycastWatch
	see := func(state election.MemberState, outdated, since time.Duration, holders, want string) {
		t.Helper()
		snap := sharing("ab", holders)
		b := &snap.Members[1]
		b.State, b.Outdated = state, outdated
		b.Record.Claims = []election.Claim{{Addrs: election.NewSet(shared[0]), State: election.Held, Since: since}}
		var got string
		for _, c := range watch.Next(snap) {
			got += fmt.Sprint(c.Name, " back ", c.Back)
		}
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	see(election.Alive, 0, 1, "ab", "")
	see(election.Dead, 0, 1, "a", "b back false")
	see(election.Silent, 0, 1, "ab", "")
	see(election.Alive, 0, 1, "ab", "b back true")

	// This time it has let go meanwhile. The election tells of its new claim.
	see(election.Dead, 0, 1, "a", "b back false")
	see(election.Alive, time.Millisecond, 1, "ab", "")
	see(election.Alive, 0, 2, "ab", "")
	see(election.Dead, 0, 2, "a", "b back false")
}
