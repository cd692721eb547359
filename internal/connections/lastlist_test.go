package connections

import (
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/hold"
)

// keeper counts the turns that a wait gives it.
type keeper struct {
	hold.Next
	turns    int
	unwanted bool
	onTurn   func()
}

func (k *keeper) Ready([]election.Binding) {
	k.turns++
	k.onTurn()
}

func (k *keeper) Wanted(batch []election.Binding) []election.Binding {
	if k.unwanted {
		return nil
	}
	return batch
}

func TestWhatEndsTheWaitForALastList(t *testing.T) {
	type successor struct {
		*Tracker
		*keeper
		role role
	}
	gets := func(c change) func(*successor) {
		c.Addr, c.Whole = vip4, true
		return func(s *successor) { s.apply(new(source), c) }
	}
	for name, c := range map[string]struct {
		event func(*successor)
		ends  bool
	}{
		"the last list":                      {gets(change{Leaving: true}), true},
		"a usual list":                       {gets(change{}), false},
		"the last list of the holder before": {gets(change{Leaving: true, Age: time.Hour}), false},
		"the holder's loss":                  {func(s *successor) { s.role.holderAlive = false }, true},
		"a holder that keeps nothing":        {func(s *successor) { s.role.holderKeeps = false }, true},
		"an order to remove the address":     {func(s *successor) { s.unwanted = true }, true},
	} {
		s := &successor{New(slog.New(slog.DiscardHandler), Streams{}), new(keeper), role{
			group: &group{keep: true}, holderAlive: true, holderKeeps: true, since: time.Now().Add(-time.Minute),
		}}
		publish := func() { s.roles.Store(&roles{failover: time.Hour, byAddr: map[netip.Addr]role{vip4: s.role}}) }
		s.onTurn = func() {
			if s.turns == 1 {
				c.event(s)
			} else {
				s.unwanted = true
			}
			publish()
		}
		publish()
		s.waitForLastLists(t.Context(), []election.Binding{{Prefix: netip.PrefixFrom(vip4, 32)}}, s.keeper)
		if want := map[bool]int{true: 1, false: 2}[c.ends]; s.turns != want {
			t.Errorf("with %s in the first turn, the wait took %d turns, want %d", name, s.turns, want)
		}
	}
}

func TestTheWaitFollowsTheFailoverTime(t *testing.T) {
	for _, c := range []struct {
		roles roles
		want  time.Duration
	}{
		{roles{failover: 20 * time.Millisecond}, 300 * time.Millisecond},
		{roles{failover: time.Second}, time.Second},
		{roles{failover: time.Hour}, 3 * time.Second},
		{roles{failover: time.Hour, stopping: true}, 300 * time.Millisecond},
	} {
		if got := c.roles.listWait(); got != c.want {
			t.Errorf("with %+v the wait is %v, want %v", c.roles, got, c.want)
		}
	}
}

func TestAFormerHolderSendsListsOnlyToItsSuccessor(t *testing.T) {
	b, c := netip.MustParseAddrPort("192.0.2.12:7947"), netip.MustParseAddrPort("192.0.2.13:7947")
	r := role{group: &group{standbys: []election.HostID{b, c}}, claim: election.Leaving}
	if got := r.recipients(); !slices.Equal(got, r.standbys) {
		t.Errorf("before a successor serves, lists go to %v", got)
	}
	if r.holder = c; !slices.Equal(r.recipients(), []election.HostID{c}) {
		t.Errorf("once %s serves, lists go to %v", c, r.recipients())
	}
}
