package claims

import (
	"testing"
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/lease"
	"vipd/election/internal/record"
	"vipd/election/internal/standing"
)

func TestAFreeAddressIsCheckedThenAddedThenAdvertised(t *testing.T) {
	h, _ := probing(t)
	want(t, "adds during the check", len(h.orders.Add), 0)
	h.free()
	want(t, "adds after it", len(h.orders.Add), 1)
	h.wire.wantCalls("Open Check")
	h.added()
	want(t, "moves before it is advertised", len(h.moves), 0)
	h.advertised()
	h.wire.wantCalls("Open Check Advertise Acquired")
	h.wantMove(Acquired, "", "a", record.Unheld)
}

func TestAddressesTakenTogetherAreHeldWithTheLastOfThem(t *testing.T) {
	h := newHost(t)
	h.configure(groupOf("web", vip, otherVIP))
	h.step()
	h.Free(h.Catalog.Entries())
	h.Added(append(only(vip), otherVIP))
	h.advertised()
	h.wantState(record.Adding)
	h.Advertised(h.Catalog.Find(otherVIP))
	h.step()
	h.wantMove(Acquired, "", "a", record.Unheld)
	if r := h.Records(); len(r) != 1 || r[0].State != record.Held || r[0].Addrs.Len() != 2 {
		t.Errorf("the record has %+v, want one claim on both", r)
	}
}

func TestAStartingHostLeavesAFreeAddressAloneForASecond(t *testing.T) {
	h := newHost(t)
	h.join("b")
	h.wantStateFor(time.Second, record.Unclaimed, record.Probing)
}

func TestAWorkingHolderKeepsItsAddressEvenWhenItsDaemonIsGone(t *testing.T) {
	h, b, _ := standby(t)
	want(t, "this host is its watcher", h.Peers.Find(b.id).Watched(), true)
	b.dead = true
	h.Peers.GiveUp(b.id)
	h.run(3 * time.Second)
	want(t, "it is given up", h.Peers.Find(b.id).GivenUp(), true)
	h.wantState(record.Unclaimed)
}

func TestAnAddressThatAMemberUsesItselfIsGivenUpAndNotTakenAgain(t *testing.T) {
	h, b := holding(t)
	b.stands(func(g *record.GroupRecord) {
		g.Offers = []record.Offer{{Addrs: record.NewSet(vip), Reason: record.Reason{Code: record.OtherProgram}}}
	})
	h.removed()
	h.settle()
	h.wire.wantCalls("Withdraw")
	want(t, "barred by", h.Status(h.entry()).BarredBy, h.Peers.Find(b.id))
}

func TestAHandoverIsTakenWithoutACheck(t *testing.T) {
	h, b, _ := standby(t)
	b.claims(leavingTo("a"))
	h.added()
	h.advertised()
	h.wire.wantCalls("Open Advertise Acquired")
	h.wantMove(Acquired, "b", "a", record.Moved)
	want(t, "the counter, after the holder's 5", h.Counter(h.entry()), 6)
}

func TestAHandoverIsLeftAloneWhen(t *testing.T) {
	for name, events := range map[string]func(h *host, b *member){
		"it is to another host": func(_ *host, b *member) { b.claims(leavingTo("c")) },
		"this host is drained":  func(h *host, b *member) { h.drain(); b.claims(leavingTo("a")) },
		"this host restarts":    func(h *host, b *member) { h.Life.Restart(); b.claims(leavingTo("a")) },
		"its holder is away":    func(h *host, b *member) { b.dead = true; h.run(2 * time.Second); b.claims(leavingTo("a")) },
	} {
		t.Run(name, func(t *testing.T) {
			h, b, _ := standby(t)
			events(h, b)
			h.wire.wantCalls("")
		})
	}
}

