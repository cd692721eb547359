package place

import (
	"net/netip"
	"slices"
)

// HasEndpoint reports whether a works only on some hosts, and this is one of them.
func (c *Candidate) HasEndpoint(a netip.Addr) bool { return c.Standing.Endpoints.Contains(a) }

// WithEndpoint picks the hosts that have an endpoint for a.
func WithEndpoint(hosts []*Candidate, a netip.Addr) []*Candidate {
	return slices.DeleteFunc(slices.Clone(hosts), func(c *Candidate) bool { return !c.HasEndpoint(a) })
}

// byEndpoint comes before health: a host with no endpoint is sure to serve nothing.
func byEndpoint(addr netip.Addr, a, b *Candidate) int {
	return trueFirst(a.HasEndpoint(addr), b.HasEndpoint(addr))
}

// keepsEndpoint reports whether a works as well after a move as before.
func keepsEndpoint(a netip.Addr, from, to *Candidate) bool { return byEndpoint(a, to, from) <= 0 }
