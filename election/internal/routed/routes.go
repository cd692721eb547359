package routed

import (
	"slices"
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/medium"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// A router keeps a lost host's route until its hold time ends, which takes seconds at best. So
// each claim has a generation, one above any before it, and a higher generation has a lower
// metric. BGP daemons send that as the MED, and routers then prefer the successor at once.
//
// The holders of an anycast address have one generation, so that routers use them all. When one
// of them cannot withdraw its route, each of the others moves to the generation after that one's.

// topMetric is the metric of the first generation. FRR reads what is above 24 bits as a distance.
const topMetric = 16_000_000

// Metric is that of a generation, or 0 for none. It starts again from the top after 16 million
// moves. That one move waits for the routers to drop the last route.
func Metric(generation uint64) uint32 {
	if generation == 0 {
		return 0
	}
	return topMetric - uint32((generation-1)%topMetric)
}

// routes is the state of the generations.
type routes struct {
	highest uint64            // seen in any claim
	drawn   uint64            // in this step. Addresses that share it go in one BGP update.
	shared  map[string]uint64 // of each anycast group
	changed bool              // some claim's route is to be ordered
}

// claim is the medium's side of one claim.
type claim struct {
	generation  uint64 // 0 until it has a route, or while it has that of an earlier process
	rival       uint64 // the highest generation of another host's claim
	retreatedAt timing.Instant
	changed     bool
}

// Highest is the highest generation so far. The next process needs it, if no member tells it.
func (r *Routed) Highest() uint64 { return r.highest }

// Open starts afresh on e.
func (r *Routed) Open(e *catalog.Entry, _ medium.Site) { r.claims.Set(e, &claim{}) }

// Prepare gives e a route, unless it has one.
func (r *Routed) Prepare(e *catalog.Entry) {
	cl := r.claims.Get(e)
	ended := cl.generation <= cl.rival && !r.Claims.Outranked(e) // the successor had begun, and has given up
	if cl.generation == 0 || isAnycast(e) || ended {
		r.route(e, r.newGeneration(e))
	} else {
		r.route(e, cl.generation)
	}
	if r.Claims.Unproven(e) {
		r.unprovenAt = r.Clock.Now()
	}
}

// Generation is that of the claim on e.
func (r *Routed) Generation(e *catalog.Entry) uint64 {
	if cl := r.claims.Get(e); cl != nil {
		return cl.generation
	}
	return 0
}

// Advertise has nothing left to do: the kernel got the route along with the address.
func (r *Routed) Advertise(e *catalog.Entry) { r.Reports.Advertised(e) }

// Acquired has nothing to repeat, since BGP loses nothing.
func (*Routed) Acquired([]*catalog.Entry) {}

// Readvertise beats whatever route another host may have left.
func (r *Routed) Readvertise(entries []*catalog.Entry) {
	for _, e := range entries {
		switch cl := r.claims.Get(e); {
		case cl.generation > cl.rival || cl.retreatedAt != timing.Never || r.Claims.Outranked(e):
		case isAnycast(e) && r.shared[e.Group.Name] == 0:
			// It is adopted, and hosts that this one cannot hear may still use its last generation.
			r.share(e.Group, max(r.highest, 1))
		default:
			r.route(e, r.newGeneration(e))
		}
	}
}

// Overlap lets the successor's route spread.
func (*Routed) Overlap() time.Duration { return timing.RoutesSpread }

// Retreat removes e's route. Routers that ignore the MED use it until then.
func (r *Routed) Retreat(e *catalog.Entry) timing.Instant {
	cl := r.claims.Get(e)
	if cl.retreatedAt == timing.Never {
		cl.retreatedAt, cl.changed, r.changed = r.Clock.Now(), true, true
	}
	return cl.retreatedAt.Add(timing.RoutesSpread)
}

// Withdraw ends the claim. Its route goes with the address.
func (r *Routed) Withdraw(e *catalog.Entry) { r.claims.Set(e, nil) }

func isAnycast(e *catalog.Entry) bool { return e.Group != nil && e.Group.Mode == record.Anycast }

// newGeneration is the one to give e now.
func (r *Routed) newGeneration(e *catalog.Entry) uint64 {
	if isAnycast(e) && r.shared[e.Group.Name] != 0 {
		return r.shared[e.Group.Name]
	}
	if r.drawn != r.highest || r.drawn == 0 {
		r.highest++
		r.drawn = r.highest
	}
	if isAnycast(e) {
		r.shared[e.Group.Name] = r.drawn
	}
	return r.drawn
}

// route has e's route ordered, if it is not as it should be.
func (r *Routed) route(e *catalog.Entry, generation uint64) {
	if cl := r.claims.Get(e); cl.generation != generation || cl.retreatedAt != timing.Never {
		cl.generation, cl.retreatedAt, cl.changed, r.changed = generation, timing.Never, true, true
		r.Reports.Reconsider() // to publish it
	}
}

// keepAhead keeps this host's routes in their right place among those that members claim.
func (r *Routed) keepAhead(claimed []medium.Claimed) {
	for _, c := range claimed {
		cl := r.claims.Get(c.Entry)
		if isAnycast(c.Entry) {
			r.share(c.Entry.Group, r.sharedAfter(c))
			r.catchUp(c.Entry) // it may have come from another group
			continue
		}
		if cl == nil {
			continue
		}
		cl.rival = max(cl.rival, c.Claim.Generation)
		// A rival that loses the conflict may never withdraw, since it may be lost by now.
		behind := cl.generation != 0 && cl.generation <= c.Claim.Generation
		if behind && r.Claims.State(c.Entry) == record.Held && r.beats(c) {
			r.route(c.Entry, r.newGeneration(c.Entry))
		}
	}
}

// beats reports whether this host's claim is to outlast c. While files differ, c may be an
// anycast claim. That never yields, and would follow each rise of ours without end.
func (r *Routed) beats(c medium.Claimed) bool {
	return r.Lost(c.By) || r.Claims.Counter(c.Entry) > c.Claim.Counter && !sharedByOwner(c)
}

// sharedByOwner reports whether the file of c's owner has the address in an anycast group.
func sharedByOwner(c medium.Claimed) bool {
	theirs := c.By.Standing(c.Entry.Group)
	if theirs == nil || theirs.Offer(c.Entry.Addr) == nil {
		theirs = c.By.StandingFor(record.NewSet(c.Entry.Addr))
	}
	return theirs != nil && theirs.Mode == record.Anycast
}

// sharedAfter is the least generation that the holders of an anycast address need, given c.
func (r *Routed) sharedAfter(c medium.Claimed) uint64 {
	if w := r.watchOn(c.By); w.isLost() {
		// A host that can send and not receive may go on raising its own.
		return min(c.Claim.Generation, w.highestAtLoss) + 1
	}
	if c.Claim.Why == record.Cause(record.NoSession) {
		return c.Claim.Generation + 1
	}
	return c.Claim.Generation
}

// share raises an anycast group to a generation.
func (r *Routed) share(g *catalog.Group, generation uint64) {
	if generation <= r.shared[g.Name] {
		return
	}
	for _, e := range g.Entries { // the group may have had another mode
		generation = max(generation, r.Generation(e))
	}
	r.shared[g.Name], r.highest = generation, max(r.highest, generation)
	for _, e := range g.Entries {
		r.catchUp(e)
	}
}

// catchUp raises this host's route for an anycast address, if it has one, to its group's generation.
func (r *Routed) catchUp(e *catalog.Entry) {
	cl := r.claims.Get(e)
	hasRoute := cl != nil && cl.retreatedAt == timing.Never && record.Firm(r.Claims.State(e))
	if shared := r.shared[e.Group.Name]; hasRoute && cl.generation < shared {
		r.route(e, shared)
	}
}

// flushRoutes returns the orders of this step, one for each metric.
func (r *Routed) flushRoutes() (orders []Route) {
	if r.drawn = 0; !r.changed {
		return nil
	}
	r.changed = false
	for _, e := range r.claimed() {
		cl := r.claims.Get(e)
		if !cl.changed {
			continue
		}
		metric := Metric(cl.generation)
		if cl.changed = false; cl.retreatedAt != timing.Never {
			metric = 0
		}
		i := slices.IndexFunc(orders, func(o Route) bool { return o.Metric == metric })
		if i < 0 {
			i, orders = len(orders), append(orders, Route{Metric: metric})
		}
		orders[i].Addrs = record.Append(orders[i].Addrs, e.Addr)
	}
	return orders
}
