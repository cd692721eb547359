package assign

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"vipd/internal/kube"
	"vipd/internal/prose"
)

// defaultPool, if there is one of that name, is the only pool for Services that name none.
const defaultPool = "default"

// Decision is the status that a Service should have.
type Decision struct {
	Service *Service
	Status  Status
}

// Endpoints reports whether a Node has a ready endpoint of a Service.
type Endpoints func(service, node string) bool

type planner struct {
	cluster   *kube.Cluster
	endpoints Endpoints
	pools     []*pool
	users     ledger
	kept      map[*Service][]netip.Addr
}

// Plan decides on each of our Services. Its writes may be made in any order, and any may fail.
func Plan(cluster *kube.Cluster, services []*Service, endpoints Endpoints) []Decision {
	p := &planner{cluster: cluster, endpoints: endpoints, users: ledger{}, kept: map[*Service][]netip.Addr{}}
	for _, offered := range cluster.Pools {
		p.pools = append(p.pools, &pool{Pool: offered, unused: map[Family][]netip.Addr{}})
	}
	ours := slices.DeleteFunc(slices.Clone(services), func(s *Service) bool { return !s.Ours })
	slices.SortFunc(ours, bySeniority)
	for _, s := range ours {
		p.keep(s)
	}
	// These take no address from a Service that has it, but keep others from getting it.
	for _, s := range services {
		p.users.add(s, s.Status.Addresses...)
		p.users.add(s, s.External...)
	}

	slices.SortFunc(ours, byNeed)
	decisions := make([]Decision, len(ours))
	for i, s := range ours {
		status := p.decide(s)
		p.users.add(s, status.Addresses...)
		isNew := func(a netip.Addr) bool { return !slices.Contains(s.Status.Addresses, a) }
		if !s.Open() && slices.ContainsFunc(status.Addresses, isNew) {
			status = Undecided()
			status.Addresses = p.kept[s]
		}
		if len(status.Addresses) > 0 {
			status.Ports = s.Ports
		}
		decisions[i] = Decision{s, status}
	}
	return decisions
}

// bySeniority puts first the Service that keeps an address which two have.
func bySeniority(a, b *Service) int {
	samePorts := func(s *Service) bool { return slices.Equal(s.Ports, s.Status.Ports) }
	return cmp.Or(
		trueFirst(samePorts(a), samePorts(b)), trueFirst(a.Fixed != nil, b.Fixed != nil),
		trueFirst(a.ShareKey != "", b.ShareKey != ""), byAge(a, b))
}

// byNeed puts first the Services that can use only one address, then those that have a port on the hosts.
func byNeed(a, b *Service) int {
	return cmp.Or(trueFirst(a.Fixed != nil, b.Fixed != nil), trueFirst(a.Status.OnHosts, b.Status.OnHosts), byAge(a, b))
}

func byAge(a, b *Service) int {
	return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// keep notes the addresses that s has, except those that it must leave to a senior Service.
func (p *planner) keep(s *Service) {
	for _, a := range s.Status.Addresses {
		against := cannotStay
		if p.ofHost(s, a) {
			against = samePort
		}
		if other, _ := p.users.obstacle(s, a, against); other == nil {
			p.kept[s] = append(p.kept[s], a)
			p.users.add(s, a)
		}
	}
}

// ofHost reports whether a, in the status of s, is a host's own address. The daemon may
// have forgotten that host, and k3s's balancer lists nodes that it has never known.
func (p *planner) ofHost(s *Service, a netip.Addr) bool {
	if p.poolOf(a) != nil {
		return false
	}
	return s.Status.OnHosts || slices.ContainsFunc(s.Status.Addresses, p.cluster.Own.Contains)
}

// virtual lists the addresses that s keeps, and that are not hosts' own.
func (p *planner) virtual(s *Service) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(p.kept[s]), func(a netip.Addr) bool { return p.ofHost(s, a) || !s.hasFamilyOf(a) })
}

