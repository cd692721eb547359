package flows

import (
	"net/netip"
	"testing"

	"pgregory.net/rapid"
)

func TestEachTargetIsInExactlyOnePass(t *testing.T) {
	target := rapid.Custom(func(t *rapid.T) Target {
		addr := rapid.SampledFrom([]string{"192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4", "192.0.2.5", "2001:db8::1", "2001:db8::2"})
		return Target{
			Protocol: rapid.SampledFrom([]uint8{6, 17}).Draw(t, "protocol"),
			Addr:     netip.MustParseAddr(addr.Draw(t, "address")), Port: rapid.Uint16Range(0, 3).Draw(t, "port"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		targets := rapid.SliceOf(target).Draw(t, "targets")
		passes := passesFor(targets)
		if len(passes) > maxPasses {
			t.Fatalf("%d passes", len(passes))
		}
		for _, want := range targets {
			var covering int
			for _, p := range passes {
				addr := p.Addr == want.Addr || p.Addr.IsUnspecified() && p.Addr.Is4() == want.Addr.Is4()
				if addr && (p.Protocol == 0 || p.Protocol == want.Protocol) && (p.Port == 0 || p.Port == want.Port) {
					covering++
				}
			}
			if covering != 1 {
				t.Fatalf("%v is in %d of the passes %v", want, covering, passes)
			}
		}
	})
}
