package standing

import "vipd/election/internal/timing"

// Penalty is what a group's failing weighted checks take from this host's priority.
type Penalty struct {
	Weight int    // their sum
	Detail string // the first of them, and its cause
}

// weights follows a group's weighted checks. If they flap, the priority stays low for a
// while after they recover, just as a host whose other checks flap is held back.
type weights struct {
	reported, inEffect Penalty
	flaps              flaps
}

func (w *weights) report(p Penalty, now timing.Instant) {
	switch {
	case p.Weight > w.reported.Weight:
		w.flaps.fail(now)
	case p.Weight < w.reported.Weight || p.Weight == 0:
		w.flaps.recover(now)
	}
	w.reported = p
}

// Weighed takes the state of a group's weighted checks.
func (s *Standing) Weighed(name string, p Penalty) {
	if g := s.groups[name]; g != nil && g.WeighEvery > 0 {
		g.weights.report(p, s.clock.Now())
		s.Reassess()
	}
}

// lower puts the priority in effect into g's record. Hosts of every release place by that.
func (s *Standing) lower(g *group) {
	w := &g.weights
	if w.reported.Weight >= w.inEffect.Weight || s.clock.Reached(w.flaps.heldUntil) {
		if w.reported.Weight < w.inEffect.Weight {
			g.fitSince = timing.Never // pre-emption waits, as after any recovery
		}
		w.inEffect = w.reported
	} else {
		w.inEffect.Detail = "held back for " + w.flaps.String()
		s.reassessAt(w.flaps.heldUntil)
	}
	r := g.record
	r.Priority, r.Lowered, r.LoweredFor = g.Priority-w.inEffect.Weight, w.inEffect.Weight, w.inEffect.Detail
}
