package notify

import (
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/snapshot"
)

// others is what the other hosts' records say of one target.
type others struct {
	// known says that some host has it, alive or not. present says that one is alive.
	known, present bool
	// ahead counts the running hosts whose turn comes before ours.
	ahead                 int
	sending, sendingAhead bool
	sent                  map[key]bool
	triedAs               map[key]uint64
}

func othersWith(snap *snapshot.Snapshot, target uint32) others {
	o := others{sent: map[key]bool{}, triedAs: map[key]uint64{}}
	for _, m := range snap.Members[1:] {
		if m.Record == nil {
			continue
		}
		i := slices.IndexFunc(m.Record.Outboxes, func(box election.Outbox) bool { return box.Target == target })
		if i < 0 {
			continue
		}
		o.known = true
		box, alive, first := m.Record.Outboxes[i], m.State == election.Alive, m.ID.Compare(snap.Members[0].ID) < 0
		// The last record of a host that is long gone may name a problem that has since come back.
		if alive || m.Quiet < problemKept {
			for _, k := range box.Sent {
				o.sent[k] = true
			}
			o.triedAs[box.Tried] = box.TriedAs
		}
		if !alive {
			continue
		}
		o.present, o.sending, o.sendingAhead = true, o.sending || box.Sending, o.sendingAhead || box.Sending && first
		if first && m.Record.Phase == election.Running {
			o.ahead++
		}
	}
	return o
}

// headStart is how long this host waits for those ahead of it.
func (o others) headStart() time.Duration { return time.Duration(min(o.ahead, maxTurns)) * turnWait }
