package balance

import (
	"net/netip"

	"vipd/internal/balance/nft"
	"vipd/internal/balance/rules"
	"vipd/internal/config"
)

// TryTable has the kernel check the table that this host would write as a holder, with
// its backends live and with none. It changes nothing.
func TryTable(cfg *config.Config, chosen config.Engine) error {
	// Gossip has not yet said where the members are, so these stand in (RFC 5737, RFC 3849).
	standIn := func(name, v4, v6 string) Member {
		m := Member{Node: cfg.Node, Alive: true, Addrs: []netip.Prefix{netip.MustParsePrefix(v4), netip.MustParsePrefix(v6)}}
		m.Node.Name, m.Self = name, name == cfg.Node.Name
		return m
	}
	f := facts{
		Cluster: Cluster{Config: cfg, Settled: true, Members: []Member{
			standIn(cfg.Node.Name, "203.0.113.1/24", "2001:db8::1/64"),
			standIn(cfg.Node.Name+"-peer", "203.0.113.2/24", "2001:db8::2/64"),
		}},
		active: map[netip.Addr]bool{},
	}
	for _, g := range cfg.Groups {
		for _, a := range g.PortAddrs() {
			f.active[a] = true
		}
	}
	f.inCluster = f.active
	want := makePlan(f).rules
	for _, s := range want.Services {
		for i := range s.Backends {
			s.Backends[i].Live = s.Backends[i].Weight > 0 && !s.Backends[i].Backup
		}
	}
	if len(want.Services) > 0 {
		empty := want.Services[0]
		empty.Port, empty.Backends = 0, nil // no file has that port
		want.Services = append(want.Services, empty)
	}
	want.Services = identify(want.Services, rules.Past{})
	want.Passage.Opening = chosen != config.EngineNftables
	return nft.Try(want, chosen == config.EngineNftables)
}
