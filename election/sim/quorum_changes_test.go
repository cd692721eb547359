package sim

import (
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// These stories are about what operators do to a cluster with a quorum.

func TestVotersChangeOneAtATimeWithNoGap(t *testing.T) {
	w := quorumStory(t, 5, 3, time.Second, nil)
	for _, list := range []string{"h0 h1 h2 h3", "h0 h1 h2 h3 h4", "h1 h2 h3 h4", "h2 h3 h4"} {
		for _, h := range w.hostNodes() {
			w.giveVoters(list, h)
			w.wantNoGap(t, 1500*time.Millisecond, w.nodes[0])
		}
	}
	w.cause("power", 0, 0, forever)
	w.wantServer(t, 2*time.Second, w.nodes[1])
}

// The holder's last ticket is from h0 and h1. Two lists later, h2, h3 and h4 are a majority.
func TestTwoQuickChangesOfVotersGiveNoSecondHolder(t *testing.T) {
	w := quorumStory(t, 5, 3, 3*time.Second, nil)
	w.cause("split", 1, 1, forever)
	for h := 2; h < 5; h++ {
		w.cause("restart", h, 0, time.Millisecond) // so they no longer know which list h0 has
	}
	w.wantNoGap(t, 6*time.Second, w.nodes[0])
	w.giveVoters("h0 h1 h2 h3", w.hostNodes()...)
	w.cause("pause", 0, 0, forever)
	w.giveVoters("h0 h1 h2 h3 h4", w.hostNodes()...)
	if w.wait(6 * time.Second); w.violation != "" || !slices.Contains(w.nodes[2:5], w.server()) {
		t.Errorf("the new majority does not serve alone. %s", w.violation)
	}
}

func TestHostsRefuseToServeBesideOneThatCannotBeFenced(t *testing.T) {
	for flaw, spoil := range map[election.Flaw]func(*node){
		election.NoQuorumKey: func(h *node) { h.unfenced = true },
		election.OtherVoters: func(h *node) { h.list = []string{"h2"} },
	} {
		w := quorumStory(t, 3, 3, time.Second, nil)
		odd, list := w.nodes[2], w.nodes[2].list
		spoil(odd)
		w.deliver(odd, election.Configured{Settings: w.settings(odd)})
		server := map[election.Flaw]*node{election.NoQuorumKey: odd}[flaw]
		w.wantServer(t, 2*time.Second, server)
		w.cause("split", 1, 0, 10*time.Second) // the others are a majority, and must still refuse
		w.wantServer(t, 12*time.Second, server)
		wantHooks(t, w.nodes[0], "acquire unheld to h0", "release unfenced-host to ")
		want := election.Unfenced{Group: "main", Host: odd.id(), Why: flaw}
		if v := w.nodes[1].daemon.View(); !slices.Contains(v.Quorum.Unfenced, want) || w.nodes[1].standing().Reason.Code != election.UnfencedHost {
			t.Errorf("h1 sees %v, and is %v", v.Quorum.Unfenced, w.nodes[1].standing().Reason)
		}

		odd.unfenced, odd.list = false, list
		w.deliver(odd, election.Configured{Settings: w.settings(odd)})
		if w.wait(3 * time.Second); w.server() == nil || w.violation != "" {
			t.Errorf("once %s is fixed, nobody serves. %s", flaw, w.violation)
		}
	}
}

// The judge of the gates sees whether they were ended.
func TestTurningAQuorumOnEndsTheConnectionsBeforeAGateOpens(t *testing.T) {
	for _, byRestart := range []bool{false, true} {
		w := quorumStory(t, 3, 3, time.Second, func(h *node) { h.unfenced = true })
		for _, h := range slices.Backward(w.hostNodes()) {
			if byRestart {
				w.cause("restart", h.index, 0, time.Millisecond)
				w.wait(10 * time.Millisecond) // it has exited, and the next daemon has yet to start
			}
			h.unfenced = false
			w.deliver(h, election.Configured{Settings: w.settings(h)})
			w.wait(time.Second)
		}
		if w.wait(8 * time.Second); w.server() == nil || w.violation != "" {
			t.Errorf("%v serves. %s", w.holders(vip(0)), w.violation)
		}
	}
}

func TestAHostThatCannotBeFencedIsRememberedHoweverLongItIsSilent(t *testing.T) {
	w := quorumStory(t, 4, 3, election.LongestFence, func(h *node) { h.file.Groups[1].Excluded = "" })
	odd := w.nodes[3] // cluster.peers does not list it
	w.calmAt, odd.unfenced = 2*forever, true
	w.deliver(odd, election.Configured{Settings: w.settings(odd)})
	w.wantServer(t, 3*time.Second, odd)
	w.cause("power", 3, 0, 2*forever)
	w.wantServer(t, 62*time.Minute, nil)
	w.deliver(w.nodes[0], election.Forget{Host: odd.id()})
	w.wantServer(t, 10*time.Second, w.nodes[0])
}

// h0 serves by the witness's vote. The host that then takes the witness's name can reach only h1.
func TestAHostThatTakesAVotersNameWaitsBeforeItVotes(t *testing.T) {
	for _, byRestart := range []bool{false, true} {
		w := quorumStory(t, 4, 3, 2*time.Second, func(h *node) {
			if h.index >= 2 {
				h.file.Groups[1].Excluded = "its role"
			}
		})
		w.cause("partial", 0, 1, forever)
		w.cause("partial", 0, 3, forever)
		w.wantNoGap(t, 10*time.Second, w.nodes[0])
		w.cause("stop", 2, 0, forever)
		w.wait(50 * time.Millisecond)
		if w.nodes[3].file.Name = "h2"; byRestart {
			w.cause("restart", 3, 0, time.Millisecond)
		} else {
			w.deliver(w.nodes[3], election.Configured{Settings: w.settings(w.nodes[3])})
		}
		w.wantServer(t, 10*time.Second, w.nodes[1])
	}
}

func TestAHolderServesOnWhileItsSuccessorWaitsAfterAChangeOfVoters(t *testing.T) {
	for _, kind := range []string{"move", "drain"} {
		w := quorumStory(t, 4, 3, 3*time.Second, func(h *node) {
			if h.index >= 2 {
				h.file.Groups[1].Excluded = "its role"
			}
		})
		w.giveVoters("h0 h1 h2 h3", w.hostNodes()...)
		w.begin(fault{kind: kind, b: 1})
		w.faults = append(w.faults, fault{kind: newVoters, at: w.now}) // so the move may take longer
		if gap := w.wantServer(t, 10*time.Second, w.nodes[1]); gap > 5*time.Millisecond {
			t.Errorf("a %s left a gap of %v", kind, gap)
		}
	}
}

func TestAVoterThatStopsWaitsForOneThatHasJustBooted(t *testing.T) {
	w := quorumStory(t, 3, 3, time.Second, nil)
	w.cause("power", 1, 0, 2*time.Second)
	w.wantNoGap(t, 3500*time.Millisecond, w.nodes[0])
	w.cause("stop", 0, 0, forever)
	if gap := w.wantServer(t, 6*time.Second, w.nodes[1]); gap > 5*time.Millisecond || w.nodes[0].daemon != nil {
		t.Errorf("the gap was %v, and the daemon has ended: %t", gap, w.nodes[0].daemon == nil)
	}
}

func TestAFlushDuringARestartCostsOneProbeAndNotTheLongTicket(t *testing.T) {
	w := quorumStory(t, 3, 3, time.Second, nil)
	w.cause("restart", 0, 0, time.Millisecond)
	w.wantNoGap(t, 10*time.Millisecond, w.nodes[0])
	clear(w.nodes[0].gates)
	w.nodes[0].file.Groups[1].Priority = -10 // so that another host needs the votes
	if gap := w.wantServer(t, 7*time.Second, w.nodes[1]); gap > 200*time.Millisecond {
		t.Errorf("the gap was %v", gap)
	}
}

func TestAHostThatReturnsWithoutItsGateLeavesTheHolderAlone(t *testing.T) {
	w := quorumStory(t, 3, 3, time.Second, nil)
	w.cause("crash", 0, 0, 3*time.Second)
	w.wantServer(t, 2500*time.Millisecond, w.nodes[1])
	clear(w.nodes[0].gates)
	w.nodes[0].flushed = true
	w.cause(stuckKernel, 0, 0, time.Second) // so that the others hear of its claim
	w.wait(1100 * time.Millisecond)
	w.wantNoGap(t, 3*time.Second, w.nodes[1])
	wantHooks(t, w.nodes[1], hooksOf(w.nodes[1])[0])
}
