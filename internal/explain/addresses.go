package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/order"
	"vipd/internal/problem"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// addressProblems are about addresses that something keeps vipd from holding alone.
func addressProblems(snap *snapshot.Snapshot) []problem.Problem {
	blocked := map[obstacle][]netip.Addr{}
	for i := range snap.Groups {
		for _, a := range snap.Addresses(i) {
			if o, found := obstacleTo(snap, a); found {
				blocked[o] = append(blocked[o], a.Addr)
			}
		}
	}
	var out []problem.Problem
	for o, addrs := range blocked {
		set := election.NewSet(addrs...)
		out = append(out, problem.New(o.kind, problem.OfAddresses(slices.Collect(set.All())...), "%s is not taken: %s.", prose.Addresses(set), o.text))
	}
	for _, in := range snap.Intruders {
		out = append(out, problem.New(problem.StrangerAnnounces, problem.OfAddresses(in.Addr),
			"Another machine, with MAC %s, announces %s, which this host holds.", in.MAC, in.Addr))
	}
	out = append(out, takeovers(snap)...)
	order.Sort(out, func(a, b problem.Problem) int { return cmp.Compare(a.Text, b.Text) })
	return out
}

// takeovers are about addresses that a drain has let vipd take, while another program
// still has them on the same virtual MAC.
func takeovers(snap *snapshot.Snapshot) (out []problem.Problem) {
	for i, m := range snap.Members {
		if m.State != election.Alive || m.Record == nil {
			continue
		}
		for _, l := range m.Record.Links {
			for _, v := range l.Virtual {
				if v.Foreign {
					out = append(out, problem.New(problem.OtherProgram, problem.OfAddresses(slices.Collect(v.Addrs.All())...),
						"Another program, such as keepalived, still has the MAC of %s on %s, which is drained. Stop that program now, or run vipd resume there.",
						prose.Addresses(v.Addrs), snap.Name(i)))
				}
			}
		}
	}
	return out
}

// obstacle is what keeps every host from taking an address.
type obstacle struct {
	kind problem.Kind
	text string
}

func obstacleTo(snap *snapshot.Snapshot, a election.AddressView) (o obstacle, found bool) {
	switch {
	case !a.Barred.IsZero():
		return barredBy(snap.Name(a.BarredBy), a.Barred), true
	case !a.Blocker.IsZero() && a.Holder < 0:
		return blockedBy(snap, a), true
	case a.DefendedBy.IsValid() && a.Holder < 0:
		return defendedBy(snap, a.DefendedBy), true
	}
	return obstacle{}, false
}

// barredBy describes a host's word that nobody may take an address.
func barredBy(host string, why election.Reason) obstacle {
	switch why.Code {
	case election.OwnAddress:
		return obstacle{problem.OwnAddress, fmt.Sprintf("it is %s's own address, on %s", host, why.Detail)}
	case election.OtherProgram:
		return obstacle{problem.OtherProgram,
			fmt.Sprintf("another program, such as keepalived, has put it on %s of %s. vipd leaves it alone, and takes over when it is gone", why.Detail, host)}
	case election.Reserved:
		return obstacle{problem.ReservedAddress, "it is " + why.String()}
	}
	return obstacle{problem.Unknown, "it is " + why.String()}
}

// defendedBy describes the daemon that says it holds a routed address, and sends no gossip.
func defendedBy(snap *snapshot.Snapshot, id election.HostID) obstacle {
	host := id.Addr().String()
	if i, known := snap.MemberIndex(id); known && snap.Members[i].Record != nil {
		host = fmt.Sprintf("%s (%s)", snap.Name(i), host)
	}
	return obstacle{problem.OtherVipdHolds, "a vipd that this cluster cannot gossip with holds it, on " + host}
}

// blockedBy describes the machine that answers for an address with no holder.
func blockedBy(snap *snapshot.Snapshot, a election.AddressView) obstacle {
	if a.Defended {
		return obstacle{problem.OtherVipdHolds, fmt.Sprintf("a vipd that this cluster cannot gossip with holds it, on the machine with MAC %s", a.Blocker)}
	}
	for i, m := range snap.Members {
		if m.Record != nil && m.Record.HasMAC(a.Blocker) {
			return obstacle{problem.MemberAnswers, fmt.Sprintf("the kernel of %s, with MAC %s, still answers for it", snap.Name(i), a.Blocker)}
		}
	}
	return obstacle{problem.StrangerAnswers, fmt.Sprintf("another machine, with MAC %s, answers for it", a.Blocker)}
}
