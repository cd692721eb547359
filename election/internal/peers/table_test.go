package peers

import (
	"testing"
	"time"

	"vipd/election/internal/record"
)

func TestAHandshakeGivesBothHostsTheOthersRecord(t *testing.T) {
	n := &network{T: t}
	a, b := n.start(1, starting("a")), n.start(2, starting("b"))
	a.Discover(b.id)
	n.run(10 * ms)

	want(t, "b's name at a", a.Find(b.id).Name(), "b")
	want(t, "a's name at b", b.Find(a.id).Name(), "a")
	want(t, "b's state", a.State(a.Find(b.id)), Alive)
	want(t, "both up to date", a.AllUpToDate() && b.AllUpToDate(), true)
	b.wantOnceEach(t, Met, NewRecord, NewStanding, NewLinks)
	want(t, "news of running apart", len(b.heard(RanApart)), 0)
}

func TestAHostThatCanSendButNotReceiveIsNoMember(t *testing.T) {
	n := &network{T: t}
	a, b := n.start(1, starting("a")), n.start(2, starting("b"))
	b.mute = true
	a.Discover(b.id)
	n.run(time.Second)
	want(t, "b has sent something to echo", len(b.sent) > 0, true)
	want(t, "b's members", len(b.Others()), 0)
}

func TestMeetingAHostThatAlreadyRunsMeansTheyRanApart(t *testing.T) {
	n := &network{T: t}
	a, b := n.start(1, starting("a")), n.start(2, &record.Record{Name: "b", Phase: record.Running})
	a.Discover(b.id)
	n.run(10 * ms)
	a.wantOnceEach(t, RanApart)
}

func TestAReplayedMessageIsDropped(t *testing.T) {
	n, a, b := pair(t)
	b.Find(a.id).Ping()
	n.step(ms)
	ping := b.sent[0].Message
	want(t, "the message is current", a.Receive(&ping), true)
	want(t, "its copy is current", a.Receive(&ping), false)
	want(t, "stale messages", a.Stale(), 1)
}

func TestAHostDropsItsOwnMessage(t *testing.T) {
	_, a, _ := pair(t)
	want(t, "current", a.Receive(&record.Message{From: a.id}), false)
	want(t, "stale messages", a.Stale(), 1)
}

func TestAFirstMessageMustEchoOneOfTheLastFiveSeconds(t *testing.T) {
	for age, accepted := range map[time.Duration]bool{4 * time.Second: true, 6 * time.Second: false} {
		n := &network{T: t}
		a := n.start(1, starting("a"))
		a.Receive(&record.Message{From: id(2), Instance: 9, Stamp: 1})
		ours := a.Flush()[0].Message
		n.step(age)
		reply := record.Message{From: id(2), Instance: 9, Stamp: 2, Echo: ours.Stamp, EchoOf: ours.Instance}
		want(t, "accepted after "+age.String(), a.Receive(&reply), accepted)
	}
}

func TestARecordThatWasOvertakenIsLearntButNeverAnOlderOne(t *testing.T) {
	n, a, b := pair(t)
	b.mute = true
	for _, name := range []string{"old", "new"} {
		b.Publish(starting(name))
		n.step(ms)
	}
	b.Find(a.id).Ping()
	n.step(ms)
	for _, i := range []int{2, 1, 0} {
		a.Receive(&b.sent[i].Message)
	}
	want(t, "b's name", a.Find(b.id).Name(), "new")
}

func TestARecordIsResentEverMoreSlowlyUntilItIsAcknowledged(t *testing.T) {
	n, a, b := pair(t)
	b.mute = true
	a.Publish(starting("renamed"))
	n.run(200 * ms)
	at := a.recordsSent()
	if len(at) < 3 || at[2]-at[1] <= at[1]-at[0] || a.AllUpToDate() {
		t.Fatalf("the record was sent at %v, want growing gaps and no acknowledgement", at)
	}

	b.mute = false
	n.until(a.AllUpToDate)
	a.sent = nil
	a.Publish(starting("renamed")) // the same again is no new version
	n.run(2 * time.Second)
	want(t, "records sent afterwards", len(a.recordsSent()), 0)
}

func TestAWatchedMemberIsPingedFourTimesInAFailover(t *testing.T) {
	n, a, b := pair(t)
	a.Find(b.id).Watch(true)
	n.run(3 * failover)
	want(t, "pings", len(a.sent), 12)
}