func (p *planner) decide(s *Service) Status {
	pools, status := p.poolsFor(s)
	switch {
	case pools == nil:
	case pools[0].OnHosts:
		return p.onHosts(s, pools[0])
	default:
		status = p.fromPools(s, pools)
	}
	if !status.Reason.Served() {
		status.Addresses, status.OnHosts = p.kept[s], s.Status.OnHosts
	}
	return status
}

// poolsFor lists the pools that s may use, or else says why there is none.
func (p *planner) poolsFor(s *Service) ([]*pool, Status) {
	named := p.pool(func(o *pool) bool { return o.Name == s.Group })
	named = cmp.Or(named, p.pool(func(o *pool) bool { return strings.EqualFold(o.Name, s.Group) }))
	switch {
	case s.Unreadable != "":
		return nil, trouble(BadRequest, "%s", s.Unreadable)
	case len(p.pools) == 0:
		return nil, trouble(NoSuchGroup, "vipd's file has no pool. Give a group kubernetes: true, and run vipd reload on each host.")
	case s.Group != "" && named == nil:
		return nil, trouble(NoSuchGroup, "Group %.100q is not a pool. Name one of %s, or give that group kubernetes: true in vipd's file.", s.Group, names(p.pools))
	}
	for _, a := range s.Fixed {
		if named != nil && !named.Addresses.Contains(a) {
			return nil, trouble(AddressInNoPool, "It asks for %s, which is not in the pool %s that it names. Ask for only one of the two, or add the address to that group.", a, named.Name)
		}
		if p.poolOf(a) == nil {
			return nil, trouble(AddressInNoPool, "It asks for %s, which is in no pool. Ask for another, or add it to a group with kubernetes: true in vipd's file.", a)
		}
	}
	if named != nil && named.OnHosts {
		return []*pool{named}, Status{}
	}
	has := p.virtual(s)
	for _, a := range has {
		replaced := slices.ContainsFunc(s.Fixed, func(b netip.Addr) bool { return a.Is4() == b.Is4() })
		if !replaced && p.poolOf(a) == nil {
			return nil, trouble(AddressInNoPool, "It has %s, which is in no pool, so vipd does not serve it. "+
				"Add it to a group with kubernetes: true in vipd's file, or ask for another with the annotation vipd/addresses.", a)
		}
	}
	if named != nil {
		return []*pool{named}, Status{}
	}
	if anchors := slices.Concat(s.Fixed, has); len(anchors) > 0 {
		return []*pool{p.poolOf(anchors[0])}, Status{}
	}
	return p.usualPools(s), Status{}
}

// usualPools are for a Service that asks for nothing, and has no address of a pool.
func (p *planner) usualPools(s *Service) []*pool {
	usual := p.pool(func(o *pool) bool { return o.Name == defaultPool })
	if s.Status.OnHosts { // a new pool in the file renumbers nothing
		present := p.pool(func(o *pool) bool { return slices.ContainsFunc(p.kept[s], o.hasHost) })
		if usual == nil || !usual.OnHosts {
			present = cmp.Or(present, p.pool(func(o *pool) bool { return o.OnHosts }))
		}
		usual = cmp.Or(present, usual)
	}
	if usual != nil {
		return []*pool{usual}
	}
	if pools := slices.DeleteFunc(slices.Clone(p.pools), func(o *pool) bool { return o.OnHosts }); len(pools) > 0 {
		return pools
	}
	return p.pools[:1]
}

// pool finds the first pool that matches, or nil.
func (p *planner) pool(match func(*pool) bool) *pool {
	if i := slices.IndexFunc(p.pools, match); i >= 0 {
		return p.pools[i]
	}
	return nil
}

func (p *planner) poolOf(a netip.Addr) *pool {
	return p.pool(func(o *pool) bool { return o.Addresses.Contains(a) })
}

func names(pools []*pool) string {
	var all []string
	for _, o := range pools {
		all = append(all, o.Name)
	}
	return prose.List(all)
}
