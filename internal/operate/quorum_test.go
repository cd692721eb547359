package operate

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/snapshot"
)

// votingLoop is fakeLoop with a quorum of a and b. Once a has let go, nobody holds until takenAt.
type votingLoop struct {
	fakeLoop
	takenAt time.Time
}

func (l *votingLoop) Current(ctx context.Context) (*snapshot.Snapshot, error) {
	snap, err := l.fakeLoop.Current(ctx)
	snap.Config.Groups[0].Quorum, snap.Self().Voting = true, &election.Voting{Voters: []string{"a", "b"}}
	snap.Quorum = election.QuorumView{Needed: 2, Voters: []election.VoterView{{Name: "a", State: election.VoterReady}, {Name: "b", State: election.VoterReady}}}
	if len(l.events) > 0 && time.Now().Before(l.takenAt) {
		snap.Groups[0].Addresses[0].Holder = -1
	}
	return snap, err
}

func (l *votingLoop) Consult(ctx context.Context, f func(Planner, *snapshot.Snapshot)) error {
	snap, err := l.Current(ctx)
	f(l, snap)
	return err
}

func runWithGap(t *testing.T, req control.Request, gap time.Duration) (result control.Moved, err error) {
	synctest.Test(t, func(t *testing.T) {
		result, err = newOperator(nil).Run(t.Context(), &votingLoop{takenAt: time.Now().Add(gap)}, req, func(control.Progress) {})
	})
	return result, err
}

func TestAPlannedMoveOutlastsTheGapOfAQuorum(t *testing.T) {
	for _, req := range []control.Request{{Command: control.Drain}, {Command: control.Rebalance}, {Command: control.MoveTo, Target: "web", To: "b"}} {
		result, err := runWithGap(t, req, time.Second)
		if err != nil || len(result.Moves) != 1 || result.Moves[0].To == nil {
			t.Errorf("%s gave %+v, %v", req.Command, result, err)
		}
		if _, err := runWithGap(t, req, time.Hour); err == nil || !strings.Contains(err.Error(), "no host took") {
			t.Errorf("%s with no successor gave %v", req.Command, err)
		}
	}
}

func TestAForcedDrainNeedsNoSuccessorAndWarnsOfItsVote(t *testing.T) {
	result, err := runWithGap(t, control.Request{Command: control.Drain, Force: true}, time.Hour)
	if err != nil || result.Moves[0].To != nil || !strings.Contains(strings.Join(result.Warnings, ""), "no vote to spare") {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestAForgottenVoterStillCounts(t *testing.T) {
	for voter, warnings := range map[string]int{"b": 1, hostB.Addr().String(): 1, "c": 0} {
		snap := &snapshot.Snapshot{Config: &config.Config{Cluster: config.Cluster{Voters: []string{voter}}}}
		if got := forgottenVoterWarnings(snap, goneHost{id: hostB, name: "B"}); len(got) != warnings {
			t.Errorf("with the voter %s: %q", voter, got)
		}
	}
}
