package sim

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/election"
)

// With the option "checks", the main group has a check with a weight, and one for its holder.
// The fault "minor" fails the first on host a, and "service" the second.

var checkKinds = []string{"minor", "service"}

const (
	minorWeight   = 10
	checkInterval = time.Second
	serviceGrace  = 500 * time.Millisecond
)

// furtherChecks is what a host's further checks know.
type furtherChecks struct {
	minorFails bool
	trial      uint64
	graceEnds  time.Duration
}

// withChecks gives a sixth of all scenarios those checks, and faults for them.
func withChecks(s scenario) scenario {
	r := rand.New(rand.NewPCG(s.seed, 14))
	if s.checks = r.IntN(6) == 0; !s.checks {
		return s
	}
	for range 1 + r.IntN(4) {
		f := fault{kind: checkKinds[r.IntN(len(checkKinds))], a: r.IntN(s.hosts)}
		f.at, f.lasts = time.Duration(r.IntN(6000))*time.Millisecond, time.Duration(1+r.IntN(5000))*time.Millisecond
		if f.kind == "minor" && r.IntN(2) == 0 {
			f.lasts = forever
		}
		s.faults = append(s.faults, f)
	}
	return s
}

func (w *world) weighed(h *node) election.Weighed {
	e := election.Weighed{Group: h.file.Groups[1].Name}
	if h.minorFails {
		e.Penalty.Weight = minorWeight
	}
	return e
}

// applyCheckFaults lets h's minor check notice a change at its next run.
func (w *world) applyCheckFaults(h *node) {
	if !w.checks {
		return
	}
	w.after(w.upTo(checkInterval), func() {
		h.minorFails = w.suffers(h, "minor")
		w.deliver(h, w.weighed(h))
	})
	w.checkService(h)
}

func (w *world) followTrials(h *node, trials map[string]uint64) {
	if trial := trials[h.file.Groups[1].Name]; trials != nil && trial != h.trial {
		h.trial, h.graceEnds = trial, w.now+serviceGrace
		w.later(h, serviceGrace, nil, func() { w.checkService(h) })
	}
}

func (w *world) checkService(h *node) {
	if h.trial == 0 || w.now < h.graceEnds {
		return
	}
	result := election.Service{Trial: h.trial, Verdict: election.Passing}
	if w.suffers(h, "service") {
		result.Verdict = election.Failing
	}
	w.deliver(h, election.Tried{Group: h.file.Groups[1].Name, Service: result})
}

func (h *node) standing() *election.GroupRecord {
	if h.daemon == nil || h.daemon.View().Members[0].Record == nil {
		return nil
	}
	return h.daemon.View().Members[0].Record.Group("main")
}

// waitingAfterFailures reports whether a host still backs off, or is held back for flapping.
func (w *world) waitingAfterFailures() bool {
	return slices.ContainsFunc(w.hostNodes(), func(h *node) bool {
		g := h.standing()
		return g != nil && (g.Reason.Code == election.BackingOff || g.Reason.Code == election.HeldBack || g.Lowered > 0 && !h.minorFails)
	})
}

// outranked says which address stays on a host whose minor check fails, though a better one could hold it.
func (w *world) outranked() string {
	if !w.checks || w.pool {
		return ""
	}
	main := w.vips[:w.addresses]
	for _, h := range w.hostNodes() {
		if !h.minorFails || h.daemon == nil {
			continue
		}
		better := func(o *node) bool {
			hasRoom := w.mode != election.PerNode || !slices.ContainsFunc(main, o.has)
			// A host whose kernel has refused an address ranks low for minutes, whatever its priority.
			trusted := o.standing() != nil && o.standing().Reason.Code != election.CannotAdd
			return trusted && o.eligible(main[0]) && !o.unhealthy && !o.minorFails && hasRoom
		}
		for _, a := range h.daemon.View().Groups[1].Addresses {
			if h.has(a.Addr) && !a.Pinned && slices.ContainsFunc(w.hostNodes(), better) {
				return fmt.Sprintf("%s stays on h%d, which is outranked", a.Addr, h.index)
			}
		}
	}
	return ""
}

