package daemon

import (
	"vipd/internal/hook"
	"vipd/internal/state"
)

// leaveHooks passes the hooks that a restart cuts short to the next process.
func leaveHooks(runner *hook.Runner, store *state.Store) {
	var owed []state.Hook
	for _, e := range runner.Unfinished() {
		owed = append(owed, state.Hook{Group: e.Group, Addresses: e.Addresses, Reason: e.Reason, From: e.From, To: e.To})
	}
	store.LeaveHooks(owed)
}

// takeHooks returns what the last process passed on.
func takeHooks(store *state.Store) (owed []hook.Event) {
	for _, h := range store.TakeHooks() {
		owed = append(owed, hook.Event{Group: h.Group, Addresses: h.Addresses, Reason: h.Reason, From: h.From, To: h.To})
	}
	return owed
}
