package assign

import (
	"net/netip"
	"slices"

	"vipd/internal/kube"
)

// pool is a pool during one plan.
type pool struct {
	kube.Pool
	// unused has, for each family, the addresses that had no user when it was first asked for.
	unused map[Family][]netip.Addr
}

// free lists, lowest first, the addresses of a family that were unused. The first still is.
func (o *pool) free(f Family, users ledger) []netip.Addr {
	addrs, listed := o.unused[f]
	if !listed {
		addrs = slices.DeleteFunc(slices.Collect(o.Addresses.All()), func(a netip.Addr) bool { return !f.has(a) || len(users[a]) > 0 })
	}
	for len(addrs) > 0 && len(users[addrs[0]]) > 0 {
		addrs = addrs[1:]
	}
	o.unused[f] = addrs
	return addrs
}

func (o *pool) hasFamily(f Family) bool {
	for a := range o.Addresses.All() {
		if f.has(a) {
			return true
		}
	}
	return false
}

func (o *pool) noHost() Status {
	return trouble(NoHost, "No host can serve the pool %s (%s). Label or start a host, or change the group's role or selector. See vipd why %[1]s.", o.Name, o.NoHost)
}

// fromPools gives s addresses of the first pool that has all its families, or else the most.
func (p *planner) fromPools(s *Service, pools []*pool) Status {
	var best Status
	for _, o := range pools {
		status := p.fromPool(s, o)
		if len(status.Addresses) == len(s.Families) {
			return status
		}
		// That a pool has room and no host says more than that another is full.
		saysMore := best.Reason == "" || best.Reason == PoolFull && status.Reason != PoolFull
		if saysMore || len(status.Addresses) > len(best.Addresses) {
			best = status
		}
	}
	if best.Reason == PoolFull && len(pools) > 1 {
		return trouble(PoolFull, "None of the pools %s has %s. Add addresses to one of those groups in vipd's file.", names(pools), s.needs())
	}
	return best
}

func (s *Service) needs() string {
	switch {
	case len(s.Families) == 1:
		return "a free " + string(s.Families[0]) + " address"
	case s.AnyFamily:
		return "a free address"
	}
	return "both a free IPv4 and a free IPv6 address"
}

func (p *planner) fromPool(s *Service, o *pool) Status {
	var addrs []netip.Addr
	var failure Status
	for _, f := range s.Families {
		a, why := p.pick(s, o, f)
		_, fixed := f.among(s.Fixed)
		switch {
		case a.IsValid():
			addrs = append(addrs, a)
		case fixed || !s.AnyFamily:
			return why
		case failure.Reason != NoHost:
			failure = why
		}
	}
	if addrs == nil {
		return failure
	}
	return Status{Addresses: addrs, Reason: Assigned, Message: describe(addrs, "from the pool "+p.poolOf(addrs[0]).Name)}
}

// pick chooses the address of one family for s, or says why there is none.
func (p *planner) pick(s *Service, o *pool, f Family) (netip.Addr, Status) {
	if fixed, asks := f.among(s.Fixed); asks {
		return p.pickFixed(s, fixed)
	}
	if a, has := f.among(p.virtual(s)); has && (s.Group == "" || o.Addresses.Contains(a)) {
		return a, Status{}
	}
	if a, found := p.shared(s, o, f); found {
		return a, Status{}
	}
	// An address that nobody holds may be a stranger's, or on a link that no host has.
	free := o.free(f, p.users)
	switch i := slices.IndexFunc(free, func(a netip.Addr) bool { return o.Held.Contains(a) && len(p.users[a]) == 0 }); {
	case len(free) == 0 && !o.hasFamily(f):
		return netip.Addr{}, trouble(PoolFull, "The pool %s has no %s address. Add some to that group in vipd's file, or change spec.ipFamilies.", o.Name, f)
	case len(free) == 0:
		return netip.Addr{}, trouble(PoolFull, "The pool %s is full: it does not have %s. Add addresses to that group in vipd's file, or delete a Service.", o.Name, s.needs())
	case o.NoHost != "":
		return netip.Addr{}, o.noHost()
	case i < 0 && o.Placing:
		return netip.Addr{}, Undecided()
	case i < 0:
		return netip.Addr{}, trouble(NoHost, "No host holds a free %s address of the pool %s. See vipd why %[2]s for the cause.", f, o.Name)
	default:
		return free[i], Status{}
	}
}

func (p *planner) pickFixed(s *Service, a netip.Addr) (netip.Addr, Status) {
	if slices.Contains(p.kept[s], a) {
		return a, Status{}
	}
	if other, why := p.users.obstacle(s, a, cannotJoin); other != nil {
		return netip.Addr{}, trouble(AddressTaken, "It asks for %s, which Service %s has. They cannot share it: %s. Change that, or ask for another address.", a, other.Name, why)
	}
	if o := p.poolOf(a); o.NoHost != "" {
		return netip.Addr{}, o.noHost()
	}
	return a, Status{}
}

// shared finds a held address of a pool that is in use, and that s may join.
func (p *planner) shared(s *Service, o *pool, f Family) (_ netip.Addr, found bool) {
	if s.ShareKey == "" {
		return netip.Addr{}, false
	}
	for a := range o.Held.All() {
		if !f.has(a) || len(p.users[a]) == 0 || !o.Addresses.Contains(a) {
			continue
		}
		if other, _ := p.users.obstacle(s, a, cannotJoin); other == nil {
			return a, true
		}
	}
	return netip.Addr{}, false
}
