package daemon

import (
	"maps"
	"slices"
	"time"

	"vipd/internal/health"
	"vipd/internal/hook"
)

// setTrials tells the checks with when: holding where to run. numbers are those of the
// election's trials. One that is new begins now, unless resumed has an earlier time.
func (s *session) setTrials(numbers map[string]uint64, resumed map[string]time.Time) {
	now := time.Now()
	trials, began := map[string]health.Trial{}, map[string]time.Time{}
	for group, number := range numbers {
		trial := s.trials[group]
		if trial.Number != number {
			trial = health.Trial{Number: number, Began: now}
			if earlier, ok := resumed[group]; ok && earlier.Before(now) {
				trial.Began = earlier
			}
		}
		trials[group], began[group] = trial, trial.Began
	}
	s.trials = trials
	s.checks.SetTrials(trials)
	s.store.NoteTrials(began)
}

// resumeTrials carries on the trials of adopted addresses, so that a restart neither cuts
// a grace short nor grants another. A hook that is still owed starts its service anew.
func (s *session) resumeTrials(numbers map[string]uint64, owed []hook.Event) {
	resumed := s.store.Trials()
	maps.DeleteFunc(resumed, func(group string, _ time.Time) bool {
		return slices.ContainsFunc(owed, func(e hook.Event) bool { return e.Group == group })
	})
	s.setTrials(numbers, resumed)
}
