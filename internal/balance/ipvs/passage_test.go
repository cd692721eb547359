package ipvs

import (
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/cloudflare/ipvs"

	"vipd/internal/balance/rules"
)

type unreadable struct{ ipvs.Client }

func (unreadable) Services() ([]ipvs.ServiceExtended, error) { return nil, syscall.ENOMEM }

func TestALeftoverKeepsItsMasqueradeWhileIPVSCannotBeRead(t *testing.T) {
	front, backend := netip.MustParseAddrPort("192.0.2.100:80"), netip.MustParseAddrPort("192.0.2.11:80")
	v := &Services{client: unreadable{}, have: map[key]service{
		keysOf(front, 0)[0]: {dests: map[netip.AddrPort]ipvs.Destination{backend: {Weight: 1}}},
	}}
	got := v.PassageTo(rules.Set{Retired: []rules.Retired{{Addr: front}}}).Leftovers
	if want := []rules.Leftover{{Addr: front.Addr(), Backend: backend}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