func TestACertainLossIsTakenWithoutACheckOnlyIfTheCandidatesAgree(t *testing.T) {
	const taken, checked = "Open", "Open Check"
	lowerPriority := func(g *record.GroupRecord) { g.Priority = -1 }
	for _, tc := range []struct {
		name   string
		before func(h *host, c *member)
		calls  string
	}{
		{"nothing is in doubt", func(*host, *member) {}, taken},
		{"another candidate is silent", func(_ *host, c *member) { c.fallSilent() }, checked},
		{"a host that is no candidate is silent", func(h *host, c *member) {
			c.stands(func(g *record.GroupRecord) { g.Tier = record.Barred })
			h.run(failover)
			c.fallSilent()
		}, taken},
		{"a candidate changed within failover", func(h *host, c *member) { c.stands(lowerPriority); h.run(failover - ms) }, checked},
		{"a candidate changed before that", func(h *host, c *member) { c.stands(lowerPriority); h.run(failover) }, taken},
		{"a candidate has just gone away", func(h *host, c *member) { c.fallSilent(); h.run(time.Second) }, checked},
		{"this host woke from a stall of over failover", func(h *host, _ *member) { h.Stalled(failover + ms) }, checked},
		{"this host woke from a short stall", func(h *host, _ *member) { h.Stalled(failover / 4) }, taken},
		{"a candidate's file has another mode", func(h *host, c *member) {
			c.stands(func(g *record.GroupRecord) { g.Mode = record.Spread })
			h.run(failover)
		}, checked},
		{"a candidate's file has another name for the group", func(h *host, c *member) {
			c.stands(func(g *record.GroupRecord) { g.Name = "www" })
			h.run(failover)
		}, checked},
	} {
		t.Run(tc.name, func(t *testing.T) {
			h, b, c := standby(t)
			tc.before(h, c)
			h.lose(b, true)
			h.wire.wantCalls(tc.calls)
			want(t, "ordered from the kernel", len(h.orders.Add) == 1, tc.calls == taken)
		})
	}
}

func TestALossIsCheckedIfTheMediumIsNotCertain(t *testing.T) {
	h, b, _ := standby(t)
	h.lose(b, false)
	h.wire.wantCalls("Open Check")
	h.free()
	h.added()
	h.advertised()
	h.wantMove(Acquired, "b", "a", record.HolderLost)
}

func TestALossIsCheckedWhileThisHostStarts(t *testing.T) {
	h := newHost(t)
	b := h.join("b", claimOn(vip, record.Held, 5))
	h.run(2 * failover)
	h.lose(b, true)
	h.wire.wantCalls("Open Check")
}

func TestALossIsCheckedIfTheLostHostWasNotTheLastToServe(t *testing.T) {
	h, b, c := standby(t)
	c.claims(claimOn(vip, record.Adding, 6))
	b.claims()
	h.lose(c, true)
	h.wire.wantCalls("Open Check")
}

func TestTheNextInRankStepsInAfterFailoverAndChecks(t *testing.T) {
	h, b, c := standby(t)
	c.stands(func(g *record.GroupRecord) { g.Priority = 20 })
	h.run(failover)
	h.lose(b, true)
	h.wantStateFor(failover, record.Unclaimed, record.Probing)
}

func TestTheNextInRankDoesNotWaitForASilentHost(t *testing.T) {
	h, b, c := standby(t)
	c.stands(func(g *record.GroupRecord) { g.Priority = 20 })
	h.run(failover)
	c.fallSilent()
	h.lose(b, true)
	h.wantState(record.Probing)
}

func TestAnAdoptedAddressHasNoCounterUntilTheStartIsOver(t *testing.T) {
	h := newHost(t)
	h.join("b")
	h.adopt()
	h.wantState(record.Held)
	want(t, "the counter at first", h.Counter(h.entry()), 0)
	h.settle()
	want(t, "the counter later", h.Counter(h.entry()), 1)
	want(t, "adds and moves", len(h.orders.Add)+len(h.moves), 0)
	h.wire.wantCalls("Open Readvertise")
}

func TestAnAdoptedAddressYieldsToAnyOtherClaim(t *testing.T) {
	h := newHost(t)
	h.join("b", claimOn(vip, record.Held, 1))
	h.adopt()
	h.run(5 * ms)
	h.wantState(record.Removing)
}

func TestAnAdoptedAddressIsRenewedOnlyOnceTheChecksHaveAVerdict(t *testing.T) {
	h, g := newHost(t), groupOf("db", vip)
	g.Checked = true
	h.configure(g)
	h.adopt()
	want(t, "renewable before", len(h.Renewable()), 0)
	h.Standing.Checked("db", standing.Failing, "", 0)
	want(t, "renewable after", len(h.Renewable()), 1)
}

