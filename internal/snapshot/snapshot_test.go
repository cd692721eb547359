package snapshot

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"vipd/election"
	"vipd/internal/config"
)

// countingFeed has a mutex for a loop. Counts.Stale numbers its snapshots.
func countingFeed() *Feed {
	var loop sync.Mutex
	var taken uint64
	return NewFeed(func() *Snapshot {
		taken++
		return &Snapshot{At: time.Now(), Counts: election.Counts{Stale: taken}}
	}, func(ctx context.Context, f func()) error {
		loop.Lock()
		defer loop.Unlock()
		f()
		return ctx.Err()
	})
}

func TestASnapshotIsSharedUntilItChangesOrAges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		feed := countingFeed()
		want := func(when string, number uint64) {
			t.Helper()
			if snap, err := feed.Current(t.Context()); err != nil || snap.Counts.Stale != number {
				t.Errorf("%s: got %+v (%v), want snapshot %d", when, snap, err, number)
			}
		}
		want("at first", 1)
		want("with no change", 1)
		feed.Changed()
		want("after a change", 2)
		time.Sleep(maxAge)
		want("later", 3)
	})
}

func TestFollowersSeeABurstOnceAndIdleTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		feed := countingFeed()
		ctx, cancel := context.WithCancel(t.Context())
		var seen [2][]uint64
		var tasks sync.WaitGroup
		for i, gap := range []time.Duration{time.Second, 2 * time.Second} {
			follow := feed.Follow(ctx, gap, func(snap *Snapshot) { seen[i] = append(seen[i], snap.Counts.Stale) })
			tasks.Go(func() { _ = follow() })
			synctest.Wait()
		}
		for range 100 {
			feed.Changed()
		}
		time.Sleep(2*followEvery + time.Second/2)
		cancel()
		tasks.Wait()
		// At the start, after the burst, and twice by the clock.
		if len(seen[0]) != 4 || len(seen[1]) != 4 || seen[0][3] != seen[1][3] {
			t.Errorf("the followers saw the snapshots %v", seen)
		}
	})
}

func TestWhetherAMemberCanTakeClients(t *testing.T) {
	plain, checked := config.Group{Name: "web", Ports: []config.Port{{}}}, config.Group{Name: "web", Mode: config.Host, Checks: []config.Check{{}}}
	for _, c := range []struct {
		group config.Group
		tier  election.Tier
		code  election.Code
		want  Service
	}{
		{plain, election.Fit, "", ServiceUp},
		{checked, election.Flapped, election.HeldBack, ServiceUp},
		{checked, election.Unsure, election.ChecksPending, ServiceUnknown},
		{plain, election.Barred, election.Connecting, ServiceUnknown},
		{checked, election.Unfit, election.Unhealthy, ServiceDown},
		{plain, election.Barred, election.NotSelected, ServiceDown},
		{plain, election.Barred, election.CannotAdd, ServiceUp},
		{plain, election.Barred, election.NoLinkOnSubnet, ServiceUp},
		{checked, election.Barred, election.NoLinkOnSubnet, ServiceDown},
		{plain, election.Barred, election.NoSession, ServiceUp},
		{config.Group{Name: "web"}, election.Unsure, election.ChecksPending, ServiceDown},
		{config.Group{Name: "other", Mode: config.Host}, election.Fit, "", ServiceDown},
	} {
		record := &election.Record{Groups: []election.GroupRecord{{Name: "web", Tier: c.tier, Reason: election.Reason{Code: c.code}}}}
		snap := Snapshot{View: election.View{Members: []election.MemberView{{Record: record}}}}
		if got := snap.Service(0, c.group); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestTheHealthOfAMemberWithNoLinkDecides(t *testing.T) {
	group := config.Group{Name: "web", Ports: []config.Port{{}}, Checks: []config.Check{{}}}
	for health, want := range map[election.Health]Service{
		election.HealthPassing: ServiceUp, election.HealthFailing: ServiceDown, election.HealthPending: ServiceUnknown,
		0: ServiceDown, // from the first release
	} {
		standing := election.GroupRecord{Name: "web", Tier: election.Barred, Reason: election.Reason{Code: election.NoSuchLink}, Health: health}
		snap := Snapshot{View: election.View{Members: []election.MemberView{{Record: &election.Record{Groups: []election.GroupRecord{standing}}}}}}
		if got := snap.Service(0, group); got != want {
			t.Errorf("with health %d: got %d, want %d", health, got, want)
		}
	}
}
