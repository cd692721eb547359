package main

import (
	"fmt"
	"slices"
	"time"

	"vipd/internal/lab"
)

func init() {
	register(row{
		name: "ordinary", order: 35, needs: []string{"keepalived"}, run: ordinaryRow,
		about: "needless moves and outage on slow, lossy, bridged and routed networks",
	})
}

// trial is the times of one lab's story: a watch with no fault, then one after a fault.
type trial struct{ calm, limit time.Duration }

// outcome is what one trial saw.
type outcome struct {
	// With no fault: the moves of the address that moved most, and the client's longest outage.
	moves      int
	calmOutage time.Duration
	// outage is the trial's limit if the client was still not served by then.
	outage time.Duration
}

// ordinaryRow runs all the labs of one network at once, so both daemons meet the same noise.
func ordinaryRow(b *bench) error {
	tr := pick(b, trial{calm: 35 * time.Second, limit: 10 * time.Second}, trial{calm: 5 * time.Second, limit: 5 * time.Second})
	labs := pick(b, 3, 1)
	for _, n := range networks {
		seen, err := race(atDefaults, labs, labs*len(atDefaults), func(t lab.T, c contender) outcome {
			return tr.run(t, c, n.build(lab.New(t, lab.IPv4)))
		})
		if err != nil {
			return fmt.Errorf("%s: %w", n.name, err)
		}
		b.report(tr.compareMoves(n.name, seen["keepalived"], seen["vipd"]))
		b.report(tr.compareOutages(n.name, seen["keepalived"], seen["vipd"]))
	}
	return nil
}

func (tr trial) run(t lab.T, c contender, n network) (seen outcome) {
	l := n.client.Lab()
	l.Heal() // sets up the switch's filter, which is slow the first time
	c.deploy(t, n.hosts, n.vips)
	l.WaitPlacement(n.vips...)
	stream := n.client.StreamEvery(n.target, n.every)
	var observers []*lab.Observer
	for _, vip := range n.vips {
		observers = append(observers, l.Observe(vip))
	}

	if n.worsen != nil {
		n.worsen()
	}
	time.Sleep(tr.calm)
	for _, observer := range observers {
		holding := observer.Stop()
		// A release with no successor is no move, but no better than one.
		seen.moves = max(seen.moves, holding.Moves, holding.Gaps)
	}
	seen.calmOutage = stream.Lap().Outage

	randomPhase()
	holder := l.WaitHolder(n.vips[0])
	n.fault(holder)
	time.Sleep(tr.limit)
	traffic := stream.Stop()
	if traffic.Lost == 0 && holder.Holds(n.vips[0]) {
		t.Fatalf("the fault cost nothing and moved nothing, so it missed the holder: %v", traffic)
	}
	seen.outage = min(traffic.Outage, tr.limit)
	if traffic.Dark > time.Second { // longer than any burst or queue
		seen.outage = tr.limit
	}
	return seen
}

func (tr trial) compareMoves(network string, theirs, ours []outcome) result {
	worst := func(seen []outcome) (moves int, outage time.Duration) {
		for _, o := range seen {
			moves, outage = max(moves, o.moves), max(outage, o.calmOutage)
		}
		return moves, outage
	}
	theirMoves, theirOutage := worst(theirs)
	ourMoves, ourOutage := worst(ours)
	return result{
		Measure: fmt.Sprintf("%s: needless moves in %.0f s", network, tr.calm.Seconds()),
		Rival:   fmt.Sprint(theirMoves), Vipd: fmt.Sprint(ourMoves),
		Target: "at most 1", Pass: ourMoves <= 1,
		Note: fmt.Sprintf("worst of %d; longest outage with no fault: keepalived %s, vipd %s", len(ours), millis(theirOutage), millis(ourOutage)),
	}
}

// compareOutages holds vipd's longest outage against keepalived's shortest.
func (tr trial) compareOutages(network string, theirs, ours []outcome) result {
	outages := func(seen []outcome) (all times) {
		for _, o := range seen {
			all = append(all, o.outage)
		}
		return all
	}
	rival, own := outages(theirs), outages(ours)
	longest := slices.Max(own)
	return result{
		Measure: network + ": outage",
		Rival:   tr.describe(rival), Vipd: tr.describe(own),
		Target: "never longer", Pass: longest < tr.limit && longest <= slices.Min(rival),
		Samples: map[string]times{"keepalived": rival, "vipd": own},
	}
}

func (tr trial) describe(outages times) string {
	word := func(outage time.Duration) string {
		if outage >= tr.limit {
			return fmt.Sprint("over ", tr.limit.Seconds(), " s")
		}
		return millis(outage)
	}
	shortest, longest := word(slices.Min(outages)), word(slices.Max(outages))
	if shortest == longest {
		return longest
	}
	return shortest + " to " + longest
}
