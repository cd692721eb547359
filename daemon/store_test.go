package daemon

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

func storedPeer(n int) election.HostID {
	return netip.AddrPortFrom(netip.MustParseAddr("192.0.2.11"), uint16(n))
}

// pictureOf shows this host, and then members 1, 2 and so on in the given states.
func pictureOf(second int64, drained bool, states ...election.MemberState) *picture {
	p := &picture{at: time.Unix(second, 0), memory: election.Memory{Drained: drained}}
	for i, state := range append([]election.MemberState{election.Alive}, states...) {
		p.Members = append(p.Members, election.MemberView{ID: storedPeer(i), State: state})
	}
	return p
}

func TestStoreRemembersMembersUntilTheyLeave(t *testing.T) {
	dir := t.TempDir()
	s := openStore(dir, &notes{})
	s.remember(pictureOf(1, false, election.Alive, election.Alive, election.Alive, election.Silent))
	s.remember(pictureOf(2, false, election.Alive, election.Departed, election.Dead, election.Silent))
	if got := openStore(dir, &notes{}).peers(); !slices.Equal(got, []election.HostID{storedPeer(1), storedPeer(3)}) {
		t.Errorf("got %v", got)
	}

	s.remember(pictureOf(3, false, slices.Repeat([]election.MemberState{election.Alive}, 2*maxRemembered)...))
	if got := len(openStore(dir, &notes{}).peers()); got != maxRemembered {
		t.Errorf("%d members are remembered", got)
	}
}

func TestOlderPictureDoesNotUndoADrain(t *testing.T) {
	dir := t.TempDir()
	s := openStore(dir, &notes{})
	s.remember(pictureOf(2, true))
	s.remember(pictureOf(1, false))
	if !openStore(dir, &notes{}).memory().Drained {
		t.Error("the drain is forgotten")
	}
}
