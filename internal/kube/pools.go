package kube

import (
	"encoding/json"
	"log/slog"
	"net/netip"

	"vipd/election"
	"vipd/internal/config"
)

// Reply answers a Report.
type Reply struct {
	// Run tells one run of the daemon from the next, which may have lost its facts.
	Run      uint64   `json:"run"`
	Settings Settings `json:"settings"`
	// Cluster is nil while another host knows the pools better.
	Cluster *Cluster `json:"cluster,omitempty"`
	// Conflict says why no host may give out addresses now, if that is so.
	Conflict string `json:"conflict,omitempty"`
}

// Settings are what vipd-kube takes from the file. It reads that again when the daemon's change.
type Settings struct {
	Kubeconfig string     `json:"kubeconfig"`
	Node       string     `json:"node"`
	Class      string     `json:"class"`
	LogLevel   slog.Level `json:"log_level"`
}

// SettingsOf picks them from a file.
func SettingsOf(cfg *config.Config) Settings {
	return Settings{cfg.Kubernetes.Kubeconfig, cfg.Kubernetes.Node, cfg.Kubernetes.Class, cfg.LogLevel}
}

// Cluster is what the daemon has to offer.
type Cluster struct {
	Pools      []Pool    `json:"pools"` // sorted by name
	Own        Addresses `json:"own"`   // the members' own addresses
	GossipPort uint16    `json:"gossip_port"`
	// Isolated says that there are other members, and that none answers. The fault may be this host's.
	Isolated bool `json:"isolated,omitempty"`
}

// Pool is a group with kubernetes: true.
type Pool struct {
	Name string `json:"name"`
	// Addresses are all that a host could hold, and Held are those that one does.
	Addresses Addresses `json:"addresses"`
	Held      Addresses `json:"held"`
	// Placing says that a host is about to take some of the others.
	Placing bool `json:"placing,omitempty"`
	// OnHosts is mode host, which has Hosts in place of addresses.
	OnHosts bool   `json:"on_hosts,omitempty"`
	Hosts   []Host `json:"hosts,omitempty"`
	// NoHost says what is against each member, if none can serve the pool.
	NoHost string `json:"no_host,omitempty"`
}

// Host is a member that a pool of mode host selects.
type Host struct {
	Node      string       `json:"node"`
	Addresses []netip.Addr `json:"addresses"` // at most one of each family
	State     HostState    `json:"state"`
}

// HostState says whether clients should be sent to a host.
type HostState string

// The states.
const (
	Up     HostState = "up"
	Down   HostState = "down"
	Unsure HostState = "unsure" // as while its daemon restarts: it stays as it was
)

// Addresses is a set whose JSON is short for a range of any length.
type Addresses struct{ election.Set }

// MarshalJSON writes the set's binary form in base64.
func (a Addresses) MarshalJSON() ([]byte, error) {
	data, err := a.MarshalBinary()
	if err != nil {
		return nil, err
	}
	return json.Marshal(data)
}

// UnmarshalJSON reads what MarshalJSON writes.
func (a *Addresses) UnmarshalJSON(text []byte) error {
	var data []byte
	if err := json.Unmarshal(text, &data); err != nil {
		return err
	}
	return a.UnmarshalBinary(data)
}
