package control

import "vipd/election"

// Quorum is the voters as the answering host sees them, and the votes that each holder has.
type Quorum struct {
	Voters []Voter `json:"voters"`
	Needed int     `json:"needed"`
	// Spare is how many more voters may be lost. It is negative where there is no quorum.
	Spare        int     `json:"spare"`
	FenceSeconds float64 `json:"fence_seconds"`
	// Votes has an entry for each holder of each group with a quorum, and one for a group with no holder.
	Votes    []Votes    `json:"votes"`
	Unfenced []Unfenced `json:"unfenced"`
}

// Voter is one entry of cluster.voters.
type Voter struct {
	Name string `json:"name"`
	// Member is null unless exactly one has that name or address.
	Member *string             `json:"member"`
	State  election.VoterState `json:"state"`
}

// Votes are those that a holder has. With no Holder, they are the voters that are ready.
type Votes struct {
	Group  string   `json:"group"`
	Holder *string  `json:"holder"`
	From   []string `json:"from"`
	// Needed is by the holder's own list of voters.
	Needed int `json:"needed"`
}

// Unfenced is a member beside which the answering host refuses to serve a group.
type Unfenced struct {
	Group string        `json:"group"`
	Host  string        `json:"host"`
	Why   election.Flaw `json:"why"`
}
