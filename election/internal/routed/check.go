package routed

import (
	"slices"
	"sort"

	"vipd/election/internal/catalog"
	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// No broadcast crosses a router, so a check cannot ask everyone. Members that gossip need no
// asking: a check only waits for their records. The others are asked one by one, as a host
// behind a closed gossip port must.

const (
	// With a fifth of all packets lost, 12 questions all fail once in 200,000 rounds.
	roundQuestions = 12
	// The first of them go only to the host that answered last.
	blockerOnly = 2
	// maxAsked bounds the questions at one time, and with them the daemon's sockets.
	maxAsked = 16
	// maxParts is how many addresses of a group are asked about. Each speaks for a part of the rest.
	maxParts = 16
)

// part is some addresses of a group. A together group has only one.
type part struct {
	group string
	index int
}

func partOf(e *catalog.Entry) part {
	if e.Group.Mode == record.Together {
		return part{group: e.Group.Name}
	}
	all := e.Group.Entries
	place := sort.Search(len(all), func(i int) bool { return !all[i].Addr.Less(e.Addr) })
	return part{e.Group.Name, place % maxParts}
}

// check is about the addresses of one part.
type check struct {
	part
	entries []*catalog.Entry
	turn    int

	// waitUntil gives the members time to say that they claim the addresses too.
	waitUntil timing.Instant
	// asks says that a round of questions is still to end.
	asks bool
	// hurried says that a dead daemon's lease is about to end. There is time for one round, and
	// none to wait for room.
	hurried bool
	blocker *peers.Member // or nil

	// The round.
	asked  []*peers.Member
	sent   int
	nextAt timing.Instant
}

func (c *check) subject() *catalog.Entry { return c.entries[c.turn%len(c.entries)] }

// restartChecks follows a stall, in which answers may have gone unread, and members may have taken anything.
func (r *Routed) restartChecks() {
	r.stalledAt = r.Clock.Now()
	for _, c := range r.checks {
		c.sent, c.asks, c.waitUntil = 0, true, r.Clock.After(r.Clock.ProbeWindow())
	}
}

// Check asks nobody if e's host has only just been lost, since clients are waiting.
func (r *Routed) Check(e *catalog.Entry, lost *peers.Member) {
	of, w := partOf(e), r.watchOn(lost)
	i := slices.IndexFunc(r.checks, func(c *check) bool { return c.part == of && c.blocker == nil })
	if i < 0 {
		urgent := r.justLost(w) && r.foundFirst(w)
		i, r.checks = len(r.checks), append(r.checks, &check{part: of, asks: !urgent})
	}
	c := r.checks[i]
	c.hurried = c.hurried || r.justDied(w)
	c.entries, c.waitUntil = append(c.entries, e), r.Clock.After(r.Clock.ProbeWindow())
	r.Clock.WakeAt(r.Clock.After(timing.NextTick))
}

// foundFirst reports whether no host can have acted on w's loss without our knowing. Hosts find a dead
// daemon at different times. If this host has found it late and alone, one that is out of touch may be ahead.
func (r *Routed) foundFirst(w *watch) bool {
	if w.cause != record.HolderLost {
		return false
	}
	soon := w.lostAt.Sub(w.lastSign()) < r.Clock.LossIsNews()
	return soon || r.Peers.Any(r.inTouch) || r.outOfTouch() == nil
}

func (r *Routed) justLost(w *watch) bool {
	return w.isLost() && r.Clock.Since(w.lostAt) < r.Clock.LossIsNews()
}

// justDied reports whether w's daemon has only just failed all our questions, and is not merely behind a closed port.
func (r *Routed) justDied(w *watch) bool { return r.justLost(w) && !w.outlivedGossip }

// Recheck has nothing to ask. A member that answers sends its record anyway.
func (*Routed) Recheck(*catalog.Entry) {}

// Disproved says no, since a daemon gives no false answers. Its check ends when it stops answering.
func (*Routed) Disproved(*catalog.Entry) bool { return false }

func (r *Routed) runChecks() {
	room := maxAsked
	for _, c := range slices.Clone(r.checks) {
		c.entries = slices.DeleteFunc(c.entries, func(e *catalog.Entry) bool { return r.claims.Get(e) == nil || r.Claims.State(e) != c.state() })
		switch {
		case len(c.entries) == 0:
			r.checks = slices.DeleteFunc(r.checks, func(o *check) bool { return o == c })
		case c.asks:
			room -= r.runRound(c, room)
		default:
			r.finish(c)
		}
	}
}

// state is that of the claims which c is about.
func (c *check) state() record.ClaimState {
	if c.blocker != nil {
		return record.Blocked
	}
	return record.Probing
}

// runRound sends the questions that are due, if there is room for them. It returns the room that it takes.
func (r *Routed) runRound(c *check, room int) (taken int) {
	if c.sent == 0 {
		c.asked = r.outOfTouch()
	}
	c.asked = slices.DeleteFunc(c.asked, r.inTouch)
	taken = min(len(c.asked), maxAsked)
	gap := r.Clock.QuestionRound() / roundQuestions
	noRoom := taken > room && c.sent == 0
	switch r.Clock.WakeAt(c.nextAt); {
	case !r.Clock.Reached(c.nextAt):
		return min(c.sent, 1) * taken
	case taken == 0 || c.sent == roundQuestions || noRoom && c.hurried:
		c.asks = false
		r.finish(c)
		return 0
	case noRoom:
		r.Clock.WakeAt(r.Clock.After(gap))
		return 0
	case c.blocker != nil && c.sent < blockerOnly:
		r.ask(c.blocker, c.subject(), r.Clock.QuestionRound())
	default:
		for i := range taken {
			r.ask(c.asked[(c.sent*taken+i)%len(c.asked)], c.subject(), r.Clock.QuestionRound())
		}
	}
	c.sent, c.nextAt = c.sent+1, r.Clock.After(gap)
	r.Clock.WakeAt(c.nextAt)
	return taken
}

func (r *Routed) inTouch(p *peers.Member) bool { return p.Responsive() && p.Confirmed() >= r.stalledAt }

// outOfTouch lists the hosts that may hold something unknown to us. A daemon that has only just
// failed all our questions is not among them.
func (r *Routed) outOfTouch() (hosts []*peers.Member) {
	for _, p := range r.Peers.Others() {
		if !r.inTouch(p) && !p.Left() && !r.justDied(r.watchOn(p)) {
			hosts = append(hosts, p)
		}
	}
	return hosts
}

// finish follows a check that nobody has answered.
func (r *Routed) finish(c *check) {
	if c.blocker != nil {
		gone := make([]medium.Unblocked, len(c.entries))
		for i, e := range c.entries {
			gone[i] = medium.Unblocked{Entry: e, Loss: medium.Loss{Cause: record.HolderLost, From: c.blocker.Name(), LastSign: r.Clock.Now()}}
		}
		// Their new checks come back here, and ask no more.
		c.blocker, c.entries = nil, nil
		r.Reports.Unblocked(gone)
		return
	}
	if r.Clock.WakeAt(c.waitUntil); !r.Clock.Reached(c.waitUntil) {
		return
	}
	checked := map[*catalog.Entry]bool{}
	for _, e := range c.entries {
		checked[e] = true
	}
	r.Reports.Free(slices.DeleteFunc(r.claimed(), func(e *catalog.Entry) bool { return !checked[e] }))
}

// block takes p's answer that it holds e, which may be nil.
func (r *Routed) block(p *peers.Member, e *catalog.Entry) {
	for _, c := range r.checks {
		if !c.asks || len(c.entries) == 0 || c.subject() != e {
			continue
		}
		c.blocker, c.turn, c.sent, c.nextAt = p, c.turn+1, 0, r.Clock.After(timing.AskBlockerEvery)
		c.hurried = false
		for _, blocked := range c.entries {
			if r.claims.Get(blocked) != nil && r.Claims.State(blocked) == record.Probing {
				r.Reports.Blocked(blocked, medium.Blocker{Host: p.ID(), Defended: true})
			}
		}
	}
}
