package problem

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
)

func TestSubjectsReadBack(t *testing.T) {
	addrs := []netip.Addr{netip.MustParseAddr("192.0.2.10"), netip.MustParseAddr("2001:db8::10")}
	if got := (Problem{Subject: OfAddresses(addrs...)}).Addresses(); !slices.Equal(got, addrs) {
		t.Errorf("got the addresses %v", got)
	}
	for _, subject := range []string{"web", OfGroupOn("web", "a"), OfPort("web", 80, "tcp")} {
		if p := (Problem{Subject: subject}); p.Group() != "web" || p.Addresses() != nil {
			t.Errorf("%s has the group %q and the addresses %v", subject, p.Group(), p.Addresses())
		}
	}
}

func TestABoardListsWhatIsWrongNow(t *testing.T) {
	var b Board
	unreadable := errors.New("cannot read")
	b.Set(CountersIncomplete, errors.New("a kind with no place"))
	b.Set(StateNotWritten, unreadable)
	b.Set(StateNotRead, unreadable)
	b.Set(EgressFailed, errors.New("over"))
	b.Set(EgressFailed, nil)
	b.Set(ReloadFailed, errors.New("replaced"))
	b.Set(ReloadFailed, errors.New("the reload failed"))
	want := []Problem{{ReloadFailed, "", "The reload failed."}, {StateNotRead, "", "Cannot read."}, {CountersIncomplete, "", "A kind with no place."}}
	if got := b.List(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if !errors.Is(b.Err(StateNotWritten), unreadable) || b.Err(EgressFailed) != nil {
		t.Errorf("got the errors %v and %v", b.Err(StateNotWritten), b.Err(EgressFailed))
	}
}
