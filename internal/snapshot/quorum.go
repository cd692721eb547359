package snapshot

import (
	"slices"
	"strings"

	"vipd/election"
)

// Majority is how many of so many voters must grant an address.
func Majority(voters int) int { return voters/2 + 1 }

// Present reports whether a voter votes, or will within seconds. Whatever warns of too few
// votes goes by this, so that it stays quiet while a voter starts.
func Present(v election.VoterView) bool {
	return v.State == election.VoterReady || v.State == election.VoterWaiting
}

// SpareVotes is how many more voters may be lost. It is negative if too many are lost already.
func (s *Snapshot) SpareVotes() int {
	spare := -s.Quorum.Needed
	for _, v := range s.Quorum.Voters {
		if Present(v) {
			spare++
		}
	}
	return spare
}

// Means reports whether an entry of cluster.voters means the host with that name and gossip address.
func Means(entry, name string, id election.HostID) bool {
	return strings.EqualFold(entry, name) || entry == id.Addr().String()
}

// VoterEntry finds the entry of a list of voters that means a host.
func VoterEntry(voters []string, name string, id election.HostID) (entry string, found bool) {
	i := slices.IndexFunc(voters, func(v string) bool { return Means(v, name, id) })
	if i < 0 {
		return "", false
	}
	return voters[i], true
}

// IsVoter reports whether a member's own file lists it as a voter.
func (s *Snapshot) IsVoter(member int) bool {
	m := s.Members[member]
	if m.Record == nil || m.Record.Voting == nil {
		return false
	}
	_, found := VoterEntry(m.Record.Voting.Voters, m.Record.Name, m.ID)
	return found
}

// QuorumGroups names the groups with a quorum, sorted. A witness learns of them from the members.
// It is empty if this host's file has no voters.
func (s *Snapshot) QuorumGroups() (names []string) {
	if len(s.Quorum.Voters) == 0 {
		return nil
	}
	for _, g := range s.Config.Groups {
		if g.Quorum {
			names = append(names, g.Name)
		}
	}
	for _, m := range s.Members[1:] {
		if m.Record == nil {
			continue
		}
		for _, g := range m.Record.Groups {
			if g.Quorum && s.Self().Group(g.Name) == nil {
				names = append(names, g.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Served counts the addresses of a group that a member serves, by its own word, so that a witness can
// tell too. A member that does not answer has none, since its votes end by themselves.
func (s *Snapshot) Served(member int, group string) (withVotes, without int) {
	g := s.Standing(member, group)
	if g == nil {
		return 0, 0
	}
	r := s.Members[member].Record
	for _, c := range r.Claims {
		if c.State != election.Held && c.State != election.Leaving {
			continue
		}
		for a := range c.Addrs.All() {
			switch {
			case g.Offer(a) == nil:
			case c.Fenced && r.Voting != nil:
				withVotes++
			default:
				without++
			}
		}
	}
	return withVotes, without
}

// ServesWithVotes reports whether a member serves some address of a group with the votes of a majority.
func (s *Snapshot) ServesWithVotes(member int, group string) bool {
	withVotes, _ := s.Served(member, group)
	return withVotes > 0
}
