package health

import (
	"log/slog"
	"maps"
	"sync"
	"time"

	"vipd/internal/config"
)

// ChecksOf returns the checks that this host must run, by group.
func ChecksOf(cfg *config.Config) map[string][]config.Check {
	checks := map[string][]config.Check{}
	for _, g := range cfg.Groups {
		if g.FileHosts().Match(cfg.Node) && len(g.Checks) > 0 {
			checks[g.Name] = g.Checks
		}
	}
	return checks
}

// Verdicts holds the latest state of each group, for readers that cannot wait. It
// is safe for concurrent use.
type Verdicts struct {
	log     *slog.Logger
	changed func()

	mu      sync.Mutex
	states  map[string]State
	primary map[string]bool // the groups in which it is normal to fail
	toldAt  time.Time       // when changed was last called, or is about to be
}

// gatherEach, times the number of groups, is the least time between two calls of changed. Each
// costs the whole cluster work for every group. With no limit, the verdicts of a thousand
// groups would come one at a time, and leave no time to run the checks.
const gatherEach = 100 * time.Microsecond

// tell calls changed, at once unless it has just been called.
func (v *Verdicts) tell() {
	v.mu.Lock()
	now, last := time.Now(), v.toldAt
	wait := last.Add(gatherEach * time.Duration(len(v.states))).Sub(now)
	planned := last.After(now)
	if !planned {
		v.toldAt = now.Add(max(wait, 0))
	}
	v.mu.Unlock()
	switch {
	case planned:
	case wait > 0:
		time.AfterFunc(wait, v.changed)
	default:
		v.changed()
	}
}

// NewVerdicts returns an empty Verdicts, which calls changed soon after each Set.
func NewVerdicts(log *slog.Logger, changed func()) *Verdicts {
	return &Verdicts{log: log, changed: changed, states: map[string]State{}}
}

// Set notes a group's new state, and logs it.
func (v *Verdicts) Set(group string, state State) {
	v.mu.Lock()
	before, primary := v.states[group], v.primary[group]
	v.states[group] = state
	v.mu.Unlock()
	v.tell()
	switch {
	case state.Verdict == Failing && before.Verdict != Failing && primary:
		v.log.Info("not the primary", "group", group, "cause", state.Detail)
	case state.Verdict == Failing && before.Verdict != Failing:
		v.log.Warn("checks fail", "group", group, "cause", state.Detail)
	case state.Verdict == Passing && before.Verdict != Passing:
		v.log.Info("checks pass", "group", group)
	}
	switch now := state.Service; {
	case now.Verdict == Failing && before.Service.Verdict != Failing:
		v.log.Warn("the holder's checks fail", "group", group, "cause", now.Detail)
	case now.Verdict == Passing && now != before.Service:
		v.log.Info("the holder's checks pass", "group", group)
	}
}

// Configure follows a new file, and forgets the groups that have no checks in it.
func (v *Verdicts) Configure(cfg *config.Config) {
	checks, primary := ChecksOf(cfg), map[string]bool{}
	for _, g := range cfg.Groups {
		primary[g.Name] = g.Primary
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.primary = primary
	maps.DeleteFunc(v.states, func(group string, _ State) bool { return checks[group] == nil })
}

// All returns a copy of the states, by group.
func (v *Verdicts) All() map[string]State {
	v.mu.Lock()
	defer v.mu.Unlock()
	return maps.Clone(v.states)
}

func (v *Verdicts) anyPending() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, state := range v.states {
		if state.Verdict == Pending {
			return true
		}
	}
	return false
}