func TestAMemberFallsSilentGoesAwayAndReturns(t *testing.T) {
	n, a, b := pair(t)
	p := a.Find(b.id)
	b.paused = true
	p.Ping()
	n.step(ms)

	want(t, "the time to silence", n.until(p.Silent), failover/4)
	want(t, "a silent member is present", p.Present(), true)
	want(t, "a silent member is responsive", p.Responsive(), false)

	want(t, "the time to being away", failover/4+n.until(p.Away), time.Second)
	want(t, "its state", a.State(p), Silent)
	want(t, "out of touch", a.AnyOutOfTouch(), true)

	b.paused = false
	n.until(p.Responsive)
	a.wantOnceEach(t, FellSilent, WentAway, Returned, RanApart, SilenceEnded)
}

func TestOnlyAnEchoOfOurPingEndsASilence(t *testing.T) {
	n, a, b := pair(t)
	p := a.Find(b.id)
	p.Vouch(record.Hint{}) // the last message that b gets
	n.run(2 * ms)
	b.paused = true
	p.Ping()
	n.until(p.Silent)

	b.Find(a.id).Ping()
	want(t, "its message is current", a.Receive(&b.Flush()[0].Message), true)
	want(t, "silent", p.Silent(), true)
}

func TestTheOthersAreToldOfASilenceThatLasts(t *testing.T) {
	n, a, b := pair(t)
	c := n.start(3, starting("c"))
	c.List([]record.HostID{a.id, b.id}, 0)
	n.run(10 * ms)
	b.paused = true
	a.Find(b.id).Ping()
	n.run(200 * ms)
	want(t, "suspicions after 200ms", len(c.heard(Suspected)), 0)
	n.run(100 * ms)
	want(t, "suspicions after 300ms", len(c.heard(Suspected)), 1)
}

func TestThePatrolFindsAMemberThatNobodyWatches(t *testing.T) {
	n, a, b := pair(t)
	b.paused = true
	if took := n.until(a.Find(b.id).Silent); took > time.Second {
		t.Errorf("it took %v, want about a second", took)
	}
}

func TestAStallOfThisHostIsNotCountedAgainstAMember(t *testing.T) {
	n, a, b := pair(t)
	p := a.Find(b.id)
	b.paused = true
	p.Ping()
	n.step(ms)

	n.step(a.clock.Sleep() + 5*time.Second)

	want(t, "silent after the stall", p.Silent(), false)
	want(t, "the patience that is left", n.until(p.Silent), 30*ms)
}

func TestASuspicionIsCheckedAndNotBelieved(t *testing.T) {
	n, a, b := pair(t)
	c := n.start(3, starting("c"))
	c.List([]record.HostID{a.id, b.id}, 0)
	n.run(10 * ms)
	told := c.clock.Now()

	a.Tell(record.Hint{Host: b.id}, func(*Member) bool { return true })
	n.run(10 * ms)

	c.wantOnceEach(t, Suspected)
	want(t, "b has answered c", c.Find(b.id).RepliedSince(told), true)
	want(t, "news of silence at c", len(c.heard(FellSilent)), 0)
	want(t, "suspicions sent to b itself", len(b.heard(RanApart)), 0)
}

func TestConsultingAMemberGetsAFreshReply(t *testing.T) {
	n, a, b := pair(t)
	p, since := a.Find(b.id), a.clock.Now()
	p.Consult(since)
	want(t, "replied before it was asked", p.RepliedSince(since), false)
	n.run(5 * ms)
	want(t, "replied", p.RepliedSince(since), true)
	a.wantOnceEach(t, Consulted)
}

func TestAReplyIsNotFreshWhileItsRecordIsMissing(t *testing.T) {
	n, a, b := pair(t)
	p, since := a.Find(b.id), a.clock.Now()
	p.Consult(since)
	b.mute = true
	b.Publish(starting("renamed")) // this is lost
	n.step(ms)
	b.mute = false
	n.run(5 * ms)
	want(t, "it has answered", p.Confirmed() > since, true)
	want(t, "replied without the record", p.RepliedSince(since), false)
	n.until(func() bool { return p.RepliedSince(since) })
	want(t, "the name by then", p.Name(), "renamed")
}

