package journal

import (
	"fmt"
	"slices"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/history"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// sighting is how a member last looked, and whether this host shared that.
type sighting struct {
	state  election.MemberState
	shared bool
}

// FollowMembers returns a follower of snapshots, which notes members as they come and go.
func (j *Journal) FollowMembers() func(*snapshot.Snapshot) {
	var before map[election.HostID]sighting
	var anycast snapshot.AnycastWatch
	settled := false // those that a starting host finds were there before it
	return func(snap *snapshot.Snapshot) {
		j.noteLostHolders(snap, anycast.Next(snap))
		now := map[election.HostID]sighting{}
		for i, m := range snap.Members {
			if i == 0 || m.Record == nil {
				continue
			}
			was, known := before[m.ID]
			now[m.ID] = sighting{m.State, was.shared}
			if m.State == was.state || !known && !settled {
				continue
			}
			// A host that was cut off has told of losses that no other host will take back.
			toldOfLoss := was.shared && was.state != election.Alive
			if toldOfLoss || speaksFor(snap, m.ID) {
				j.history.Share(memberEvent(snap, i))
				now[m.ID] = sighting{m.State, true}
			} else {
				j.history.Keep(memberEvent(snap, i))
				now[m.ID] = sighting{m.State, false}
			}
		}
		before, settled = now, !snap.Starting()
	}
}

// noteLostHolders tells of the anycast holders that are lost, or back, which they cannot do themselves.
func (j *Journal) noteLostHolders(now *snapshot.Snapshot, changes []snapshot.AnycastChange) {
	for _, c := range changes {
		switch attrs := []any{"group", c.Group, "addresses", prose.Addresses(c.Addrs), "name", c.Name}; {
		case now.CutOff():
			return
		case c.Back:
			j.log.Info("holder is back", attrs...)
		case c.Cause == election.HolderLost, c.Cause == election.LeaseEnded:
			j.log.Info("holder lost", append(attrs, "cause", c.Cause)...)
		default:
			continue
		}
		if event := EventOfChange(c, now.At); speaksFor(now, c.Host) {
			j.history.Share(event)
		} else {
			j.history.Keep(event)
		}
	}
}

// speaksFor reports whether this host shares what all see of a member, for hosts that are away.
// That falls to the first by address.
func speaksFor(snap *snapshot.Snapshot, member election.HostID) bool {
	return !slices.ContainsFunc(snap.Members, func(m election.MemberView) bool {
		return history.CanShare(m) && m.ID != member && m.ID.Compare(snap.Members[0].ID) < 0
	})
}

func memberEvent(snap *snapshot.Snapshot, member int) control.Event {
	name, state := snap.Name(member), snap.Members[member].State
	return control.Event{
		Time: snap.At, Kind: control.MemberEvent, Node: name, State: control.EventState(state),
		Text: fmt.Sprintf("%s: %s, as seen by %s", name, state, snap.Name(0)),
	}
}
