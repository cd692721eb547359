package claims

import (
	"fmt"
	"slices"
	"testing"

	"vipd/election/internal/record"
)

func twoMedia(t *testing.T) *host {
	h := newHost(t)
	h.configure(groupOf("routed", otherVIP), groupOf("web", vip))
	return h
}

func TestEachMediumHearsOnlyOfItsOwnClaims(t *testing.T) {
	h := twoMedia(t)
	h.step()
	h.Free(h.Catalog.Entries())
	for _, e := range h.Catalog.Entries() {
		h.Added(only(e.Addr))
		h.Advertised(e)
	}
	h.stop()
	h.run(failover)
	h.wire.wantCalls("Open Check Advertise Acquired Withdraw")
	h.routes.wantCalls(fmt.Sprintf("Open(%[1]v) Check(%[1]v) Advertise(%[1]v) Acquired(%[1]v) Withdraw(%[1]v)", otherVIP))
}

func TestEachMediumWatchesAndFreesOnlyItsOwnAddresses(t *testing.T) {
	h := twoMedia(t)
	b := h.join("b", claimOn(vip, record.Held, 5), claimOn(otherVIP, record.Held, 5))
	h.settle()
	want(t, "watched on the wire", fmt.Sprint(h.wire.watched), "[192.0.2.100]")
	want(t, "watched by routes", fmt.Sprint(h.routes.watched), "[192.0.2.101]")

	h.lose(b, true) // on the wire
	h.wire.wantCalls("Open")
	h.routes.wantCalls("")
}

func TestAHeldAddressThatChangesMediumIsRemovedAndThenCheckedAnew(t *testing.T) {
	h, _ := holding(t)
	h.configure(groupOf("routed", vip))
	h.step()
	h.wantState(record.Removing)
	h.routes.wantCalls("")
	h.removed()
	h.wire.wantCalls("Withdraw")
	h.routes.wantCalls("Open Check")
}

func TestACheckStartsAgainOnTheAddressesNewMedium(t *testing.T) {
	h, _ := probing(t)
	h.configure(groupOf("routed", vip))
	h.step()
	h.wire.wantCalls("Open Check Withdraw")
	h.routes.wantCalls("Open Check")
}

func TestAnOrphanStaysWithTheMediumThatItWasClaimedOn(t *testing.T) {
	h := newHost(t)
	h.configure(groupOf("routed", vip))
	h.adopt()
	h.configure()
	h.run(failover)
	h.routes.wantCalls("Open Readvertise Withdraw")
	h.wire.wantCalls("")
}

func TestAReportThatDoesNotFitTheClaimsStateIsIgnored(t *testing.T) {
	for _, report := range []struct {
		name string
		make func(*host)
		fits []record.ClaimState
	}{
		{"Free", (*host).free, []record.ClaimState{record.Probing}},
		{"Blocked", (*host).blocked, []record.ClaimState{record.Probing}},
		{"Unblocked", (*host).unblocked, []record.ClaimState{record.Blocked}},
		{"Advertised", (*host).advertised, []record.ClaimState{record.Adding}},
		{"Yield", yield, []record.ClaimState{record.Adding, record.Held, record.Leaving}},
	} {
		for _, state := range states {
			if slices.Contains(report.fits, state) {
				continue
			}
			t.Run(fmt.Sprintf("%s in state %d", report.name, state), func(t *testing.T) {
				h := hostIn(t, state)
				report.make(h)
				h.wantState(state)
				h.wire.wantCalls("")
			})
		}
	}
}
