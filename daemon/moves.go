package daemon

import (
	"context"
	"slices"
	"sync"
	"time"

	"vipd/election"
	"vipd/internal/control"
)

// moved logs a move, runs its hooks and files it. The loop calls it.
func (s *session) moved(m election.Move) {
	attrs := []any{"group", m.Group, "addresses", brief(m.Addrs), "cause", m.Cause, "took", rounded(m.Took)}
	switch m.Kind {
	case election.Acquired:
		s.log.Info("acquired", append(attrs, "from", orNobody(m.From))...)
	case election.Released:
		s.log.Info("released", append(attrs, "to", orNobody(m.To))...)
	case election.Reasserted:
		s.log.Warn("kept after a conflict", append(attrs, "rival", m.From)...)
	case election.Observed:
		s.log.Debug("moved", append(attrs, "from", orNobody(m.From), "to", m.To)...)
	}
	// A handover from this host is filed once, when the successor is seen to have it.
	if m.Kind != election.Released || m.To == "" || m.Cause == election.Conflict {
		s.journal.add(m)
	}
	if m.Kind == election.Observed {
		return
	}
	s.runHook(m.Group, m.Kind != election.Released, slices.Collect(m.Addrs.All()), string(m.Cause))
}

func orNobody(name string) string {
	if name == "" {
		return "nobody"
	}
	return name
}

const maxEvents = 256

// journal is the recent moves. It is safe for concurrent use.
type journal struct {
	mu      sync.Mutex
	entries []entry
	total   int
	grown   chan struct{} // closed by the next add
	// observe, if set before the loop starts, sees every move. It must not block.
	observe func(election.Move)
}

type entry struct {
	election.Move
	at time.Time
}

func (j *journal) add(m election.Move) {
	if j.observe != nil {
		j.observe(m)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries[max(0, len(j.entries)-maxEvents+1):], entry{m, time.Now()})
	j.total++
	if j.grown != nil {
		close(j.grown)
		j.grown = nil
	}
}

// since returns what came after the first seen moves, how many there are in all,
// and a channel that is closed by the next.
func (j *journal) since(seen int) ([]control.Event, int, <-chan struct{}) {
	j.mu.Lock()
	if j.grown == nil {
		j.grown = make(chan struct{})
	}
	entries, total, grown := j.entries[max(0, len(j.entries)-(j.total-seen)):], j.total, j.grown
	j.mu.Unlock()
	events := make([]control.Event, len(entries))
	for i, e := range entries {
		events[i] = control.Event{Time: e.at, Group: e.Group, Addresses: slices.Collect(e.Addrs.All()),
			From: nullable(e.From), To: nullable(e.To), Cause: e.Cause, Seconds: e.Took.Seconds()}
	}
	return events, total, grown
}

func (j *journal) follow(ctx context.Context, update func(control.Update)) {
	for seen := 0; ; {
		events, total, grown := j.since(seen)
		for i := range events {
			update(control.Update{Event: &events[i]})
		}
		if seen = total; !await(ctx, grown) {
			return
		}
	}
}
