package control

import (
	"net/netip"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/kube"
	"vipd/internal/problem"
)

// The JSON of these types is what --json prints. Fields may be added, and never
// renamed or removed.

// Status is one host's view of the cluster.
type Status struct {
	Node    string   `json:"node"`
	Cluster string   `json:"cluster"`
	Members []Member `json:"members"`
	Groups  []Group  `json:"groups"`
	// Services are those of Kubernetes, as vipd-kube last told this host.
	Services []kube.Service `json:"services,omitempty"`
	// BGP is absent on a host that has no use for vipd-bgp.
	BGP *Speaker `json:"bgp,omitempty"`
	// Quorum is absent unless the file has voters.
	Quorum *Quorum `json:"quorum,omitempty"`
	// Failover is this host's. A daemon of the first release sends none.
	Failover *Failover `json:"failover,omitempty"`
	// Warnings are the texts of Problems, in the same order.
	Warnings []string          `json:"warnings"`
	Problems []problem.Problem `json:"problems"`
	Balancer
}

// Failover is the failover time in effect, and what lies behind it.
type Failover struct {
	Seconds           float64 `json:"seconds"`
	ConfiguredSeconds float64 `json:"configured_seconds"`
	// RoundTripSeconds is what MeasuredBy found or, with no Cause, the longest that the
	// answering host has now. It is 0 if there is nobody to measure it to.
	RoundTripSeconds float64 `json:"round_trip_seconds"`
	// Cause says why Seconds is longer than the file's.
	Cause      SlowCause `json:"cause,omitempty"`
	MeasuredBy string    `json:"measured_by,omitempty"`
	// MeasuredTo is the member at the other end of the round trip.
	MeasuredTo string `json:"measured_to,omitempty"`
}

// SlowCause is why failover takes longer than cluster.failover.
type SlowCause string

// The causes.
const (
	LongRoundTrip SlowCause = "round-trip"
	NeedlessMove  SlowCause = "needless-move"
)

// Member is one host.
type Member struct {
	Name    string               `json:"name"`
	Address netip.Addr           `json:"address"`
	Port    uint16               `json:"port"`
	State   election.MemberState `json:"state"`
	Roles   []string             `json:"roles"`
	Labels  map[string]string    `json:"labels"`
	Drained bool                 `json:"drained"`
	Version string               `json:"version"`
	Holds   int                  `json:"holds"`
	// SlowerFailoverSeconds is its failover time, where that is longer than its file's.
	SlowerFailoverSeconds float64 `json:"slower_failover_seconds,omitempty"`
}

// Group is one group of the answering host's file.
type Group struct {
	Name      string        `json:"name"`
	Mode      election.Mode `json:"mode"`
	Routed    bool          `json:"routed,omitempty"`
	Quorum    bool          `json:"quorum,omitempty"`
	Addresses []Address     `json:"addresses"`
	// Candidates are the hosts that could hold its addresses or, in mode host,
	// that serve it.
	Candidates []string `json:"candidates"`
	// Waiting are the hosts of a per-node group that have no address.
	Waiting []string `json:"waiting"`
	// Primary is absent unless the group has primary: true.
	Primary *Primary `json:"primary,omitempty"`
	Extras
	// Connections is absent for a group with the default, of which nothing has been copied.
	Connections *Connections `json:"connections,omitempty"`
}

// Primary names the hosts that pass a group's checks, and those that only fail them.
type Primary struct {
	Passing  []string `json:"passing"`
	Standbys []string `json:"standbys"`
}

// Connections is what a move does to a group's open connections, and how ready the standbys are.
type Connections struct {
	Mode config.Connections `json:"mode"`
	// Copies are the answering host's own, and those of the standbys that it supplies.
	Copies []Copy `json:"copies"`
}

// Copy is what one standby knows of a group's connections.
type Copy struct {
	Node          string  `json:"node"`
	Known         int     `json:"known"`
	BehindSeconds float64 `json:"behind_seconds"`
}

// Extras are what moves with a group's addresses, by the answering host's file.
type Extras struct {
	VirtualMACs []VirtualMAC `json:"virtual_macs,omitempty"`
	// Routes and Rules are in the words of the ip command.
	Routes []string `json:"routes,omitempty"`
	Rules  []string `json:"rules,omitempty"`
}

