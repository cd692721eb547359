package quorum

import "vipd/election/internal/record"

// View is the voters, as this host sees them. It is zero if the file has none.
type View struct {
	Voters []VoterView // in the order of the list
	Needed int         // a majority of them
	// Unfenced are the members beside which this host refuses to serve, by group.
	Unfenced []Unfenced
}

// VoterView is one entry of cluster.voters.
type VoterView struct {
	Name  string
	Host  record.HostID // zero unless one member has that name or address
	State VoterState
}

// VoterState says whether a voter can vote for this host.
type VoterState string

// The states. They appear in JSON and metrics, and never change.
const (
	Ready     VoterState = "ready"
	Waiting   VoterState = "waiting"    // it has just started, and votes within timing.LongestFence
	Absent    VoterState = "absent"     // it has left, or does not answer
	Unknown   VoterState = "unknown"    // no member has that name or address
	Ambiguous VoterState = "ambiguous"  // several have, so none of them counts
	NotVoting VoterState = "not-voting" // its file has no voters, or its release has no quorum
	OtherList VoterState = "other-list" // its list differs from ours by more than one voter
)

// Unfenced is a member that may serve an address of a quorum group without a vote that counts here.
type Unfenced struct {
	Group string
	Host  record.HostID
	Why   Flaw
}

// Flaw says why a member cannot be fenced.
type Flaw string

// The flaws.
const (
	OldRelease  Flaw = "old-release"
	NoQuorumKey Flaw = "no-quorum-key" // its file has the address in a group without quorum
	OtherVoters Flaw = "other-voters"  // its list differs from ours by more than one voter
)
