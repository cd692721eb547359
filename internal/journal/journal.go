// Package journal turns what happens on this host, and what it sees, into events for the
// history. It also logs the moves. Nothing here blocks.
package journal

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/health"
	"vipd/internal/prose"
)

// History takes the events.
type History interface {
	// Share takes an event for all members, and Keep one that another host shares.
	Share(control.Event)
	Keep(control.Event)
}

// Journal is safe for concurrent use.
type Journal struct {
	log     *slog.Logger
	history History
	observe func(election.Move)

	mu     sync.Mutex
	cfg    *config.Config
	checks map[string]health.State
}

// New returns a journal. observe sees each move that is kept, and must not block.
func New(log *slog.Logger, history History, observe func(election.Move)) *Journal {
	return &Journal{log: log, history: history, observe: observe, cfg: &config.Config{}, checks: map[string]health.State{}}
}

func (j *Journal) config() *config.Config {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.cfg
}

// Record logs a move and keeps it.
func (j *Journal) Record(m election.Move) {
	attrs := []any{"group", m.Group, "addresses", prose.Addresses(m.Addrs), "cause", m.Cause, "took", prose.Rounded(m.Took)}
	switch m.Kind {
	case election.Acquired:
		j.log.Info("acquired", append(attrs, "from", orNobody(m.From))...)
	case election.Released:
		j.log.Info("released", append(attrs, "to", orNobody(m.To))...)
	case election.Reasserted:
		j.log.Warn("kept after a conflict", append(attrs, "rival", m.From)...)
	case election.Observed:
		j.log.Debug("moved", append(attrs, "from", orNobody(m.From), "to", m.To)...)
	case election.Repeated:
		j.log.Info("still holding", "group", m.Group, "addresses", prose.Addresses(m.Addrs), "cause", m.Cause)
		return
	case election.StoodBy:
		j.log.Info("standing by", "group", m.Group, "cause", m.Cause)
		return
	}
	// A handover from this host is kept once, when the successor is seen to have it.
	if handover := m.Kind == election.Released && m.To != "" && m.Cause != election.Conflict; handover {
		return
	}
	j.observe(m)
	if event := EventOf(m, j.config(), time.Now()); m.Kind == election.Observed {
		j.history.Keep(event)
	} else {
		j.history.Share(event)
	}
}

func orNobody(name string) string { return cmp.Or(name, "nobody") }
