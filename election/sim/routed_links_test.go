package sim

import (
	"testing"
	"time"

	"vipd/election"
)

// The hosts also share a segment, which has a group that is not routed.
func TestAnAnswerOnAnotherLinkKeepsNoRoutedAddress(t *testing.T) {
	w := story(t, "hosts 3 addresses 1 mode together"+usual[:len(usual)-1]+" second extra routed true\n", func(h *node) {
		h.file.Groups[0] = election.Group{Name: "extra", Mode: election.Together, Addresses: h.file.Groups[0].Addresses}
	})
	w.holdTime = forever
	w.wait(6 * time.Second)
	w.schedule(&fault{kind: "cut", a: w.holder(t, vip(0)).index, lasts: forever, link: 1})
	w.wait(w.failover)
	w.staysServed(t, time.Second)
}
