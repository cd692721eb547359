package state

import (
	"errors"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"vipd/election"
	"vipd/internal/problem"
	"vipd/internal/snapshot"
)

const maxRemembered = 256

// Store keeps the state file in step with the election. Its methods wait for the
// disk, except for those about trials.
type Store struct {
	problems *problem.Board
	trials   atomic.Pointer[map[string]time.Time]

	mu      sync.Mutex
	file    *File
	now     State
	written bool
	newest  time.Time // of the snapshots seen
}

// OpenStore reads the state in dir. Trouble with the file goes to problems.
func OpenStore(dir string, problems *problem.Board) *Store {
	file, s, err := Open(dir)
	switch _, newer := errors.AsType[newerError](err); {
	case newer:
		problems.Set(problem.StateTooNew, err)
	case file.keep != nil:
		problems.Set(problem.StateNotRead, err)
	default: // it has been set aside, and a new one can be written
		problems.Set(problem.StateWasCorrupt, err)
	}
	store := &Store{problems: problems, file: file, now: s}
	store.NoteTrials(s.Trials)
	return store
}

// NoteTrials keeps the times for the next Remember.
func (s *Store) NoteTrials(began map[string]time.Time) { s.trials.Store(&began) }

// Trials returns a copy of the times that were noted last, in this process or the one before.
func (s *Store) Trials() map[string]time.Time { return maps.Clone(*s.trials.Load()) }

// Memory is what the election is to start with.
func (s *Store) Memory() election.Memory {
	s.mu.Lock()
	defer s.mu.Unlock()
	memory := election.Memory{Drained: s.now.Drained, Forced: s.now.Forced, Last: s.now.Last, Pinned: s.now.Pinned, Generation: s.now.Generation}
	for _, t := range s.now.Forgotten {
		memory.Tombstones = append(memory.Tombstones, election.Tombstone(t))
	}
	return memory
}

// Peers are the members met before.
func (s *Store) Peers() []election.HostID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.now.Peers
}

// Remember writes what has changed. The first call writes in any case, so that a
// full or read-only disk is known before a drain needs it. It returns why the file
// is out of date, if it is.
func (s *Store) Remember(snap *snapshot.Snapshot) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !snap.At.Before(s.newest) {
		s.newest = snap.At
		s.save(s.after(snap))
	}
	return s.problems.Err(problem.StateNotWritten)
}

// after is the state that follows from a snapshot.
func (s *Store) after(snap *snapshot.Snapshot) State {
	next := State{
		Drained: snap.Memory.Drained, Forced: snap.Memory.Forced, Last: snap.Memory.Last, Pinned: snap.Memory.Pinned,
		Peers: slices.Clone(s.now.Peers), Hooks: s.now.Hooks, Trials: s.Trials(), Generation: snap.Memory.Generation,
	}
	for _, m := range snap.Members[1:] {
		switch i := slices.Index(next.Peers, m.ID); {
		case i < 0 && m.State == election.Alive:
			next.Peers = append(next.Peers, m.ID)
		case i >= 0 && m.State == election.Departed:
			next.Peers = slices.Delete(next.Peers, i, i+1)
		}
	}
	for _, t := range snap.Memory.Tombstones {
		next.Forgotten = append(next.Forgotten, Tombstone(t))
	}
	next.Peers = slices.DeleteFunc(next.Peers, snap.IsForgotten)
	next.Peers = append([]netip.AddrPort{}, next.Peers[max(0, len(next.Peers)-maxRemembered):]...)
	return next
}

// LeaveHooks stores hooks for the next process.
func (s *Store) LeaveHooks(hooks []Hook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.now
	if next.Hooks = append(next.Hooks, hooks...); len(hooks) > 0 {
		s.save(next)
	}
}

// TakeHooks returns the stored hooks. They leave the file with the next write.
func (s *Store) TakeHooks() (hooks []Hook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	hooks, s.now.Hooks = s.now.Hooks, nil
	s.written = s.written && hooks == nil
	return hooks
}

func (s *Store) save(next State) {
	if s.written && reflect.DeepEqual(next, s.now) {
		return
	}
	err := s.file.Save(next)
	s.problems.Set(problem.StateNotWritten, err)
	s.now, s.written = next, err == nil
}
