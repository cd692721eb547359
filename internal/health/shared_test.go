package health

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"vipd/internal/config"
)

func TestGroupsWithTheSameCheckShareItsRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		states := map[string]Verdict{}
		g := NewGroups(newPool(), func(group string, s State) { states[group] = s.Verdict })
		var running atomic.Int32
		reports := make(chan func(Result), 1024)
		g.watch = func(ctx context.Context, _ config.Check, report func(Result)) {
			running.Add(1)
			reports <- report
			<-ctx.Done()
			running.Add(-1)
		}
		expect := func(runs int32, verdicts map[string]Verdict) {
			t.Helper()
			synctest.Wait()
			if running.Load() != runs {
				t.Fatalf("%d checks run, want %d", running.Load(), runs)
			}
			for group, want := range verdicts {
				if states[group] != want {
					t.Fatalf("%s is %s, want %s", group, states[group], want)
				}
			}
		}
		same, all := []config.Check{{Kind: config.CheckLink, Target: "eth0"}}, map[string][]config.Check{}
		for i := range 1000 {
			all[fmt.Sprint("g", i)] = same
		}
		g.Configure(all)
		go func() { _ = g.Run(t.Context()) }()
		report := <-reports
		report(Result{Healthy: true})
		expect(1, map[string]Verdict{"g0": Passing, "g999": Passing})

		// The run outlasts the group that started it. A later group waits for a verdict of its own.
		g.Configure(map[string][]config.Check{"g999": same, "late": same})
		expect(2, map[string]Verdict{"late": Pending})
		report(Result{Detail: "no carrier"})
		expect(2, map[string]Verdict{"g0": Passing, "g999": Failing, "late": Pending})

		patient := []config.Check{{Kind: config.CheckLink, Target: "eth0", Fall: 9}}
		g.Configure(map[string][]config.Check{"a": same, "b": patient})
		expect(2, nil)
		g.Configure(nil)
		expect(0, nil)
	})
}

func TestTheVerdictsOfManyGroupsAreToldTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var told, known atomic.Int32
		var v *Verdicts
		v = NewVerdicts(slog.New(slog.DiscardHandler), func() {
			told.Add(1)
			known.Store(int32(len(v.All())))
		})
		for i := range 1000 {
			v.Set(fmt.Sprint("g", i), State{Verdict: Passing})
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Second)
		if told.Load() > 100 || known.Load() != 1000 {
			t.Errorf("the reader was woken %d times, and knows of %d groups", told.Load(), known.Load())
		}
		before := told.Load()
		if v.Set("g0", State{Verdict: Failing}); told.Load() != before+1 {
			t.Error("a lone change was not told at once")
		}
	})
}
