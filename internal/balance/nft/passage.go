package nft

import (
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
)

const chainOpening = "opening"

// addPassage keeps new connections safe while the IPVS services are between two states.
func (l layout) addPassage(p rules.Passage) {
	for _, left := range p.Leftovers {
		if f := familyOf(left.Addr.Is6()); l.has(setFronts, f) {
			l.addAddr(setFronts, left.Addr)
			l.set(setBackends, f, f.portType(), nftables.TypeInvalid)[portKey(left.Backend.Addr(), config.TCP, left.Backend.Port())] = ""
		}
	}
	if !p.Opening {
		return
	}
	// A client that hears no refusal sends its SYN again, and by then the service has a backend.
	// The other refusals by ICMP for these addresses are lost for that moment too.
	var silence []clause
	var present []bool
	for _, f := range families {
		if present = append(present, l.has(setFronts, f)); l.has(setFronts, f) {
			silence = append(silence, join(f.match(), f.isICMP(f.unreachable, f.noPort), f.wasForFront(), verdict(expr.VerdictDrop)))
		}
	}
	l.chains[chainOpening] = chain{
		hook:    &hook{nftables.ChainTypeFilter, nftables.ChainHookOutput, -105},
		version: fmt.Sprint(present),
		rules:   func() []clause { return silence },
	}
}
