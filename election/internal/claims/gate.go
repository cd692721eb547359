package claims

import "vipd/election/internal/catalog"

// Gate has the last word on whether this host may have an address in its kernel.
// Every take, adoption and renewal passes it. When its answer to a take changes, it
// calls Claims.Reconsider.
type Gate interface {
	Allows(act Act, e *catalog.Entry) bool
}

// Gates allow what each of them does.
type Gates []Gate

// Allows implements Gate.
func (gs Gates) Allows(act Act, e *catalog.Entry) bool {
	for _, g := range gs {
		if !g.Allows(act, e) {
			return false
		}
	}
	return true
}

// Act is what the gate is asked to allow.
type Act uint8

// The acts, and what follows if the gate says no.
const (
	// Take is asked for before and during a probe, and before the address is added. The
	// host keeps no claim, and asks again at the next decision.
	Take Act = iota + 1
	// Add is asked for after Take, when nothing else keeps the address from being added. The claim
	// is Asking until the answer changes.
	Add
	// Adopt is asked for once. The address is removed.
	Adopt
	// Renew is asked for in each round, and before a missing address is put back. The
	// lease is left to run out.
	Renew
)
