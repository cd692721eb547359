package lab

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// Key is the gossip key of every lab, unless a Config names another.
	Key = "dGhlIGtleSBvZiB0aGUgdmlwZCB0ZXN0IGxhYiAuLi4="
	// GossipPort is vipd's default port.
	GossipPort = 7947
)

// Config is a vipd file. In its pieces of YAML, tabs at the start of a line are
// dropped, so that they can be indented like the Go around them.
type Config struct {
	Key             string
	Peers           Hosts // listed by their addresses on eth0
	Failover, Lease time.Duration
	Cluster         string // more keys of cluster, not indented

	Role string
	Node string // more keys of node, not indented; the name is the host's by default

	Body string // the other sections, such as groups
}

// String returns the file's text.
func (c Config) String() string {
	cluster := "key: " + cmp.Or(c.Key, Key) + "\n"
	if len(c.Peers) > 0 {
		peers := make([]netip.Addr, len(c.Peers))
		for i, peer := range c.Peers {
			peers[i] = peer.Addr()
		}
		cluster += "peers: " + List(peers...) + "\n"
	}
	if c.Failover != 0 {
		cluster += fmt.Sprintf("failover: %v\n", c.Failover)
	}
	if c.Lease != 0 {
		cluster += fmt.Sprintf("lease: %v\n", c.Lease)
	}
	text := "cluster:\n" + indent("  ", cluster+c.Cluster)

	node := c.Node
	if c.Role != "" {
		node = "role: " + c.Role + "\n" + node
	}
	if node != "" {
		text += "node:\n" + indent("  ", node)
	}
	return text + indent("", c.Body)
}

func indent(prefix, yaml string) string {
	var out strings.Builder
	for line := range strings.SplitSeq(yaml, "\n") {
		if line = strings.TrimLeft(line, "\t"); line != "" {
			out.WriteString(prefix + line + "\n")
		}
	}
	return out.String()
}

// List writes addresses as a YAML list.
func List(addrs ...netip.Addr) string {
	quoted := make([]string, len(addrs))
	for i, addr := range addrs {
		quoted[i] = `"` + addr.String() + `"`
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// Group returns a Body with one group, which any host may hold. To give the
// group more keys, append lines that are indented by four spaces.
func Group(name string, addrs ...netip.Addr) string {
	return fmt.Sprintf("groups:\n  %s:\n    addresses: %s\n", name, List(addrs...))
}

// Configure writes the host's vipd file.
func (h *Host) Configure(c Config) {
	h.lab.t.Helper()
	h.WriteConfig(c.String())
}

// Configure writes the same vipd file on all the hosts.
func (hs Hosts) Configure(c Config) {
	for _, h := range hs {
		h.lab.t.Helper()
		h.Configure(c)
	}
}

// WriteConfig writes the host's vipd file exactly as given.
func (h *Host) WriteConfig(text string) {
	h.lab.t.Helper()
	h.WriteFile(filepath.Base(h.ConfigPath), text)
}

// WriteFile writes a file under Dir, such as vipd.d/10-node.yaml, with mode
// 0600, and returns its path.
func (h *Host) WriteFile(name, text string) string {
	h.lab.t.Helper()
	path := filepath.Join(h.Dir, name)
	h.lab.must(os.MkdirAll(filepath.Dir(path), 0o755), "make a folder on %s", h)
	h.lab.must(os.WriteFile(path, []byte(text), 0o600), "write a file on %s", h)
	return path
}
