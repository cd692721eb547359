package announce

import (
	"bytes"
	"net/netip"
	"testing"

	"vipd/election"
)

func TestThePlainAdvertisementIsTheLibrarys(t *testing.T) {
	addr := netip.MustParseAddr("2001:db8::")
	for i := range 1 << 16 { // so that every checksum occurs
		f := election.Frame{Kind: election.Announcement, Addr: addr}
		from := station{mac: election.MAC{2, 0xff, 0xff, 0xff, 0xfe, 1}, router: i%1000 == 1}
		got, gotTo, _ := encodeNDP(f, from)
		want, wantTo, err := encodeAnyNDP(f, from)
		if err != nil || !bytes.Equal(got, want) || gotTo != wantTo {
			t.Fatalf("for %s: got %x to %s, want %x to %s (%v)", addr, got, gotTo, want, wantTo, err)
		}
		addr = addr.Next()
	}
}
