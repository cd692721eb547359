package claims

import (
	"fmt"
	"slices"
	"testing"

	"vipd/election/internal/record"
)

var states = []record.ClaimState{
	record.Unclaimed, record.Probing, record.Blocked, record.Adding, record.Held, record.Leaving, record.Removing,
}

// hostIn brings a host with one standby to a state, by events.
func hostIn(t *testing.T, state record.ClaimState) *host {
	var h *host
	switch state {
	case record.Unclaimed:
		h = newHost(t)
		h.join("b")
	case record.Probing:
		h, _ = probing(t)
	case record.Blocked:
		h, _ = probing(t)
		h.blocked()
	case record.Adding:
		h, _ = probing(t)
		h.free()
	case record.Held:
		h, _ = holding(t)
	case record.Leaving:
		h, _ = holding(t)
		h.drain()
	case record.Removing:
		h, _ = holding(t)
		yield(h)
	}
	h.wantState(state)
	h.forget()
	return h
}

func yield(h *host) { h.Yield(h.entry()); h.step() }

type edge struct {
	from, to record.ClaimState
	when     string
	event    func(*host)
	calls    string // to the medium
}

// Withdraw is on each edge into Removing, and on each into Unclaimed except the one
// from Removing. So every claim gets it exactly once.
var edges = []edge{
	{record.Unclaimed, record.Probing, "the address is free", (*host).settle, "Open Check"},
	{record.Unclaimed, record.Adding, "it is handed over", func(h *host) { h.step(); h.members[0].claims(leavingTo("a")) }, "Open"},
	{record.Unclaimed, record.Held, "it is adopted", (*host).adopt, "Open"},
	{record.Probing, record.Adding, "nobody answers", (*host).free, ""},
	{record.Probing, record.Blocked, "a machine answers", (*host).blocked, ""},
	{record.Probing, record.Unclaimed, "a member takes it", func(h *host) { h.members[0].claims(claimOn(vip, record.Adding, 1)) }, "Withdraw"},
	{record.Blocked, record.Probing, "the machine leaves", (*host).unblocked, "Check"},
	{record.Blocked, record.Probing, "the answer was false", func(h *host) { h.wire.disproved = true; h.members[0].publish() }, "Check"},
	{record.Blocked, record.Unclaimed, "the host is drained", (*host).drain, "Withdraw"},
	{record.Adding, record.Held, "it is added and advertised", func(h *host) { h.added(); h.advertised() }, "Advertise Acquired"},
	{record.Adding, record.Removing, "the kernel refuses", (*host).refused, "Withdraw"},
	{record.Held, record.Leaving, "the host is drained", (*host).drain, ""},
	{record.Held, record.Removing, "it is yielded twice", func(h *host) { yield(h); yield(h) }, "Withdraw"},
	{record.Leaving, record.Held, "the drain ends", (*host).resume, ""},
	{record.Leaving, record.Removing, "the successor serves", func(h *host) { h.members[0].claims(claimOn(vip, record.Held, 9)); h.run(10 * ms) }, "Withdraw"},
	{record.Removing, record.Unclaimed, "the kernel lets go", func(h *host) { h.drain(); h.removed() }, ""},
}

func TestEventsTakeAClaimAlongEachEdgeAndWithdrawItOnce(t *testing.T) {
	for _, e := range edges {
		t.Run(fmt.Sprintf("from %d to %d when %s", e.from, e.to, e.when), func(t *testing.T) {
			h := hostIn(t, e.from)
			e.event(h)
			h.wantState(e.to)
			h.wire.wantCalls(e.calls)
		})
	}
}

func TestEveryOtherEdgePanics(t *testing.T) {
	for _, from := range states {
		for _, to := range states {
			if from == to || slices.ContainsFunc(edges, func(e edge) bool { return e.from == from && e.to == to }) {
				continue
			}
			t.Run(fmt.Sprintf("from %d to %d", from, to), func(t *testing.T) {
				defer func() {
					text := fmt.Sprintf("election: the claim on 192.0.2.100 cannot go from state %d to state %d", from, to)
					want(t, "the panic", fmt.Sprint(recover()), text)
				}()
				new(Claims).become(&slot{addr: vip, claim: &claim{state: from}}, to)
			})
		}
	}
}
