// Package config turns vipd's YAML into validated, typed values.
package config

import (
	"log/slog"
	"net/netip"
	"time"
)

// Config is the settings in effect, with every default filled in. It is not
// changed after loading, so goroutines may share it.
type Config struct {
	Cluster  Cluster
	Node     Node
	Announce Announce
	Balancer Balancer
	Control  Control
	Metrics  Metrics
	DNS      DNS
	LogLevel slog.Level
	Groups   []Group // sorted by name
	Notify   []Target

	Kubernetes Kubernetes
	BGP        BGP

	// Warnings are sentences about a file that is valid but probably a mistake.
	Warnings []string
	// Files are the files and the folder that the settings came from.
	Files []File
}

// Key is a gossip key.
type Key [32]byte

// Cluster says how hosts find each other and how fast they act.
type Cluster struct {
	Name     string
	Keys     []Key // the first encrypts, all decrypt
	Peers    []Peer
	Discover bool // look for members on the local segment too
	Bind     Bind
	Port     uint16
	Failover time.Duration
	Lease    time.Duration // whole seconds, as the kernel counts it

	// Voters are names of hosts in lower case, or gossip addresses in their plain spelling. They are sorted.
	Voters []string
	// Fence is how long the votes of a majority let a holder serve.
	Fence time.Duration
}

// Peer is a host to join. Exactly one of Addr and Name is set.
type Peer struct {
	Addr netip.Addr
	Name string
	Port uint16
}

// Bind picks the gossip address. At most one field is set.
type Bind struct {
	Addr      netip.Addr
	Subnet    netip.Prefix
	Interface string
}

// Node describes this host.
type Node struct {
	Name   string
	Roles  []string // lower case, sorted
	Labels map[string]string
}

// Announce tunes how the network is told of an address.
type Announce struct {
	Refresh time.Duration // 0 turns the periodic announcement off
	Rate    int           // packets a second; 0 is unlimited
	Table   uint32        // gets a route for each routed address that this host holds
}

// Engine names a way to forward ports.
type Engine string

// The engines.
const (
	EngineAuto     Engine = "auto"
	EngineIPVS     Engine = "ipvs"
	EngineNftables Engine = "nftables"
)

// Balancer picks and prepares the forwarding engine.
type Balancer struct {
	Engine  Engine
	Modules []string // full module names, such as ip_vs_lc
}

// Metrics configures the Prometheus endpoint.
type Metrics struct {
	Listen string // HOST:PORT for net.Listen; empty is off
}

// DNS configures the name server.
type DNS struct {
	Listen string // HOST:PORT for net.Listen; empty is off
	Zone   string // lower case, without the final dot
	TTL    time.Duration
}

// Mode says how a group's addresses are shared among its hosts.
type Mode string

// The modes.
const (
	Together Mode = "together"
	Spread   Mode = "spread"
	PerNode  Mode = "per-node"
	Host     Mode = "host"
	Anycast  Mode = "anycast"
)

// IfAllFail says what a group does when no host passes its checks.
type IfAllFail string

// The choices.
const (
	Hold    IfAllFail = "hold"
	Release IfAllFail = "release"
)

// Connections says what a move does to open connections.
type Connections string

// The choices.
const (
	Reset Connections = "reset" // they end at once
	Keep  Connections = "keep"  // those that the holder forwards survive, and the rest end at once
	Leave Connections = "leave" // they time out
)

// Group is a set of addresses and the rules for placing them.
type Group struct {
	Name      string
	Hosts     Hosts
	Addresses []Address // ranges expanded, in the file's order
	Interface string    // as the file gave it; each address has its own in effect
	Mode      Mode
	Priority  int  // this host's
	Preempts  bool // false is "never"
	Preempt   time.Duration
	Checks    []Check
	IfAllFail IfAllFail
	OnAcquire []Command
	OnRelease []Command
	OnStandby []Command
	User      User // runs the hooks; each check has its own in effect
	Routes    []Route
	Rules     []Rule
	MAC       string // "auto" or a MAC, as the file gave it; each address has its own in effect
	Egress    bool
	Ports     []Port

	Connections Connections
	// Primary says that one host is expected to pass the checks, and that no other may hold.
	Primary bool
	// Quorum lets a host serve an address only with the votes of a majority of Cluster.Voters.
	Quorum bool
	// Bulk holds the addresses as local routes.
	Bulk bool
	// Kubernetes makes the group a pool for Services of type LoadBalancer.
	Kubernetes bool
	// Routed advertises the addresses by routes, and not by ARP and NDP.
	Routed bool
	BGP    RouteAttributes

	// PriorityHosts are the names in priority, if that is a map.
	PriorityHosts []string
}

// Address is one virtual address.
type Address struct {
	Addr netip.Addr
	// Bits is the length of the subnet that the entry named, or 0.
	Bits int
	// Interface is the entry's link, else the group's, else empty.
	Interface string
	// FromBlock marks an address that came from a CIDR block. Only a host knows
	// its link's network and broadcast addresses, so it leaves those out.
	FromBlock bool
	// MAC moves with the address. It is zero where the address has its link's own.
	MAC MAC
}

// Command is a program and its arguments. A shell line is sh, -c and the line.
type Command []string

// CheckKind says what a check looks at.
type CheckKind string

// The kinds of check.
const (
	CheckTCP     CheckKind = "tcp"
	CheckHTTP    CheckKind = "http"
	CheckExec    CheckKind = "exec"
	CheckSystemd CheckKind = "systemd"
	CheckLink    CheckKind = "link"
)

// Check is one health check.
type Check struct {
	Kind CheckKind
	// Target is HOST:PORT, a URL, a unit or a link. In a port's check the host is
	// empty, to be filled in for each backend: ":514", "https:///healthz", or ""
	// for a TCP connection to the backend's own port.
	Target  string
	Command Command // for CheckExec
	User    User    // for CheckExec: the check's own, else its group's

	Interval, Timeout time.Duration
	Rise, Fall        int

	// Weight makes a group's check a minor one. While it fails, the host stays healthy,
	// and its priority is lower by this much.
	Weight int
	// Holding runs a group's check only on a holder, from Grace after it acquires.
	Holding bool
	Grace   time.Duration

	Status     []int // accepted HTTP codes; empty accepts 200 to 299
	CAFile     string
	ServerName string
	Insecure   bool

	// The check reads these files when it runs, so they need not exist yet.
	CertFile  string
	KeyFile   string // empty where CertFile has the key too
	TokenFile string

	Headers map[string]Secret // by canonical name, such as Host or X-Api-Key
	Body    string            // text that the answer must contain
}

// MaxBody is how many bytes of an answer's body an http check reads.
const MaxBody = 64 << 10

// Protocol is a transport protocol.
type Protocol string

// The protocols.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// Forward says how packets reach a backend.
type Forward string

// The ways to forward.
const (
	NAT    Forward = "nat"
	Direct Forward = "direct"
)

// Port is a load-balanced port.
type Port struct {
	Port     uint16
	Protocol Protocol
	// Backends is a fixed list. Where it is empty, the members that match
	// Members are the backends, on MemberPort.
	Backends    []Backend
	Members     Hosts // the group's own hosts unless the file says otherwise
	MemberPort  uint16
	Scheduler   string
	Check       *Check // nil is unchecked
	Persistence time.Duration
	Forward     Forward
	// KeepsClient is masquerade: false. Backends of a nat port see the client's address.
	KeepsClient bool
}

// Backend is an entry in a fixed list of backends.
type Backend struct {
	Addr   netip.AddrPort
	Weight int
	Backup bool // used only while no other backend is live
}