// VirtualMAC is a MAC, and the addresses that have it.
type VirtualMAC struct {
	MAC       string       `json:"mac"`
	Addresses []netip.Addr `json:"addresses"`
	// Link is the name that its macvlan has on the answering host, while that holds.
	Link string `json:"link,omitempty"`
}

// Address is one virtual address. Holder is null where nobody holds it.
type Address struct {
	Address netip.Addr     `json:"address"`
	Holder  *string        `json:"holder"`
	Since   time.Time      `json:"since,omitzero"`
	Cause   election.Cause `json:"cause,omitempty"`
	// Holders is there in mode anycast, even if it is empty. Holder is then one of them: the
	// answering host, if it is one.
	Holders []string `json:"holders,omitzero"`
	// Metric is that of the holder's route, in a routed group.
	Metric uint32 `json:"metric,omitempty"`
	// Pinned says that an operator moved it to its holder, so pre-emption leaves it.
	Pinned bool `json:"pinned,omitempty"`
	// Services are the names of those that have it.
	Services []string `json:"services,omitempty"`
}

// Why explains where a group's addresses are, or some of them. For a Service that has
// no address of a pool, it has only Services.
type Why struct {
	Group    string         `json:"group"`
	Mode     election.Mode  `json:"mode"`
	Routed   bool           `json:"routed,omitempty"`
	Holdings []Holding      `json:"holdings"`
	Hosts    []Standing     `json:"hosts"`
	Services []kube.Service `json:"services,omitempty"`
	// Quorum is absent unless the group has one. It has the votes of only this group.
	Quorum *Quorum `json:"quorum,omitempty"`
	// Failover is the longest among the group's hosts.
	Failover *Failover `json:"failover,omitempty"`
	Extras
}

// Holding is some addresses that are in one place for one reason.
type Holding struct {
	Addresses []netip.Addr   `json:"addresses"`
	Holder    *string        `json:"holder"`
	Since     time.Time      `json:"since,omitzero"`
	Cause     election.Cause `json:"cause,omitempty"`
	From      string         `json:"from,omitempty"`
	Pinned    bool           `json:"pinned,omitempty"`
	// Holders and Metric are as in Address.
	Holders []string `json:"holders,omitzero"`
	Metric  uint32   `json:"metric,omitempty"`
	// Text says how the holder came by them, or why there is none.
	Text string `json:"text"`
}

// Standing says why one host does or does not hold them.
type Standing struct {
	Name     string        `json:"name"`
	Holds    int           `json:"holds"`
	Eligible bool          `json:"eligible"`
	Priority int           `json:"priority"` // in effect
	Lowered  int           `json:"priority_lowered_by,omitempty"`
	Reason   election.Code `json:"reason,omitempty"`
	Text     string        `json:"text"`
}

// Reloaded is the result of a reload.
type Reloaded struct {
	Applied  bool            `json:"applied"` // false for a dry run
	Changes  []config.Change `json:"changes"`
	Warnings []string        `json:"warnings"`
}

// Moved is the result of a drain, resume, move or rebalance.
type Moved struct {
	Node     string   `json:"node"`
	Moves    []Move   `json:"moves"`
	Warnings []string `json:"warnings"`
	// Rejoins are the anycast groups that select a resumed host. They need no rebalance.
	Rejoins []string `json:"rejoins,omitempty"`
}

// Move is a planned move that has been made. To is null for a release.
type Move struct {
	Addresses []netip.Addr `json:"addresses"`
	From      string       `json:"from"`
	To        *string      `json:"to"`
	// Holders are the hosts that still serve anycast addresses. Those are not handed over, so To is null.
	Holders []string `json:"holders,omitzero"`
}

// Progress is how many of an operation's addresses have arrived. Total is 0 while
// it waits for earlier moves to end.
type Progress struct {
	Done  int `json:"done"`
	Total int `json:"total"`
}

// NameOrNull is a host's name as JSON gives it: null for nobody.
func NameOrNull(name string) *string {
	if name == "" {
		return nil
	}
	return &name
}
