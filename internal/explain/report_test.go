package explain_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/explain"
)

func TestTheLogHasEachProblemOnceAndNoFlood(t *testing.T) {
	var log strings.Builder
	reporter := explain.NewReporter(slog.New(slog.NewTextHandler(&log, nil)))
	facts := ownFaults().facts()
	for n := range 100 {
		facts.Snapshot.Intruders = append(facts.Snapshot.Intruders, election.Intruder{Addr: ip(100), MAC: mac(n)})
	}
	for _, step := range []struct {
		after time.Duration
		want  int
	}{{0, len(facts.Host) + 11}, {time.Second, 0}, {time.Minute, 1}} {
		log.Reset()
		facts.Snapshot.At = facts.Snapshot.At.Add(step.after)
		reporter.Report(facts.Snapshot, facts.Host)
		if got := strings.Count(log.String(), "level=WARN"); got != step.want {
			t.Errorf("after %v: got %d warnings, want %d:\n%s", step.after, got, step.want, &log)
		}
	}
}