func (h *node) has(a netip.Addr) bool {
	_, ok := h.kernel[a]
	return ok
}

// notYetCalm keeps the judge from expecting all to be in order within a minute, in
// stories that fail often enough to earn the longest waits.
const notYetCalm = "50m minor 1s 0 0\n"

// checkedStory has three hosts and one address. h0 is preferred, by less than the weight.
func checkedStory(t *testing.T, mode election.Mode, preempt bool, faults string) *world {
	cluster := fmt.Sprintf("hosts 3 addresses 1 mode %s failover 300ms lease 10s gateway true preempt %t checks true\n", mode, preempt)
	return story(t, cluster+faults, func(h *node) { h.file.Groups[1].Priority = 2 - h.index })
}

func (w *world) wantNoGapFor(t *testing.T, d time.Duration) {
	t.Helper()
	for end := w.now + d; w.now < end; w.advance() {
		if w.holders(vip(0)) == nil {
			t.Fatalf("no host has the address at %v", w.now)
		}
	}
}

func TestALoweredHolderGivesWayAndOnlyPreemptionBringsTheAddressBack(t *testing.T) {
	for _, mode := range modes {
		for preempt, last := range map[bool]int{false: 1, true: 0} {
			t.Run(fmt.Sprint(mode, "-", preempt), func(t *testing.T) {
				w := checkedStory(t, mode, preempt, "5s minor 5s 0 0")
				w.wait(4 * time.Second)
				w.wantNoGapFor(t, 10*time.Second)
				wantTold(t, w.nodes[1], election.Acquired, election.Outranked)
				w.wantStays(t, vip(0), w.nodes[last])
			})
		}
	}
}

func TestAMinorFaultThatAllHostsShareMovesNothing(t *testing.T) {
	for _, preempt := range []bool{false, true} {
		// The holder is the first to fail, and the last to recover.
		w := checkedStory(t, election.Together, preempt, "")
		w.wait(4 * time.Second)
		for _, h := range w.hostNodes() {
			skew := time.Duration(h.index) * checkInterval / 2
			w.later(h, skew, election.Weighed{Group: "main", Penalty: election.Penalty{Weight: minorWeight}}, nil)
			w.later(h, 6*time.Second-skew, election.Weighed{Group: "main"}, nil)
		}
		w.wantStays(t, vip(0), w.nodes[0])
	}
}

func TestAHostWhoseMinorCheckFailsFromTheStartIsNotTheFirstHolder(t *testing.T) {
	w := checkedStory(t, election.Together, false, "0s minor 1h 0 0")
	w.nodes[0].minorFails = true
	w.wait(10 * time.Second)
	wantTold(t, w.nodes[1], election.Acquired, election.Unheld)
}

func TestAFlappingMinorCheckKeepsThePriorityLow(t *testing.T) {
	var faults strings.Builder
	faults.WriteString(notYetCalm)
	for i := range 20 {
		fmt.Fprintf(&faults, "%ds minor 4s 0 0\n", 5+8*i)
	}
	w := checkedStory(t, election.Together, true, faults.String())
	if w.wait(165 * time.Second); w.acquisitions > 8 {
		t.Errorf("20 failures caused %d moves", w.acquisitions-1)
	}
	w.wait(6 * time.Minute)
	w.wantStays(t, vip(0), w.nodes[0])
}

func TestAPinHoldsAgainstAKnownMinorFaultButNotAgainstANewOne(t *testing.T) {
	w := checkedStory(t, election.Together, false, "2s minor 28s 2 0\n40s minor 1h 2 0")
	w.wait(5 * time.Second)
	w.moveTo(t, w.nodes[0], vip(0), w.nodes[2])
	w.wantStays(t, vip(0), w.nodes[2])
	w.deliver(w.nodes[2], election.Restart{})
	w.wantStays(t, vip(0), w.nodes[2])
	w.wait(20 * time.Second)
	w.wantStays(t, vip(0), w.nodes[0])
}

