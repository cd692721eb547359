package control

import (
	"net/netip"

	"vipd/internal/config"
)

// Balancer is the part of Status that is about balanced ports.
type Balancer struct {
	// Engine is left out while the answering host balances nothing.
	Engine config.Engine `json:"engine,omitempty"`
	Ports  []Port        `json:"ports"`
}

// Port is one balanced port, as the answering host sees it.
type Port struct {
	Group     string          `json:"group"`
	Port      uint16          `json:"port"`
	Protocol  config.Protocol `json:"protocol"`
	Scheduler string          `json:"scheduler"`
	Forward   config.Forward  `json:"forward"`
	// Masquerade is false for a nat port that keeps the client's address, and else left out.
	Masquerade *bool `json:"masquerade,omitempty"`
	// Role is serving, standby, or elsewhere if the host is not in the group.
	Role string `json:"role"`
	// Addresses are those on which the host serves the port now.
	Addresses []netip.Addr `json:"addresses"`
	Backends  []Backend    `json:"backends"`
}

// Backend is one backend of a port.
type Backend struct {
	Address netip.AddrPort `json:"address"`
	Node    string         `json:"node,omitempty"`
	Weight  int            `json:"weight"`
	// Backup marks a backend that is used only while no other is live.
	Backup bool `json:"backup,omitempty"`
	// State is up, unchecked, checking, down, drained or lost.
	State  string `json:"state"`
	Detail string `json:"detail,omitempty"`
	// Open and Total count the connections or UDP flows that the host sent there.
	Open  uint64 `json:"open"`
	Total uint64 `json:"total"`
}
