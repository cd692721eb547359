package standing

import (
	"vipd/election/internal/catalog"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// A new kind of eligibility needs:
//   - a Code and its phrase in record/reason.go, exported in election/names.go,
//   - an event in election/event.go that brings the fact,
//   - a method of Standing that takes the fact and calls Reassess, as Drain does,
//   - a case in tier, which keeps the host from getting addresses, and
//   - a case in ReasonToLeave, if the host must also give up those that it holds. The
//     Code is then a cause of moves, so add it to the list in internal/metrics too.

// tier is how this host ranks in g, and why it is not Fit. The first case that
// applies wins, so the worse come first.
func (s *Standing) tier(g *group, reach reach, refused *refusal) (record.Tier, record.Reason) {
	because := func(code record.Code, detail string) record.Reason { return record.Reason{Code: code, Detail: detail} }
	var failure record.Reason
	if g.verdict == Failing {
		failure = because(record.Unhealthy, g.detail)
	} else if s.backingOff(g) {
		failure = because(record.BackingOff, g.service.String())
	}
	failed := !failure.IsZero()
	meetsVoters := g.withoutQuorum.Code == record.NoQuorum && s.life.Phase() == record.Starting
	switch {
	case !g.Selected():
		return record.Barred, because(record.NotSelected, g.Excluded)
	case s.life.Ending():
		return record.Barred, because(record.IsStopping, "")
	case s.memory.Drained:
		return record.Barred, because(record.IsDrained, "")
	case !reach.cutOff.IsZero():
		return record.Barred, reach.cutOff
	case failed && g.Primary:
		return record.Barred, because(record.NotPrimary, g.detail)
	case failed && g.Release:
		return record.Barred, failure
	case !g.withoutQuorum.IsZero() && !meetsVoters:
		return record.Barred, g.withoutQuorum
	case g.verdict == Pending && (g.Release || g.Primary):
		return record.Barred, because(record.ChecksPending, "")
	case !reach.crippled.IsZero() && failed:
		return record.CrippledAndUnfit, failure
	case !reach.crippled.IsZero():
		return record.Crippled, reach.crippled
	case failed:
		return record.Unfit, failure
	case !reach.partial.IsZero():
		return record.Unfit, reach.partial
	case g.verdict == Pending:
		return record.Unsure, because(record.ChecksPending, "")
	case refused != nil && g.Mode == record.Together:
		return record.Flapped, because(record.CannotAdd, refused.text)
	case !s.clock.Reached(g.flaps.heldUntil):
		return record.Flapped, because(record.HeldBack, g.flaps.String())
	}
	return record.Fit, record.Reason{}
}

// health is what g's checks say, whatever else stands against this host.
func (s *Standing) health(g *group) record.Health {
	switch {
	case g.verdict == Failing || s.backingOff(g):
		return record.HealthFailing
	case g.verdict == Pending:
		return record.HealthPending
	}
	return record.HealthPassing
}

// ReasonToLeave says whether, and how badly, an address must leave this host. The zero
// value lets it stay.
type ReasonToLeave struct {
	Why    record.Cause
	Forced bool        // it leaves even with no successor
	Worst  record.Tier // the worst successor that will do
	// NeedsEndpoint says that only a successor with an endpoint for the address will do.
	NeedsEndpoint bool
}

// ReasonToLeave judges an address that this host holds. healthyElsewhere says that
// another member is a healthy candidate in its group.
func (s *Standing) ReasonToLeave(e *catalog.Entry, healthyElsewhere bool) ReasonToLeave {
	must := func(code record.Code) ReasonToLeave {
		return ReasonToLeave{Why: record.Cause(code), Forced: true, Worst: record.Unfit}
	}
	switch {
	case e.Group == nil && s.life.Ending():
		return must(record.IsStopping)
	case e.Group == nil:
		return must(record.NotConfigured)
	}
	r, trouble := s.In(e.Group), s.Location(e).Trouble.Code
	// A per-node address has no successor unless a host is waiting for one.
	perNode := e.Group.Mode == record.PerNode
	switch code := r.Reason.Code; {
	case s.life.Ending():
		return ReasonToLeave{Why: record.Cause(record.IsStopping), Forced: true, Worst: worstSuccessor(r)}
	case code == record.NotSelected:
		return must(code)
	case record.OutOfReach(trouble):
		return must(trouble)
	case code == record.IsDrained:
		mustRelease := e.Group.Release && s.health(s.groups[e.Group.Name]) == record.HealthFailing
		return ReasonToLeave{Why: record.Cause(code), Forced: s.memory.Forced || mustRelease || perNode, Worst: worstSuccessor(r)}
	case r.Tier == record.CrippledAndUnfit:
		return ReasonToLeave{Why: record.Cause(code), Worst: record.Crippled}
	case r.Tier == record.Crippled:
		return ReasonToLeave{Why: record.Cause(code), Worst: record.Unfit}
	case r.Tier == record.Unfit && !record.FailsChecks(code): // it has only part of a together group
		return ReasonToLeave{Why: record.Cause(code), Worst: record.Fit}
	case record.OutOfReach(code):
		return must(code)
	case record.FailsChecks(code) && e.Group.Release:
		return must(code)
	case record.FailsChecks(code):
		return ReasonToLeave{Why: record.Cause(code), Forced: perNode && healthyElsewhere, Worst: record.Flapped, NeedsEndpoint: r.Endpoints.Contains(e.Addr)}
	}
	return ReasonToLeave{}
}

// worstSuccessor is the worst tier of a successor that serves as much of the group as r's host.
func worstSuccessor(r *record.GroupRecord) record.Tier {
	if reachOf(r).crippled.IsZero() {
		return record.Unfit
	}
	return record.CrippledAndUnfit
}

// rank fills in the tier of a record whose offers are complete, and asks for a new
// assessment at the times when that could change by itself.
func (s *Standing) rank(g *group) {
	r, reach, refused := g.record, reachOf(g.record), s.rememberedRefusal(g)
	faulty := g.verdict == Failing && !g.Primary // to be a standby is no fault
	switch {
	case faulty || reach.broken():
		g.flaps.fail(s.clock.Now())
	case g.verdict == Passing && reach.cutOff.IsZero():
		g.flaps.recover(s.clock.Now())
	}

	r.Tier, r.Reason = s.tier(g, reach, refused)
	lacksLink := r.Reason.Code == record.NoLinkOnSubnet || r.Reason.Code == record.NoSuchLink || r.Reason.Code == record.NoSession
	if g.Checked && (lacksLink || g.Primary || !g.withoutQuorum.IsZero()) {
		r.Health = s.health(g)
	}
	if refused != nil {
		s.reassessAt(refused.forgottenAt())
	}
	s.reassessAt(g.service.until)
	if r.Reason.Code == record.HeldBack {
		s.reassessAt(g.flaps.heldUntil)
	}

	if r.Tier != record.Fit {
		g.fitSince = timing.Never
		return
	}
	if g.fitSince == timing.Never {
		g.fitSince = s.clock.Now()
	}
	if g.Preempts {
		ripeAt := g.fitSince.Add(g.Preempt)
		r.Ripe = s.clock.Reached(ripeAt)
		s.reassessAt(ripeAt)
	}
}