func TestADeadServiceMovesTheAddressAndItsHostComesBack(t *testing.T) {
	for _, mode := range modes {
		t.Run(string(mode), func(t *testing.T) {
			w := checkedStory(t, mode, false, "5s service 1h 0 0\n0s service 1h 2 0")
			w.wait(4 * time.Second)
			w.wantNoGapFor(t, 2*time.Second)
			wantTold(t, w.nodes[1], election.Acquired, election.Cause(election.BackingOff))
			if g := w.nodes[0].standing(); g.Reason.Code != election.BackingOff || w.nodes[2].standing().Tier != election.Fit {
				t.Fatalf("h0 stands as %+v, and the standby as %+v", g, w.nodes[2].standing())
			}
			if w.wantStays(t, vip(0), w.nodes[1]); w.nodes[0].standing().Tier != election.Fit {
				t.Errorf("h0 stays %v", w.nodes[0].standing().Reason)
			}
		})
	}
}

func TestAServiceThatDiesEverywhereIsTriedEverLessOften(t *testing.T) {
	for _, hosts := range []int{1, 3} {
		for _, release := range []bool{false, true} {
			t.Run(fmt.Sprint(hosts, "-", release), func(t *testing.T) {
				text := fmt.Sprintf("hosts %d addresses 1 mode together%s checks true release %t\n", hosts, strings.TrimSuffix(usual, "\n"), release)
				for h := range hosts {
					text += fmt.Sprintf("5s service 11m %d 0\n", h)
				}
				w := story(t, text+notYetCalm, nil)
				tries := func() (n int) {
					for _, h := range w.hostNodes() {
						n += len(h.told(election.Acquired)) + len(h.told(election.Repeated))
					}
					return n
				}
				// Each host waits 5 s, 10 s, and so on to 160 s, and then 5 minutes.
				if w.wait(10 * time.Minute); tries() != 7*hosts || (w.holders(vip(0)) == nil) != release {
					t.Fatalf("%d tries, and %d holders", tries(), len(w.holders(vip(0))))
				}
				w.wait(6 * time.Minute)
				holder := w.holder(t, vip(0))
				if w.wantStays(t, vip(0), holder); holder.standing().Tier != election.Fit {
					t.Fatalf("the holder stays %v", holder.standing().Reason)
				}

				w.wait(15 * time.Minute)
				w.deliver(holder, election.Tried{Group: "main", Service: election.Service{Trial: holder.trial, Verdict: election.Failing}})
				if why := holder.standing().Reason.String(); !strings.HasPrefix(why, "backing off for 5s") {
					t.Errorf("after a good spell it is %s", why)
				}
			})
		}
	}
}

func TestAServiceThatWorksInANewTrialEndsTheBackOff(t *testing.T) {
	w := story(t, "hosts 2 addresses 1 mode together failover 300ms lease 10s gateway true preempt false checks true\n5s service 500ms 0 0\n6s stop 1h 1 0",
		func(h *node) { h.file.Groups[1].Priority = 1 - h.index })
	w.wait(6500*time.Millisecond + serviceGrace)
	wantTold(t, w.nodes[1], election.Acquired, election.Cause(election.BackingOff))
	if g := w.nodes[0].standing(); w.holder(t, vip(0)) != w.nodes[0] || g.Tier != election.Fit {
		t.Errorf("its service works, and the host is %v", g.Reason)
	}
}

func TestAVerdictFromAnEarlierTrialDoesNotCount(t *testing.T) {
	w := story(t, "hosts 1 addresses 1 mode together failover 300ms lease 10s gateway true preempt false checks true\n2s service 1h 0 0", nil)
	h := w.nodes[0]
	for h.trial < 2 {
		w.advance()
	}
	w.deliver(h, election.Tried{Group: "main", Service: election.Service{Trial: 1, Verdict: election.Failing}})
	if g := h.standing(); g.Tier != election.Fit {
		t.Errorf("in its second grace, the host is %v", g.Reason)
	}
}
