package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"vipd/election"
)

// Report is what doctor found. Its JSON may gain fields, and never loses one.
type Report struct {
	Node     string    `json:"node"`
	Findings []Finding `json:"findings"` // what is broken first
	// Unchecked has a sentence for each thing that could not be looked at.
	Unchecked []string `json:"unchecked"`
}

// Finding is one thing that is wrong, and how to fix it.
type Finding struct {
	Severity Severity `json:"severity"`
	Kind     Kind     `json:"kind"`
	Problem  string   `json:"problem"`
	Fix      string   `json:"fix"`
}

// Severity says whether a finding does harm now.
type Severity string

// The severities.
const (
	Broken  Severity = "broken"
	Warning Severity = "warning"
)

// Kind names a finding, for scripts and for the manual. Kinds never change.
type Kind string

// The kinds.
const (
	BadFile        Kind = "file"
	NotReloaded    Kind = "not-reloaded"
	NotRunning     Kind = "not-running"
	Daemon         Kind = "daemon"
	Capabilities   Kind = "capabilities"
	Module         Kind = "module"
	Kernel         Kind = "kernel"
	Systemd        Kind = "systemd"
	GossipAddress  Kind = "gossip-address"
	Discovery      Kind = "discovery"
	PortInUse      Kind = "port-in-use"
	PeerName       Kind = "peer-name"
	Unreachable    Kind = "peer-unreachable"
	PeerStopped    Kind = "peer-stopped"
	GossipBlocked  Kind = "gossip-blocked"
	TCPBlocked     Kind = "tcp-blocked"
	UDPBlocked     Kind = "udp-blocked"
	MTU            Kind = "mtu"
	WrongKey       Kind = "wrong-key"
	OtherCluster   Kind = "other-cluster"
	SameName       Kind = "same-name"
	FilesDiffer    Kind = "files-differ"
	NoCandidate    Kind = "no-candidate"
	OneCandidate   Kind = "one-candidate"
	UnfitHost      Kind = "unfit-host"
	Hook           Kind = "hook"
	NoBackend      Kind = "no-backend"
	Stranger       Kind = "stranger"
	TwoHolders     Kind = "two-holders"
	AddressInUse   Kind = "address-in-use"
	Link           Kind = "link"
	Subnet         Kind = "subnet"
	Sysctl         Kind = "sysctl"
	NetworkManager Kind = "network-manager"
	KubeProxy      Kind = "kube-proxy"
	Firewall       Kind = "firewall"
	Speaker        Kind = "bgp-speaker"
	Session        Kind = "bgp-session"
	EchoBlocked    Kind = "echo-blocked"
	Quorum         Kind = "quorum"
	Voters         Kind = "voters"
	Unfenced       Kind = "unfenced-host"
)

// Count returns the number of findings with that severity.
func (r *Report) Count(severity Severity) (n int) {
	for _, f := range r.Findings {
		if f.Severity == severity {
			n++
		}
	}
	return n
}

func (r *Report) add(severity Severity, kind Kind, problem, fix string) {
	if f := (Finding{severity, kind, problem, fix}); !slices.Contains(r.Findings, f) {
		r.Findings = append(r.Findings, f)
	}
}

func (r *Report) skip(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.Unchecked, text) {
		r.Unchecked = append(r.Unchecked, text)
	}
}

func brokenIf(harm bool) Severity {
	if harm {
		return Broken
	}
	return Warning
}

// some lists the first few items.
func some(items []string) string {
	const most = 6
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

func someAddresses(addrs []netip.Addr) string { return some(election.NewSet(addrs...).Ranges()) }
