package speaker

import (
	"testing"
	"time"

	"vipd/election"
)

func TestSessionsThatFallOrRiseOneByOneCountAsOneChange(t *testing.T) {
	states := map[byte]election.Sessions{'u': {State: election.SessionsUp}, 'd': {State: election.SessionsDown, Detail: "closed"}, '?': {}}
	both := func(letters string) election.SessionsChanged {
		return election.SessionsChanged{IPv4: states[letters[0]], IPv6: states[letters[1]]}
	}
	var steady Steady
	now := time.Now()
	for i, step := range []struct {
		after      time.Duration
		told, want string
		again      time.Duration
	}{
		{0, "dd", "dd", 0},
		{time.Second, "ud", "ud", 0}, // IPv6 has never worked, so nothing waits for it
		{time.Second, "uu", "uu", 0},
		{time.Minute, "du", "?u", fallTogether},
		{time.Millisecond, "dd", "??", fallTogether - time.Millisecond},
		{fallTogether, "dd", "dd", 0},
		{time.Second, "du", "?u", riseTogether},
		{time.Second, "uu", "uu", 0},
		{time.Minute, "dd", "??", fallTogether},
		{time.Second, "ud", "u?", riseTogether},
		{riseTogether, "ud", "ud", 0},
	} {
		now = now.Add(step.after)
		if got, again := steady.Verdict(now, both(step.told)); got != both(step.want) || again != step.again {
			t.Errorf("step %d: got %+v for %v, want %s for %v", i, got, again, step.want, step.again)
		}
	}
}
