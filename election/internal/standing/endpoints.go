package standing

import (
	"slices"

	"vipd/election/internal/catalog"
	"vipd/election/internal/record"
)

// endpoints is what this host knows of the addresses that only some hosts can serve:
// those of Services with externalTrafficPolicy: Local.
type endpoints struct {
	ready   record.Set // this host can serve these
	lacking record.Set // and not these
}

// Endpoints replaces what this host knows of its endpoints.
func (s *Standing) Endpoints(ready, lacking record.Set) {
	if !slices.Equal(ready, s.endpoints.ready) || !slices.Equal(lacking, s.endpoints.lacking) {
		s.endpoints = endpoints{ready, lacking}
		s.Reassess()
	}
}

// LacksEndpoint reports whether this host knows that it cannot serve e.
func (s *Standing) LacksEndpoint(e *catalog.Entry) bool {
	return e.Group != nil && e.Group.Pool && s.endpoints.lacking.Contains(e.Addr)
}

// readyIn lists the addresses of g for which this host has an endpoint.
func (s *Standing) readyIn(g *group) (ready record.Set) {
	if !g.Pool {
		return nil
	}
	for a := range s.endpoints.ready.All() {
		if g.Addrs.Contains(a) {
			ready = record.Append(ready, a)
		}
	}
	return ready
}
