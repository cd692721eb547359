package place

import (
	"fmt"

	"vipd/election/internal/settings"
)

// Question asks why a host that is eligible does not hold an address.
type Question struct {
	Group settings.Group
	Host  *Candidate
	// Held says that some host holds the address. Holder is that host, or nil if its
	// standing is not known.
	Held   bool
	Holder *Candidate
	// Pinned says that an operator has moved all that the host could be given.
	Pinned bool
}

// Explain answers with a phrase whose subject is the host.
func Explain(q Question) string { return policyFor(q.Group.Mode).explain(q) }

func explainByPriority(q Question) string {
	switch {
	case !q.Held:
		return "eligible"
	case q.Holder == nil || byPriority(q.Host, q.Holder) == 0:
		return "eligible, but a working holder keeps its addresses"
	case byPriority(q.Holder, q.Host) < 0:
		return fmt.Sprintf("eligible, with a lower priority (%d against %d)", q.Host.Standing.Priority, q.Holder.Standing.Priority)
	case (q.Group.Preempts || q.Holder.Standing.Lowered > 0) && q.Pinned:
		return "eligible and preferred, but a move by an operator holds until vipd rebalance"
	case q.Holder.Standing.Lowered > 0:
		return "eligible and preferred; it takes over if the holder's priority stays lowered"
	case q.Group.Preempts:
		return fmt.Sprintf("eligible and preferred; it takes over once eligible for %v", q.Group.Preempt)
	}
	return "eligible and preferred, but the group does not pre-empt"
}
