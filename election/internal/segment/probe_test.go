package segment

import (
	"testing"
	"time"

	"vipd/election/internal/medium"
	"vipd/election/internal/record"
	"vipd/election/internal/settings"
)

func (h *host) check() {
	h.open(h.entry(), record.Probing)
	h.Check(h.entry(), nil)
}

// wantProbeToEnd returns how long it took. An address that is reported free is Adding.
func (h *host) wantProbeToEnd(state record.ClaimState) time.Duration {
	h.t.Helper()
	took := h.until(func() bool { return h.state() != record.Probing })
	want(h.t, "the state after the probe", h.state(), state)
	return took
}

func TestAnAddressIsFreeAfterTwelveUnansweredBroadcasts(t *testing.T) {
	h := newHost(t)
	h.check()
	want(t, "the time", h.wantProbeToEnd(record.Adding), failover/3)
	want(t, "broadcasts", h.count(Probe, everyone), 12)
}

func TestAnAnswerBlocksOnceAUnicastConfirmsIt(t *testing.T) {
	h := newHost(t)
	h.plugIn(machine{n: 9, hasVIP: true})
	h.check()
	h.wantProbeToEnd(record.Blocked)
	want(t, "the blocker", h.claims.blocker, medium.Blocker{MAC: mac(9)})
	want(t, "unicasts", h.count(Probe, mac(9)), 1)
}

func TestADefenceBlocksAtOnce(t *testing.T) {
	h := newHost(t)
	h.plugIn(machine{n: 9, hasVIP: true, defends: true})
	h.check()
	want(t, "the time", h.wantProbeToEnd(record.Blocked), 0)
	want(t, "the blocker", h.claims.blocker, medium.Blocker{MAC: mac(9), Defended: true})
}

func TestAMachineThatAnswersOnlyBroadcastsIsRefuted(t *testing.T) {
	h := newHost(t)
	h.plugIn(machine{n: 9, hasVIP: true, broadcastOnly: true})
	h.check()
	h.wantProbeToEnd(record.Adding)
	want(t, "unicasts", h.count(Probe, mac(9)), 12)
}

func TestAMembersAnswerCountsOnlyIfItsDaemonSaysThatItHolds(t *testing.T) {
	for theirs, ours := range map[record.ClaimState]record.ClaimState{record.Probing: record.Adding, record.Held: record.Blocked} {
		h := newHost(t)
		b := h.join(2)
		b.hasVIP, b.record.Claims = true, []record.Claim{{Addrs: record.NewSet(vip), State: theirs}}
		h.check()
		h.wantProbeToEnd(ours)
	}
}

func TestASilentMembersAnswerIsBelievedForItsLeasePlusTwoSeconds(t *testing.T) {
	h := newHost(t)
	b := h.join(2)
	b.hasVIP, b.daemonDown = true, true
	h.check()
	h.wantProbeToEnd(record.Blocked)
	h.run(4900 * ms)
	want(t, "disproved within 5s", h.Disproved(h.entry()), false)
	h.run(200 * ms)
	want(t, "disproved after 5s", h.Disproved(h.entry()), true)
}

func TestOfTwoHostsThatProbeAtOnceTheHigherMACWaits(t *testing.T) {
	for rival, left := range map[byte]time.Duration{9: 65 * ms, 2: failover/2 + failover/3} {
		h := newHost(t)
		h.check()
		h.run(55 * ms)
		h.plugIn(machine{n: rival}).send(Probe, vip)
		want(t, "the time that is left", h.wantProbeToEnd(record.Adding), left)
	}
}

func TestAProbeWaitsForProofThatTheLinkWorks(t *testing.T) {
	h, gateway := lastSurvivor(t)
	h.run(100 * ms)
	gateway.off = true
	h.check()
	h.run(time.Second)
	want(t, "probes", len(h.framesOf(Probe)), 0)
	gateway.off = false
	h.wantProbeToEnd(record.Adding)
}

func TestHalfOfTheProbesAreRepeatedAfterAStall(t *testing.T) {
	h := newHost(t)
	h.check()
	h.run(115 * ms)
	h.now += time.Second
	h.wantProbeToEnd(record.Adding)
	want(t, "broadcasts", h.count(Probe, everyone), 12+6)
}

// Their probes need several steps, so the first addresses are free before the last.
func TestManyAddressesOfOneBatchAreFreeAtOneTime(t *testing.T) {
	h := newHost(t)
	var addrs []settings.Address
	for n := range byte(2*framesPerStep + 1) {
		addrs = append(addrs, settings.Address{Addr: ip(100 + n)})
	}
	h.configure(settings.Settings{}, addrs...)
	h.run(ms)
	for _, a := range addrs {
		e := h.Catalog.Find(a.Addr)
		h.open(e, record.Probing)
		h.Check(e, nil)
	}
	h.wantProbeToEnd(record.Adding)
	want(t, "the addresses that are free with the first", h.claims.Holding(), len(addrs))
}

func TestAWithdrawnProbeStopsEvenIfAnotherMediumNowProbes(t *testing.T) {
	h := newHost(t)
	h.check()
	h.step()
	h.Withdraw(h.entry())
	h.run(time.Second)
	want(t, "broadcasts", h.count(Probe, everyone), 1)
	want(t, "the state", h.state(), record.Probing)
}

func TestAStrangerIsWatchedUntilItGoesQuiet(t *testing.T) {
	h := newHost(t)
	stranger := h.plugIn(machine{n: 9, hasVIP: true})
	h.check()
	h.run(2 * time.Second)
	want(t, "the state while it answers", h.state(), record.Blocked)

	stranger.off = true
	h.until(func() bool { return len(h.claims.unblocked) > 0 })
	loss := h.claims.unblocked[0].Loss
	want(t, "the cause", loss.Cause, record.StrangerLeft)
	want(t, "from", loss.From, "02:00:00:00:00:09")
	h.wantProbeToEnd(record.Adding)
}
