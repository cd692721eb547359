package record

import (
	"fmt"
	"net/netip"
	"testing"
)

// Hosts of different releases must rank alike.
func TestHashesNeverChange(t *testing.T) {
	got := fmt.Sprintf("%x %x", HashName("m1"), HashAddr(netip.MustParseAddr("192.0.2.10")))
	if want := "b1f1c6d5119a7801 fde9ffcadda2c8c5"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
