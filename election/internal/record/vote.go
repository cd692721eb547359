package record

import "time"

// Ballot asks a voter to promise addresses to the sender. It lists all that the sender has or
// wants, so it also ends the voter's promises for any others.
type Ballot struct {
	Serial uint64 `cbor:"1,keyasint"`
	Addrs  Set    `cbor:"2,keyasint,omitempty"`
	// For is the life of the ticket that the sender's kernel has started already.
	For time.Duration `cbor:"3,keyasint,omitempty"`
	// Voters is the hash of the sender's list of voters.
	Voters uint64 `cbor:"4,keyasint,omitempty"`
}

// Vote answers the ballot with that Serial. Another follows if more can be granted later.
type Vote struct {
	Serial  uint64 `cbor:"1,keyasint"`
	Granted Set    `cbor:"2,keyasint,omitempty"`
	// Taken are promised to another host.
	Taken Set `cbor:"3,keyasint,omitempty"`
}

// Voting is a host's part in the quorum. Only a host whose file has cluster.voters has one.
type Voting struct {
	Voters []string      `cbor:"1,keyasint,omitempty"` // sorted
	Fence  time.Duration `cbor:"2,keyasint,omitempty"`
	// Waiting says that the host has just started, and may have forgotten a promise. It does not vote yet.
	Waiting bool `cbor:"3,keyasint,omitempty"`
	// Backers are those of Voters that grant the host all that it serves.
	Backers []string `cbor:"4,keyasint,omitempty"`
}
