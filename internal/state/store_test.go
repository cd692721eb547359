package state

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/problem"
	"vipd/internal/snapshot"
)

func storedPeer(n int) election.HostID {
	return netip.AddrPortFrom(netip.MustParseAddr("192.0.2.11"), uint16(n))
}

// snapshotOf shows this host, and then members 1, 2 and so on in the given states.
func snapshotOf(second int64, drained bool, states ...election.MemberState) *snapshot.Snapshot {
	p := &snapshot.Snapshot{At: time.Unix(second, 0), Memory: election.Memory{Drained: drained}}
	for i, state := range append([]election.MemberState{election.Alive}, states...) {
		p.Members = append(p.Members, election.MemberView{ID: storedPeer(i), State: state})
	}
	return p
}

func remember(t *testing.T, s *Store, snap *snapshot.Snapshot) {
	t.Helper()
	if err := s.Remember(snap); err != nil {
		t.Fatal(err)
	}
}

func TestStoreRemembersMembersUntilTheyLeave(t *testing.T) {
	dir := t.TempDir()
	s := OpenStore(dir, &problem.Board{})
	remember(t, s, snapshotOf(1, false, election.Alive, election.Alive, election.Alive, election.Silent))
	remember(t, s, snapshotOf(2, false, election.Alive, election.Departed, election.Dead, election.Silent))
	if got := OpenStore(dir, &problem.Board{}).Peers(); !slices.Equal(got, []election.HostID{storedPeer(1), storedPeer(3)}) {
		t.Errorf("got %v", got)
	}

	remember(t, s, snapshotOf(3, false, slices.Repeat([]election.MemberState{election.Alive}, 2*maxRemembered)...))
	if got := len(OpenStore(dir, &problem.Board{}).Peers()); got != maxRemembered {
		t.Errorf("%d members are remembered", got)
	}
}

func TestOlderSnapshotDoesNotUndoADrain(t *testing.T) {
	dir := t.TempDir()
	s := OpenStore(dir, &problem.Board{})
	remember(t, s, snapshotOf(2, true))
	remember(t, s, snapshotOf(1, false))
	if !OpenStore(dir, &problem.Board{}).Memory().Drained {
		t.Error("the drain is forgotten")
	}
}

func TestEachWayInWhichTheFileIsUnusableHasItsKind(t *testing.T) {
	write := func(text string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(text), 0o600) }
	}
	for kind, damage := range map[problem.Kind]func(path string) error{
		problem.StateWasCorrupt: write("{"),
		problem.StateTooNew:     write(`{"format": 2}`),
		problem.StateNotRead:    func(path string) error { return os.Mkdir(path, 0o700) },
	} {
		dir, board := t.TempDir(), &problem.Board{}
		if err := damage(filepath.Join(dir, fileName)); err != nil {
			t.Fatal(err)
		}
		OpenStore(dir, board)
		if got := board.List(); len(got) != 1 || got[0].Kind != kind {
			t.Errorf("got %v, want one problem of kind %s", got, kind)
		}
	}
}
