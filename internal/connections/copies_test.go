package connections

import (
	"net/netip"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/problem"
)

// These copies are only for resetting, so they never reach the kernel.

func standbyWith(limit int) (*copies, *roles) {
	now := &roles{self: "b", byAddr: map[netip.Addr]role{vip4: {group: &group{name: "web"}}}}
	return newCopies(func() *roles { return now }, new(failures), limit), now
}

func TestOnlyTheSourceOfAWholeListChangesIt(t *testing.T) {
	cs, now := standbyWith(100)
	old, next := new(source), new(source)
	for i, step := range []struct {
		from   *source
		change change
		want   outcome
		known  int
	}{
		{old, change{Addr: vip4, Added: toReset(1, 2)}, refused, 0},
		{old, change{Addr: vip6, Whole: true}, refused, 0},
		{old, change{Addr: vip4, Whole: true, Added: toReset(1, 5)}, applied, 5},
		{old, change{Addr: vip4, Added: toReset(5, 7), Removed: toReset(0, 1)}, applied, 6},
		{next, change{Addr: vip4, Removed: toReset(2, 7)}, refused, 6},
		{next, change{Addr: vip4, Whole: true, Added: toReset(6, 9)}, applied, 4},
		{old, change{Addr: vip4, Removed: toReset(6, 7)}, refused, 4},
	} {
		if got := cs.apply(step.from, step.change); got != step.want || cs.total != step.known {
			t.Fatalf("step %d: got outcome %d with %d known, want %d with %d", i, got, cs.total, step.want, step.known)
		}
	}
	now.byAddr[vip4] = role{group: new(group), claim: election.Held}
	if got := len(cs.take(vip4)); got != 4 || cs.apply(next, change{Addr: vip4}) != tooLate || cs.total != 0 {
		t.Errorf("a holder took %d connections, and still has %d", got, cs.total)
	}
}

func TestAStandbyAtItsLimitWarnsAndCatchesUpLater(t *testing.T) {
	cs, now := standbyWith(100)
	from := new(source)
	warns := func() bool {
		problems := cs.describe(now, tally{})
		return len(problems) == 1 && problems[0].Kind == problem.TooManyConnections
	}
	if cs.apply(from, change{Addr: vip4, Whole: true, Added: toReset(1, 150)}) != applied || cs.total != 100 || !warns() {
		t.Fatalf("it knows %d of 150; warns: %t", cs.total, warns())
	}
	if cs.apply(from, change{Addr: vip4, Removed: toReset(1, 90)}) != refused {
		t.Fatal("it has room again, and does not ask for the whole list")
	}
	if cs.apply(from, change{Addr: vip4, Whole: true, Added: toReset(91, 150)}); cs.total != 60 || warns() {
		t.Errorf("it knows %d of 60; warns: %t", cs.total, warns())
	}
}

func TestWhenACopyIsForgotten(t *testing.T) {
	reset, keep := &group{}, &group{keep: true}
	ago := func(d time.Duration) time.Time { return time.Now().Add(-d) }
	for name, c := range map[string]struct {
		role role
		age  time.Duration
		gone bool
	}{
		"its holder is alive":              {role{group: reset, holderAlive: true, since: ago(time.Hour)}, time.Minute, false},
		"its holder has gone quiet":        {role{group: reset, holderAlive: true, since: ago(time.Hour)}, 2 * forgetAfter, true},
		"its holder's daemon is dead":      {role{group: reset, since: ago(time.Hour)}, 2 * forgetAfter, false},
		"another host has just taken it":   {role{group: reset, holderAlive: true, since: ago(time.Second)}, time.Minute, false},
		"another host took it a while ago": {role{group: reset, holderAlive: true, since: ago(2 * forgetAfterMove)}, time.Minute, true},
		"this host is adding it":           {role{group: reset, holderAlive: true, claim: election.Adding}, 2 * forgetAfter, false},
		"the file now says keep":           {role{group: keep}, 0, true},
		"the file no longer has it":        {role{}, 0, true},
	} {
		cs, now := standbyWith(100)
		cs.apply(new(source), change{Addr: vip4, Whole: true, Age: c.age, Added: toReset(1, 3)})
		now.byAddr[vip4] = c.role
		if gone := len(cs.review()) == 0; gone != c.gone || gone != (cs.total == 0) {
			t.Errorf("%s: forgotten: %t, want %t", name, gone, c.gone)
		}
	}
}