func TestARestartFreesNothing(t *testing.T) {
	n, a, b := pair(t)
	b.Publish(&record.Record{Name: "b", Claims: []record.Claim{{State: record.Held}}})
	n.run(5 * ms)
	p, lastWords := a.Find(b.id), b.sent[0].Message
	oldRun, held := p.Instance(), p.Record()

	next := n.start(2, &record.Record{})
	next.Discover(a.id)
	n.until(func() bool { return p.Instance() != oldRun })
	want(t, "the record until the new run has one", p.Record(), held)
	a.wantOnceEach(t, RanApart)

	next.Publish(starting("next")) // its versions begin again
	n.run(5 * ms)
	want(t, "a message of the old run is current", a.Receive(&lastWords), false)
	want(t, "stale messages", a.Stale(), 1)
	want(t, "the name", p.Name(), "next")
}

func TestARecentMessageFromTwoRunsAgoDoesNotBringThatRunBack(t *testing.T) {
	n, a, b := pair(t)
	b.Find(a.id).Ping()
	n.step(ms)
	for _, name := range []string{"second", "third"} {
		n.start(2, starting(name)).Discover(a.id)
		n.run(10 * ms)
	}
	want(t, "current", a.Receive(&b.sent[0].Message), false)
	want(t, "the name", a.Find(b.id).Name(), "third")
}

func TestAMemberThatSaidGoodbyeIsNotPinged(t *testing.T) {
	n, a, b := pair(t)
	b.Publish(&record.Record{Name: "b", Phase: record.Left})
	n.until(b.AllUpToDate)
	b.paused, a.sent = true, nil
	n.run(3 * time.Second)
	want(t, "its state", a.State(a.Find(b.id)), Departed)
	want(t, "messages", len(a.sent), 0)
}

func TestADeathNoticeCountsOnlyForAMemberThatIsAwayAndOffTheWire(t *testing.T) {
	n, a, b := pair(t)
	p := a.Find(b.id)
	a.GiveUp(b.id)
	want(t, "while it answers", a.State(p), Alive)
	b.paused = true
	n.until(p.Away)
	want(t, "once it is away", a.State(p), Dead)
	a.KernelAnswered(p)
	a.KernelAnswered(p)
	want(t, "while its kernel answers", a.State(p), Silent)
	a.wantOnceEach(t, Died, BackOnWire)
}

func TestAHostThatNeverAnsweredIsForgottenWithTheReasonToKnowIt(t *testing.T) {
	_, a, b := pair(t)
	a.List([]record.HostID{a.id, b.id, id(3)}, 0)
	a.Discover(id(4))
	a.GiveUp(id(3))
	a.GiveUp(id(4))
	want(t, "the listed host is kept", a.Find(id(3)) != nil, true)
	want(t, "the discovered host", a.Find(id(4)), nil)

	a.List(nil, 0)
	want(t, "the host that is listed no more", a.Find(id(3)), nil)
	want(t, "members", len(a.Others()), 1)
}

func TestAMemberThatIsGoneIsForgottenAfterAnHourUnlessListed(t *testing.T) {
	for listed, left := range map[bool]int{false: 0, true: 1} {
		n, a, b := pair(t)
		if listed {
			a.List([]record.HostID{b.id}, 0)
		}
		b.paused = true
		n.until(a.Find(b.id).Away)
		n.step(59 * time.Minute)
		want(t, "members after 59 minutes", len(a.Others()), 1)
		n.step(time.Minute)
		want(t, "members after an hour", len(a.Others()), left)
		want(t, "news of forgetting", len(a.heard(Forgotten)), 1-left)
	}
}

func TestAMachineOnANewAddressReplacesItsFormerSelfButANamesakeDoesNot(t *testing.T) {
	machine := func(mac byte) *record.Record {
		return &record.Record{Name: "b", Links: []record.LinkRecord{{MACs: []record.MAC{{mac}}}}}
	}
	for mac, members := range map[byte]int{2: 1, 4: 2} {
		n, a, b := pair(t)
		b.Publish(machine(2))
		n.run(5 * ms)
		b.paused = true
		n.start(3, machine(mac)).Discover(a.id)
		n.run(4 * time.Second)
		want(t, "members", len(a.Others()), members)
	}
}

func TestAFormerSelfIsKnownEvenIfItsLastRecordHadNoLink(t *testing.T) {
	machine := &record.Record{Name: "b", Links: []record.LinkRecord{{MACs: []record.MAC{{2}}}}}
	n, a, b := pair(t)
	for _, r := range []*record.Record{machine, {Name: "b"}} {
		b.Publish(r)
		n.run(time.Second)
	}
	b.paused = true
	n.start(3, machine).Discover(a.id)
	n.run(4 * time.Second)
	want(t, "members", len(a.Others()), 1)
}
