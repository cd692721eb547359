package daemon

import (
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"vipd/election"
	"vipd/internal/state"
)

const maxRemembered = 256

// store keeps the state file in step with the election. Its methods wait for the disk.
type store struct {
	notes *notes

	mu      sync.Mutex
	file    *state.File
	now     state.State
	written bool
	newest  time.Time // of the pictures seen
}

func openStore(dir string, n *notes) *store {
	file, s, err := state.Open(dir)
	n.set(noteStateRead, err)
	return &store{notes: n, file: file, now: s}
}

func (s *store) memory() election.Memory {
	s.mu.Lock()
	defer s.mu.Unlock()
	return election.Memory{Drained: s.now.Drained, Forced: s.now.Forced, Last: s.now.Last}
}

func (s *store) peers() []election.HostID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.now.Peers
}

// remember writes what has changed. The first call writes in any case, so that a
// full or read-only disk is known before a drain needs it.
func (s *store) remember(p *picture) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.at.Before(s.newest) {
		return
	}
	s.newest = p.at
	next := state.State{Drained: p.memory.Drained, Forced: p.memory.Forced, Last: p.memory.Last, Peers: slices.Clone(s.now.Peers), Hooks: s.now.Hooks}
	for _, m := range p.Members[1:] {
		switch i := slices.Index(next.Peers, m.ID); {
		case i < 0 && m.State == election.Alive:
			next.Peers = append(next.Peers, m.ID)
		case i >= 0 && m.State == election.Departed:
			next.Peers = slices.Delete(next.Peers, i, i+1)
		}
	}
	next.Peers = append([]netip.AddrPort{}, next.Peers[max(0, len(next.Peers)-maxRemembered):]...)
	s.save(next)
}

// leaveHooks stores hooks for the next process.
func (s *store) leaveHooks(hooks []state.Hook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.now
	if next.Hooks = append(next.Hooks, hooks...); len(hooks) > 0 {
		s.save(next)
	}
}

// takeHooks returns the stored hooks. They leave the file with the next write.
func (s *store) takeHooks() (hooks []state.Hook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	hooks, s.now.Hooks = s.now.Hooks, nil
	s.written = s.written && hooks == nil
	return hooks
}

func (s *store) save(next state.State) {
	if s.written && reflect.DeepEqual(next, s.now) {
		return
	}
	err := s.file.Save(next)
	s.notes.set(noteStateWrite, err)
	s.now, s.written = next, err == nil
}
