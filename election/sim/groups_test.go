package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

const manyGroups = 120

// takeOverManyGroups gives each address a group of its own, and has one host take them
// all at the given announce.rate. It returns when each group was held.
func takeOverManyGroups(t *testing.T, rate int) (held []time.Duration) {
	t.Helper()
	w := story(t, fmt.Sprintf("hosts 2 addresses %d mode together", manyGroups)+usual, func(h *node) {
		h.file.Rate = rate
		for i, a := range h.file.Groups[1].Addresses[1:] {
			h.file.Groups = append(h.file.Groups, election.Group{
				Name: fmt.Sprintf("service-%03d", i), Mode: election.Together, Priority: 1 - h.index, Addresses: []election.Address{a},
			})
		}
		h.file.Groups[1].Addresses, h.file.Groups[1].Priority = h.file.Groups[1].Addresses[:1], 1-h.index
	})
	w.wait(15 * time.Second)
	holder, successor := w.nodes[0], w.nodes[1]
	w.wantAllOn(t, holder)
	successor.moves = nil
	w.afflict(holder, "power", forever)
	w.wait(3 * time.Second)
	w.wantAllOn(t, successor)
	for _, m := range successor.moves {
		if m.Kind == election.Acquired {
			held = append(held, m.Stamp)
		}
	}
	if len(held) != manyGroups {
		t.Fatalf("%d groups were acquired, want %d", len(held), manyGroups)
	}
	return held
}

func TestManyGroupsAreHeldInOneStepAsOneGroupIs(t *testing.T) {
	if steps := slices.Compact(takeOverManyGroups(t, 2000)); len(steps) != 1 {
		t.Errorf("they were held in %d steps, each with a new record and hooks", len(steps))
	}
}

func TestAGroupDoesNotWaitForALongTakeover(t *testing.T) {
	held := takeOverManyGroups(t, 100)
	if ahead := held[len(held)-1] - held[0]; ahead < time.Second {
		t.Errorf("the first group was held only %v before the last, though it was announced 1.2 s earlier", ahead)
	}
}
