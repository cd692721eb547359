package operate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// Surroundings are what forgetting needs besides the election.
type Surroundings struct {
	// Remembered are the members met before, by the state file.
	Remembered []election.HostID
	// Knock asks a kernel for a sign of life by IP, as knock.Send does.
	Knock func(election.Knock) election.Event
	// StillWorking tells the client not to give up. With a long failover time, a search takes minutes.
	StillWorking func()
}

// forgetting is one run of the command.
type forgetting struct {
	operation
	Surroundings
	host  goneHost
	force bool
}

// Forget has every member forget a host, unless that shows a sign of life. It returns when
// the members that can be reached have the word.
func (o *Operator) Forget(ctx context.Context, loop Loop, req control.Request, around Surroundings) (control.Forgotten, error) {
	if !o.forgetting.TryLock() {
		return control.Forgotten{}, errors.New("another forget is under way on this host")
	}
	defer o.forgetting.Unlock()
	f := &forgetting{Surroundings: around, force: req.Force,
		operation: operation{log: o.log, save: o.save, loop: loop, progress: func(control.Progress) { around.StillWorking() }}}
	_, err := f.whenSettled(ctx, func(_ Planner, snap *snapshot.Snapshot) (err error) {
		if snap.Starting() {
			return election.ErrBusy // it has yet to hear who is alive
		}
		f.host, err = findGoneHost(snap, around.Remembered, req.Target)
		return err
	})
	if err != nil {
		return control.Forgotten{}, err
	}
	searched, err := f.search(ctx)
	if err != nil {
		return control.Forgotten{}, err
	}
	loop.Emit(election.Forget{Host: f.host.id})
	after, err := f.awaitMembers(ctx)
	if err != nil {
		return control.Forgotten{}, err
	}
	f.log.Info("forgotten", "name", f.host.name, "address", f.host.id.Addr())
	result := f.report(searched, after)
	if err := f.save(after); err != nil {
		result.Warnings = append(result.Warnings, prose.Sentence(fmt.Sprintf("After a restart, this host must learn it again from a member: %v", err)))
	}
	return result, nil
}

// present is the state after the events that were emitted before.
func (f *forgetting) present(ctx context.Context) (snap *snapshot.Snapshot, err error) {
	f.StillWorking()
	err = f.loop.Consult(ctx, func(_ Planner, now *snapshot.Snapshot) { snap = now })
	return snap, err
}

// awaitMembers waits until the host has left this one's view, and the members have its tombstone.
func (f *forgetting) awaitMembers(ctx context.Context) (*snapshot.Snapshot, error) {
	for began := time.Now(); ; {
		snap, err := f.present(ctx)
		if err != nil {
			return nil, err
		}
		if !snap.IsForgotten(f.host.id) {
			return nil, fmt.Errorf("%s has answered just now, so it stays a member", f.host)
		}
		awaited := func(m election.MemberView) bool {
			return m.ID == f.host.id || answersSearches(m) && !hasTombstones(snap, m)
		}
		if !slices.ContainsFunc(snap.Members, awaited) || time.Since(began) > patience(snap) {
			return snap, nil
		}
		if !nextPoll(ctx) {
			return nil, ctx.Err()
		}
	}
}

// hasTombstones reports whether a member has the same as this host.
func hasTombstones(snap *snapshot.Snapshot, m election.MemberView) bool {
	return m.Record != nil && m.Record.TombstoneSum == snap.Self().TombstoneSum
}

func (f *forgetting) report(searched, after *snapshot.Snapshot) control.Forgotten {
	r := control.Forgotten{
		Node: after.Self().Name, Name: control.NameOrNull(f.host.name), Address: f.host.id.Addr(), Port: f.host.id.Port(),
		Told: []string{}, Absent: []string{}, TooOld: []string{}, ListedBy: []string{}, Warnings: []string{},
	}
	for i, m := range after.Members {
		onlyHeardOf := m.Record == nil && !m.Listed
		switch name := after.Name(i); {
		case m.ID == f.host.id || onlyHeardOf:
		case m.Record != nil && !election.CanForget(m.Record):
			r.TooOld = append(r.TooOld, name)
		case hasTombstones(after, m):
			r.Told = append(r.Told, name)
		default:
			r.Absent = append(r.Absent, name)
		}
	}
	for i, m := range searched.Members {
		if m.Sighting.Search.Host == f.host.id && m.Sighting.Listed {
			r.ListedBy = append(r.ListedBy, searched.Name(i))
		}
	}
	warn := func(names []string, format string) {
		if len(names) > 0 {
			slices.Sort(names)
			r.Warnings = append(r.Warnings, fmt.Sprintf(format, f.host, prose.List(names)))
		}
	}
	slices.Sort(r.Told)
	warn(r.ListedBy, "%s is still in cluster.peers on %s. Take it out, and run vipd reload there.")
	warn(r.Absent, "Could not tell %[2]s now. A member that is absent forgets %[1]s when it returns.")
	warn(r.TooOld, "Could not tell %[2]s: an earlier release runs there, which forgets %[1]s only after an upgrade.")
	r.Warnings = append(r.Warnings, forgottenVoterWarnings(after, f.host)...)
	return r
}
