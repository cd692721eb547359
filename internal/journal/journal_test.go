package journal

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"

	"vipd/election"
	"vipd/internal/control"
)

var discard = slog.New(slog.DiscardHandler)

func TestAHandoverIsKeptOnce(t *testing.T) {
	var observed, kept []string
	j := New(discard, func(m election.Move) { observed = append(observed, m.Group) })
	j.Record(election.Move{Group: "handing over", Kind: election.Released, From: "a", To: "b"})
	j.Record(election.Move{Group: "handed over", Kind: election.Observed, From: "a", To: "b"})
	j.Record(election.Move{Group: "yielded", Kind: election.Released, From: "a", To: "b", Cause: election.Conflict})
	j.Record(election.Move{Group: "released", Kind: election.Released, From: "a"})
	events := j.Recent()
	for _, e := range events {
		kept = append(kept, e.Group)
	}
	if want := []string{"handed over", "yielded", "released"}; !slices.Equal(kept, want) || !slices.Equal(observed, want) {
		t.Fatalf("kept %q, observed %q", kept, observed)
	}
	if last := events[2]; *last.From != "a" || last.To != nil {
		t.Errorf("the release is %+v", last)
	}
}

func TestAFollowerGetsTheRecentMovesAndThenEachNewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := New(discard, func(election.Move) {})
		record := func(n int) { j.Record(election.Move{Kind: election.Acquired, Group: fmt.Sprint(n)}) }
		for n := range maxEvents + 10 {
			record(n)
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var got []string
		go j.Follow(ctx, func(u control.Update) { got = append(got, u.Event.Group) })
		synctest.Wait()
		record(-1)
		synctest.Wait()
		if len(got) != maxEvents+1 || got[0] != "10" || got[maxEvents] != "-1" {
			t.Errorf("got %v", got)
		}
	})
}