func TestASecondCopyOfAnAdoptedAddressIsRemoved(t *testing.T) {
	h, elsewhere := newHost(t), binding(vip)
	elsewhere.Link = 7
	h.Adopt([]lease.Lease{{Binding: binding(vip)}, {Binding: elsewhere}}, nil)
	h.step()
	h.wantState(record.Held)
	if len(h.orders.Remove) != 1 || h.orders.Remove[0] != elsewhere {
		t.Errorf("it removes %v, want %v", h.orders.Remove, elsewhere)
	}
}

func TestAnAdoptedAddressThatHasLeftTheFileIsReleasedAndForgotten(t *testing.T) {
	h := newHost(t)
	h.configure()
	h.adopt()
	h.wantStateFor(failover, record.Held, record.Removing)
	h.removed()
	want(t, "it is in the catalog", h.Catalog.Has(vip), false)
}

func TestAMissingAddressIsPutBackAtOnce(t *testing.T) {
	h, _ := holding(t)
	h.missing()
	h.added()
	h.wantState(record.Held)
	h.wire.wantCalls("Readvertise")
	want(t, "adds", len(h.orders.Add), 1)
	want(t, "restored", h.Counts().Restored, 1)
}

func TestAMissingAddressIsNotPutBackAfterAStall(t *testing.T) {
	for stall, cause := range map[time.Duration]record.Cause{time.Second: record.Vanished, leaseFor: record.LeaseEnded} {
		h, _ := holding(t)
		h.now += stall
		h.Clock.Advance(h.now)
		h.missing()
		h.removed()
		h.wantMove(Released, "a", "", cause)
	}
}

func TestAShutGateStopsEachKindOfClaimUntilItOpens(t *testing.T) {
	for name, tc := range map[string]struct {
		event func(h *host, holder *member)
		then  record.ClaimState
	}{
		"the address is free": {func(_ *host, b *member) { b.claims() }, record.Probing},
		"a loss in doubt":     {func(h *host, b *member) { h.lose(b, false) }, record.Probing},
		"a certain loss":      {func(h *host, b *member) { h.lose(b, true) }, record.Adding},
		"a handover":          {func(_ *host, b *member) { b.claims(leavingTo("a")) }, record.Adding},
	} {
		t.Run(name, func(t *testing.T) {
			h, b, _ := standby(t)
			h.shut = true
			tc.event(h, b)
			h.run(2 * failover)
			h.wire.wantCalls("")
			want(t, "adds while it is shut", len(h.orders.Add), 0)
			h.openGate()
			h.wantState(tc.then)
		})
	}
}

func TestAGateThatShutsDuringACheckCallsForANewCheck(t *testing.T) {
	h, _ := probing(t)
	h.shut = true
	h.free()
	h.wantState(record.Unclaimed)
	h.openGate()
	h.free()
	h.wire.wantCalls("Open Check Withdraw Open Check")
	want(t, "adds", len(h.orders.Add), 1)
}

func TestAShutGateHasAnAdoptedAddressRemoved(t *testing.T) {
	h := newHost(t)
	h.join("b")
	h.shut = true
	h.adopt()
	h.wantState(record.Unclaimed)
	want(t, "removals", len(h.orders.Remove), 1)
}

func TestAShutGateStopsRenewalUntilItOpens(t *testing.T) {
	h, _ := holding(t)
	h.shut = true
	h.run(leaseFor / 3)
	want(t, "renewals while it is shut", len(h.orders.Renew), 0)
	h.shut = false
	h.run(leaseFor / 3)
	want(t, "renewals once it is open", len(h.orders.Renew), 1)
}

func TestAShutGateKeepsAMissingAddressFromBeingPutBack(t *testing.T) {
	h, _ := holding(t)
	h.shut = true
	h.missing()
	h.wantState(record.Removing)
	want(t, "adds", len(h.orders.Add), 0)
}

// refusing is a gate that refuses one act.
type refusing Act

func (r refusing) Allows(act Act, _ *catalog.Entry) bool { return act != Act(r) }

func TestAGateThatRefusesOnlyTakesLetsAHolderCarryOn(t *testing.T) {
	h := newHost(t)
	h.Gate = refusing(Take)
	h.adopt()
	h.missing()
	h.wantState(record.Held)
	want(t, "put back", len(h.orders.Add), 1)
	want(t, "renewable", len(h.Renewable()), 1)
}

func TestAShutGateEndsAClaimThatIsNoLongerBlocked(t *testing.T) {
	h := hostIn(t, record.Blocked)
	h.shut = true
	h.unblocked()
	h.wantState(record.Unclaimed)
}
