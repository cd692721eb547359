package metrics

import (
	"net/netip"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/problem"
)

// State is what the daemon knows at the moment of a scrape.
type State struct {
	Cluster, Node, Version string
	Drained, ReloadFailed  bool
	Warnings               int
	Problems               map[problem.Kind]int
	Failover               Failover
	Members                map[election.MemberState]int
	Groups                 []Group
	Ports                  []Port
	Targets                []Target
	Speaker                *Speaker // nil on a host that has no use for vipd-bgp
	Quorum                 *Quorum  // nil unless the file has voters

	Counts        election.Counts
	GossipDropped map[string]uint64 // by the gossip layer's reason
	FramesDropped uint64
}

// Failover is this host's failover time and the round trip behind it, in seconds.
type Failover struct{ InEffect, Configured, RoundTrip float64 }

// Group is one group of this host's file.
type Group struct {
	Name      string
	Pool      bool // for Kubernetes Services
	Routed    bool
	Quorum    bool
	Addresses int
	Held      []netip.Addr // by this host
	// Unheld counts the addresses that should have a holder and have none.
	Unheld     int
	Candidates int
	Candidate  bool // this host is one
	// Checked says that this host's checks have a verdict, which is Passing.
	Checked, Passing bool
	// Weighted says that some check has a weight, so that the Priority in effect can change.
	Weighted bool
	Priority int
	// OnTrial says that some check has when: holding, so that this host can be BackingOff.
	OnTrial, BackingOff bool
	// Primary says that exactly one host should pass the checks. Primaries is how many do.
	Primary   bool
	Primaries int
	// Anycast says that hosts share the addresses. Holders is the fewest that one of them has.
	Anycast bool
	Holders int
	// Copy is nil unless this host has, or should have, a copy of a holder's connections.
	Copy *Copy
}

// Copy is what a standby knows of a group's connections.
type Copy struct {
	Known         int
	BehindSeconds float64
}

// Target is an entry of notify.
type Target struct {
	Queued                int
	Sent, Failed, Dropped uint64
}

// Port is a balanced port of a group that this host is in.
type Port struct {
	Group    string
	Port     uint16
	Protocol config.Protocol
	Serving  bool
	Backends []Backend
}

// Backend is one backend of a port.
type Backend struct {
	Addr        netip.AddrPort
	Up          bool
	Open, Total uint64
}
