package segment

import (
	"testing"
	"time"

	"vipd/election/internal/medium"
	"vipd/election/internal/record"
)

// watching is a watcher of the member that holds vip, on a link with a gateway.
func watching(t *testing.T) (h *host, holder, gateway *machine) {
	h = newHost(t)
	gateway, holder = h.gateway(), h.join(2)
	holder.hasVIP = true
	claimed := []medium.Claimed{{Entry: h.entry(), By: holder.member(), Claim: &record.Claim{State: record.Held, Link: "eth0"}}}
	h.claims.watchlist = medium.Watchlist{Claimed: claimed, InTheWay: claimed}
	holder.member().Watch(true)
	h.run(time.Second)
	return h, holder, gateway
}

func (m *machine) lost() bool { return m.host.Lost(m.member()) }

// wantLoss waits for m to be lost, and returns how long that took.
func (h *host) wantLoss(m *machine, cause record.Cause, certain bool) time.Duration {
	h.t.Helper()
	took := h.until(m.lost)
	if loss, lost := h.Loss(m.member(), h.entry()); !lost || loss.Cause != cause || loss.Certain != certain {
		h.t.Errorf("the loss is %+v, want the cause %s and certain %v", loss, cause, certain)
	}
	return took
}

func TestAHolderWhoseDaemonAnswersIsNotProbed(t *testing.T) {
	h, holder, _ := watching(t)
	holder.hasVIP = false
	h.run(2 * time.Second)
	want(t, "probes", len(h.framesOf(Probe)), 0)
}

func TestASilentHolderIsLostAfterTwelveUnansweredUnicasts(t *testing.T) {
	h, holder, _ := watching(t)
	holder.off = true
	h.until(holder.member().Silent)
	want(t, "the round", h.wantLoss(holder, record.HolderLost, true), failover/3)
	want(t, "unicasts", h.count(Probe, mac(2)), 12)
	want(t, "broadcasts", h.count(Probe, everyone), 0)
}

func TestALossIsCertainOnlyForAMoment(t *testing.T) {
	h, holder, _ := watching(t)
	holder.off = true
	h.until(holder.lost)
	h.run(failover / 4)
	h.wantLoss(holder, record.HolderLost, false)
}

func TestALossIsInDoubtIfAnotherMachineHasProbedForTheAddress(t *testing.T) {
	h, holder, _ := watching(t)
	holder.off = true
	h.until(holder.member().Silent)
	h.plugIn(machine{n: 9}).send(Probe, vip)
	h.wantLoss(holder, record.HolderLost, false)
}

func TestALossIsInDoubtIfTheHoldersKernelAnswersForItsOwnAddress(t *testing.T) {
	h, holder, _ := watching(t)
	holder.daemonDown, holder.hasVIP = true, false
	h.wantLoss(holder, record.HolderLost, false)
}

func TestAHolderIsSparedWhileItsKernelAnswersAndIsProbedSparingly(t *testing.T) {
	h, holder, _ := watching(t)
	holder.daemonDown = true
	h.run(3 * time.Second)
	want(t, "lost", holder.lost(), false)
	if n := h.count(Probe, mac(2)); n < 3 || n > 3*8 {
		t.Errorf("it got %d probes in 3s, want some, and at most 8 a second", n)
	}

	holder.off = true
	h.wantLoss(holder, record.LeaseEnded, false)
}

func TestAnswersThatOutlastTheHoldersLeaseAreNotBelieved(t *testing.T) {
	h, holder, _ := watching(t)
	holder.daemonDown = true
	h.until(holder.member().Silent)
	if took := h.wantLoss(holder, record.LeaseEnded, false); took < 5*time.Second || took > 5*time.Second+failover {
		t.Errorf("it took %v, want just over the lease of 3s plus 2s", took)
	}
}

func TestAWatcherThatHearsNobodyWaitsAndThenProbesAfresh(t *testing.T) {
	h, holder, gateway := watching(t)
	holder.off, gateway.off = true, true
	h.run(3 * time.Second)
	want(t, "lost", holder.lost(), false)
	want(t, "probes while deaf", h.count(Probe, mac(2)), 12)

	gateway.off = false
	h.wantLoss(holder, record.HolderLost, false)
	want(t, "probes in all", h.count(Probe, mac(2)), 24)
}

func TestEightProbesMustFollowTheProofThatOurLinkWorks(t *testing.T) {
	h, holder, gateway := watching(t)
	holder.off, gateway.off = true, true
	h.until(func() bool { return h.count(Probe, mac(2)) == 10 })
	gateway.send(Answer, ip(1))
	h.until(holder.lost)
	want(t, "probes", h.count(Probe, mac(2)), 10+8)
}

func TestAWatcherThatOversleepsReadsItsAnswersBeforeItDeclaresALoss(t *testing.T) {
	h, holder, _ := watching(t)
	holder.off = true
	h.until(func() bool { return h.count(Probe, mac(2)) == 12 })
	h.now += 30 * ms
	h.step()
	holder.send(Answer, vip)
	h.run(failover / 3)
	want(t, "lost", holder.lost(), false)
}

func TestALossEndsWhenTheDaemonAnswersAgain(t *testing.T) {
	h, holder, _ := watching(t)
	holder.off = true
	h.until(holder.lost)
	holder.off = false
	h.run(failover)
	want(t, "lost", holder.lost(), false)
}

func TestTheOtherCandidatesAreToldAfterThreeProbesAndMayVouch(t *testing.T) {
	h, holder, _ := watching(t)
	c := h.join(3)
	holder.off = true
	h.until(func() bool { return len(c.suspects) > 0 })
	want(t, "probes so far", h.count(Probe, mac(2)), 3)
	want(t, "the hint", c.suspects[0], record.Hint{Host: holder.id(), Addr: vip})

	c.say(record.Message{Vouches: c.suspects})
	h.run(failover / 3)
	want(t, "lost", holder.lost(), false)
	want(t, "probes in all", h.count(Probe, mac(2)), 3)
}

func TestAHostThatIsToldProbesForItself(t *testing.T) {
	told := func(t *testing.T) (h *host, holder, watcher *machine) {
		h, holder, _ = watching(t)
		holder.member().Watch(false)
		watcher = h.join(3)
		watcher.say(record.Message{Suspects: []record.Hint{{Host: holder.id(), Addr: vip}}})
		return h, holder, watcher
	}
	t.Run("and vouches if it gets an answer", func(t *testing.T) {
		h, holder, watcher := told(t)
		holder.daemonDown = true
		h.run(ms)
		want(t, "vouches", len(watcher.vouches), 1)
	})
	t.Run("and finds the loss if not", func(t *testing.T) {
		h, holder, _ := told(t)
		holder.off = true
		want(t, "the round", h.wantLoss(holder, record.HolderLost, true), failover/4)
	})
}
