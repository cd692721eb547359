package operate

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/snapshot"
)

var (
	vip   = netip.MustParseAddr("192.0.2.10")
	hostA = netip.MustParseAddrPort("192.0.2.1:7947")
	hostB = netip.MustParseAddrPort("192.0.2.2:7947")
)

// fakeLoop is host a, which holds the one address of group web. b takes it when
// a is drained or asked to move it.
type fakeLoop struct {
	lost      int // requests that have no effect
	busyUntil time.Time
	stranded  []string

	events []election.Event
}

func (l *fakeLoop) Emit(e election.Event) { l.events = append(l.events, e) }

func (l *fakeLoop) Current(context.Context) (*snapshot.Snapshot, error) {
	address := election.AddressView{Addr: vip, Local: election.Held}
	if len(l.events) > l.lost {
		address = election.AddressView{Addr: vip, Holder: 1}
	}
	return &snapshot.Snapshot{
		Config: &config.Config{Groups: []config.Group{{Name: "web", Addresses: []config.Address{{Addr: vip}}}}},
		View: election.View{
			Members: []election.MemberView{{ID: hostA, Record: &election.Record{Name: "a"}}, {ID: hostB, Record: &election.Record{Name: "b"}}},
			Groups:  []election.GroupView{{Name: "web", Addresses: []election.AddressView{address}}},
		},
	}, nil
}

func (l *fakeLoop) Consult(ctx context.Context, f func(Planner, *snapshot.Snapshot)) error {
	snap, err := l.Current(ctx)
	f(l, snap)
	return err
}

func (l *fakeLoop) Stranded() []string { return l.stranded }

func (l *fakeLoop) PlanMove(group string, _ netip.Addr, _ string) ([]election.Transfer, error) {
	return l.PlanRebalance(group)
}

func (l *fakeLoop) PlanRebalance(string) ([]election.Transfer, error) {
	if time.Now().Before(l.busyUntil) {
		return nil, election.ErrBusy
	}
	return []election.Transfer{{From: hostA, To: hostB, Addrs: election.NewSet(vip)}}, nil
}

func newOperator(saveErr error) *Operator {
	return New(slog.New(slog.DiscardHandler), func(*snapshot.Snapshot) error { return saveErr })
}

func TestOperations(t *testing.T) {
	move, drain := control.Request{Command: control.MoveTo, Target: "web", To: "b"}, control.Request{Command: control.Drain}
	for name, c := range map[string]struct {
		req     control.Request
		loop    fakeLoop
		busyFor time.Duration
		saveErr error

		events         int
		fails, warning string
	}{
		"a move":                   {req: move, events: 1},
		"a lost request is resent": {req: move, loop: fakeLoop{lost: 2}, events: 3},
		"a move that stalls":       {req: move, loop: fakeLoop{lost: 1000}, events: 12, fails: "no host took 192.0.2.10"},
		"earlier moves end":        {req: control.Request{Command: control.Rebalance}, busyFor: settleMax / 2, events: 1},
		"earlier moves never end":  {req: move, busyFor: time.Hour, fails: election.ErrBusy.Error()},
		"no such group":            {req: control.Request{Command: control.MoveTo, Target: "db"}, fails: "the groups are web"},
		"a drain":                  {req: drain, events: 1},
		"a drain that stalls":      {req: drain, loop: fakeLoop{lost: 1}, events: 1, fails: "stays drained"},
		"a drain that would harm":  {req: drain, loop: fakeLoop{stranded: []string{"web"}}, fails: "nothing was drained"},
		"a forced drain":           {req: control.Request{Command: control.Drain, Force: true}, loop: fakeLoop{stranded: []string{"web"}}, events: 1},
		"a drain on a full disk":   {req: drain, saveErr: errors.New("no space"), events: 1, warning: "This will not outlast a restart: no space."},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.loop.busyUntil = time.Now().Add(c.busyFor)
				result, err := newOperator(c.saveErr).Run(t.Context(), &c.loop, c.req, func(control.Progress) {})
				if len(c.loop.events) != c.events || strings.Join(result.Warnings, "") != c.warning {
					t.Errorf("got %d events, and the warnings %q", len(c.loop.events), result.Warnings)
				}
				switch {
				case c.fails != "":
					if err == nil || !strings.Contains(err.Error(), c.fails) {
						t.Errorf("got %v, want %q", err, c.fails)
					}
				case err != nil || len(result.Moves) != 1:
					t.Errorf("got %+v, %v", result, err)
				case result.Moves[0].From != "a" || *result.Moves[0].To != "b":
					t.Errorf("got the move %+v", result.Moves[0])
				}
			})
		})
	}
}

func TestOneOperationAtATime(t *testing.T) {
	o := newOperator(nil)
	var second error
	_, err := o.Run(t.Context(), &fakeLoop{}, control.Request{Command: control.Drain}, func(control.Progress) {
		_, second = o.Run(t.Context(), &fakeLoop{}, control.Request{Command: control.Resume}, nil)
	})
	if err != nil || second == nil || !strings.Contains(second.Error(), "under way") {
		t.Errorf("the first returned %v, and the second %v", err, second)
	}
}
