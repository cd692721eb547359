package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// told lists the causes of the moves of one kind that h's hooks have had in the main group.
func (h *node) told(kind election.MoveKind) (causes []election.Cause) {
	for _, m := range h.moves {
		if m.Kind == kind && m.Group == "main" {
			causes = append(causes, m.Cause)
		}
	}
	return causes
}

func wantTold(t *testing.T, h *node, kind election.MoveKind, want ...election.Cause) {
	t.Helper()
	if got := h.told(kind); !slices.Equal(got, want) {
		t.Fatalf("the hooks of h%d were told %v, want %v", h.index, got, want)
	}
}

// judgeStandby holds each daemon to what on_standby promises.
func (w *world) judgeStandby(h *node, m election.Move) {
	holds := func(a election.AddressView) bool { return a.Local >= election.Adding }
	for _, g := range h.daemon.View().Groups {
		if g.Name == m.Group && slices.ContainsFunc(g.Addresses, holds) {
			w.violate("h%d is told that it stands by in %s, and holds an address of it", h.index, m.Group)
		}
	}
}

func TestOnlyTheHostsThatBeginWithNothingStandBy(t *testing.T) {
	for _, mode := range modes {
		t.Run(string(mode), func(t *testing.T) {
			// h2 is unhealthy, and the group does not select h3.
			w := story(t, fmt.Sprintf("hosts 4 addresses 1 mode %s%s0s unhealthy 1h 2 0", mode, usual), nil)
			w.wait(5 * time.Second)
			holder := w.holder(t, vip(0))
			standby := w.nodes[1-holder.index]
			wantTold(t, standby, election.StoodBy, election.Standby)
			wantTold(t, w.nodes[2], election.StoodBy, election.Cause(election.Unhealthy))
			wantTold(t, w.nodes[3], election.StoodBy)

			w.deliver(holder, election.Restart{})
			w.deliver(standby, election.Restart{})
			w.wait(5 * time.Second)
			w.deliver(holder, election.Drain{On: true})
			w.wait(time.Second)
			wantTold(t, holder, election.StoodBy)
			wantTold(t, standby, election.StoodBy, election.Standby, election.Standby)
		})
	}
}

func TestAHostThatWillTakeNothingStandsByThoughAddressesAreFree(t *testing.T) {
	for cluster, why := range map[string]election.Code{
		"hosts 1 addresses 1 mode together" + usual + "0s carrier 1h 0 0":   election.LinkDown,
		"hosts 2 addresses 3 mode per-node" + usual + "0s unhealthy 1h 0 0": election.Unhealthy,
	} {
		w := story(t, cluster, nil)
		w.wait(5 * time.Second)
		wantTold(t, w.nodes[0], election.StoodBy, election.Cause(why))
	}
}

func TestANewGossipAddressMakesNoStandbyAgainButANewSelectionDoes(t *testing.T) {
	w := story(t, "hosts 2 addresses 1 mode together"+usual, nil)
	w.wait(4 * time.Second)
	h := w.nodes[1-w.holder(t, vip(0)).index]
	h.introduced = h.daemon.Introduced()
	w.deliver(h, election.Restart{})
	w.wait(4 * time.Second)
	wantTold(t, h, election.StoodBy, election.Standby)

	w.reload(h, func(s *election.Settings) { s.Groups[1].Excluded = "its role" })
	w.reload(h, func(*election.Settings) {})
	wantTold(t, h, election.StoodBy, election.Standby, election.Standby)
}

func TestAnAddressThatKeepsBeingRemovedRunsItsHookOnceASecond(t *testing.T) {
	w := story(t, "hosts 1 addresses 1 mode together"+usual, nil)
	w.wait(4 * time.Second)
	for i := range 25 {
		w.after(time.Duration(i)*100*time.Millisecond, func() { w.strike(&fault{kind: "remove"}) })
	}
	w.wait(6 * time.Second)
	wantTold(t, w.nodes[0], election.Repeated, slices.Repeat([]election.Cause{election.Restored}, 4)...)
}
