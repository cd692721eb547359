package operate

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/snapshot"
)

// sharingLoop is host a, which shares the address with b. Once drained, it keeps the address for a while with no route.
type sharingLoop struct {
	fakeLoop
	goneAt time.Time
}

func (l *sharingLoop) Current(ctx context.Context) (*snapshot.Snapshot, error) {
	snap, err := l.fakeLoop.Current(ctx)
	a := election.AddressView{Addr: vip, Holder: 1, Holders: election.Indexes{}.With(1)}
	switch {
	case len(l.events) == 0:
		a.Holder, a.Holders, a.Local = 0, election.Indexes{}.With(0).With(1), election.Held
	case time.Now().Before(l.goneAt):
		a.Local, a.Moving = election.Leaving, true
	}
	snap.Groups[0].Mode, snap.Groups[0].Addresses[0] = election.Anycast, a
	snap.Self().Groups = []election.GroupRecord{{Name: "web"}}
	return snap, err
}

func (l *sharingLoop) Consult(ctx context.Context, f func(Planner, *snapshot.Snapshot)) error {
	snap, err := l.Current(ctx)
	f(l, snap)
	return err
}

func TestADrainedAnycastHostHandsToNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop := &sharingLoop{goneAt: time.Now().Add(2 * stuckAfter)}
		result, err := newOperator(nil).Run(t.Context(), loop, control.Request{Command: control.Drain}, func(control.Progress) {})
		if err != nil || len(result.Moves) != 1 || time.Now().Before(loop.goneAt) {
			t.Fatalf("got %+v, %v, %v before the address was gone", result, err, time.Until(loop.goneAt))
		}
		if m := result.Moves[0]; m.To != nil || !slices.Equal(m.Holders, []string{"b"}) {
			t.Errorf("got the move %+v", m)
		}
		result, err = newOperator(nil).Run(t.Context(), loop, control.Request{Command: control.Resume}, nil)
		if err != nil || !slices.Equal(result.Rejoins, []string{"web"}) {
			t.Errorf("a resume gave %+v, %v", result, err)
		}
	})
}
