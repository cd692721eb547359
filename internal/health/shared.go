package health

import (
	"context"
	"reflect"
	"slices"
	"time"

	"vipd/internal/config"
)

// run is the watch of a check, for all groups that began to have that check at one time.
// A thousand groups with the same check then cost one. A group that comes later gets a run
// of its own, so that its first verdict is as new, and takes as long, as any other.
type run struct {
	check config.Check
	stop  context.CancelFunc
	users []*watched
}

// runOf finds or starts one. A check for a holder is never shared, since its grace is its group's.
func (g *Groups) runOf(ctx context.Context, check config.Check, grace time.Duration) *run {
	target := Describe(check)
	for _, r := range g.begun[target] {
		if reflect.DeepEqual(r.check, check) {
			return r
		}
	}
	ctx, stop := context.WithCancel(ctx)
	r := &run{check: check, stop: stop}
	if !check.Holding {
		g.begun[target] = append(g.begun[target], r)
	}
	g.watches.Go(func() {
		select {
		case <-time.After(grace):
		case <-ctx.Done():
			return
		}
		g.watch(ctx, check, func(result Result) {
			select {
			case g.results <- outcome{r, result}:
			case <-ctx.Done():
			}
		})
	})
	return r
}

// leave ends the run with its last user.
func (r *run) leave(w *watched) {
	if r.users = slices.DeleteFunc(r.users, func(other *watched) bool { return other == w }); len(r.users) == 0 {
		r.stop()
	}
}
