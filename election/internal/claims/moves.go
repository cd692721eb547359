package claims

import (
	"cmp"
	"net/netip"
	"time"

	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// MoveKind says what a move means for this host.
type MoveKind uint8

// The kinds of move.
const (
	Acquired MoveKind = iota + 1
	Released
	// Reasserted follows a conflict that this host won.
	Reasserted
	// Observed is another host's acquisition.
	Observed
	// Repeated moves nothing. It asks a holder to do again what it did when it acquired.
	Repeated
	// StoodBy moves nothing. This host begins with no address of the group, which To holds.
	StoodBy
)

// Move is a change of holder, or other news for a group's hooks.
type Move struct {
	Kind     MoveKind
	Group    string
	Addrs    record.Set
	From, To string // empty for nobody
	Cause    record.Cause
	// Took runs from the lost holder's last answer, from the first failed run of its checks,
	// or else from the decision to move.
	Took time.Duration
	// Ago is how long before this step an Observed move ended. A host that was cut off learns of it late.
	Ago time.Duration
	// Stamp is when an Acquired or Observed move ended, by the clock of To. It is the same on all hosts.
	Stamp time.Duration
}

// Flush ends a step, and returns its moves.
func (c *Claims) Flush() []Move {
	out := c.moves
	c.moves = nil
	return out
}

// moveGatherer puts addresses that moved alike into one Move. They come in order.
type moveGatherer struct {
	moves *[]Move
	index map[moveKey]int // of its own moves
}

// moveKey is what addresses have in common that moved alike.
type moveKey struct {
	kind            MoveKind
	group, from, to string
	cause           record.Cause
	ago             time.Duration
}

func (c *Claims) gatherMoves() *moveGatherer { return &moveGatherer{moves: &c.moves} }

func (g *moveGatherer) add(move Move, a netip.Addr) {
	key := moveKey{move.Kind, move.Group, move.From, move.To, move.Cause, move.Ago}
	i, known := g.index[key]
	if !known {
		if g.index == nil {
			g.index = map[moveKey]int{}
		}
		i = len(*g.moves)
		g.index[key] = i
		*g.moves = append(*g.moves, move)
	}
	(*g.moves)[i].Addrs = record.Append((*g.moves)[i].Addrs, a)
}

func (c *Claims) released(s *slot) Move {
	d := &s.claim.departure
	move := Move{Kind: Released, Group: s.claim.group, From: c.Peers.Self().Name(), Cause: d.why, Took: c.Clock.Since(cmp.Or(d.failedAt, d.began))}
	if s.best.state() >= record.Asking {
		move.To = s.best.by.Name()
	}
	return move
}

func (c *Claims) reasserted(cl *claim, rival string, began timing.Instant) Move {
	return Move{
		Kind: Reasserted, Group: cl.group, From: rival, To: c.Peers.Self().Name(),
		Cause: record.Conflict, Took: c.Clock.Since(began),
	}
}

func (c *Claims) repeated(s *slot, why record.Cause) Move {
	return Move{Kind: Repeated, Group: s.claim.group, To: c.Peers.Self().Name(), Cause: why}
}

// observe remembers each holder, and reports other hosts' acquisitions.
func (c *Claims) observe() {
	moves, self := c.gatherMoves(), c.Peers.Self()
	for _, s := range c.slots {
		theirs := s.best
		weServe, theyServe := record.Serving(s.state()), record.Serving(theirs.state())
		switch {
		case weServe && (!theyServe || !c.outranked(s)):
			s.holderName, s.holderID, s.counter = self.Name(), self.ID(), max(s.counter, s.claim.batch.counter)
		case theyServe:
			if s.group != nil && c.isNewAcquisition(s) {
				moves.add(Move{
					Kind: Observed, Group: s.group.Name, From: theirs.From, To: theirs.by.Name(),
					Cause: theirs.Cause, Took: theirs.Took, Stamp: theirs.Since, Ago: max(c.Clock.Since(theirs.by.OurTime(theirs.Since)), 0),
				}, s.addr)
			}
			s.holderName, s.holderID, s.counter = theirs.by.Name(), theirs.by.ID(), max(s.counter, theirs.Counter)
		}
	}
	c.observeSharers(moves)
	c.recordHistory()
	c.rememberPins()
}

// isNewAcquisition reports whether the best claim on s is a move that happened while
// this daemon ran, and that it has not seen.
func (c *Claims) isNewAcquisition(s *slot) bool {
	theirs := s.best
	unseen := theirs.by.ID() != s.holderID && theirs.Counter > s.counter
	return unseen && theirs.Cause != record.Adopted && theirs.by.OurTime(theirs.Since) > c.Life.Started()
}
