package daemon

import (
	"context"
	"net/netip"

	"vipd/election"
	"vipd/internal/balance"
	"vipd/internal/config"
	"vipd/internal/doctor"
	"vipd/internal/fence"
	"vipd/internal/gossip"
	"vipd/internal/kube"
	"vipd/internal/netif"
	"vipd/internal/settings"
)

// Admit reads the file as a start does, and returns why a daemon would refuse it on
// this host. It may have the kernel load IPVS modules, and changes no address or rule.
func Admit(path string) (*config.Config, error) {
	return AdmitSource(config.Source{Path: path})
}

// AdmitSource is Admit for a file that may not be in its place yet.
func AdmitSource(source config.Source) (*config.Config, error) {
	cfg, err := source.LoadSecure()
	if err != nil {
		return nil, err
	}
	if err := checkCapabilities(); err != nil {
		return nil, err
	}
	if err := balance.Admit(cfg); err != nil {
		return nil, err
	}
	if err := fence.Admit(cfg); err != nil {
		return nil, err
	}
	return cfg, nil
}

// Inspect works out what a daemon would make of this host, by taking the first
// step of an election whose plan nobody carries out.
func Inspect(ctx context.Context, cfg *config.Config) (doctor.Host, error) {
	mark := netif.MarkFor(cfg.Cluster.Port)
	links, leases, err := listHost(mark, func() ([]election.Link, []election.Lease, error) { return netif.List(mark) })
	if err != nil {
		return doctor.Host{}, err
	}
	host := doctor.Host{Capabilities: checkCapabilities(), Links: links, Leases: leases}
	peers := gossip.Resolve(ctx, cfg.Cluster.Peers)
	for i, p := range cfg.Cluster.Peers {
		if len(peers[i]) == 0 {
			host.Unresolved = append(host.Unresolved, p.Name)
		}
	}
	self := netip.AddrPortFrom(netip.IPv4Unspecified(), cfg.Cluster.Port)
	var choice gossip.Choice
	if choice, host.NoGossip = gossip.ChooseAddress(cfg, links, peers, netif.RouteTo); host.NoGossip == nil {
		self = netip.AddrPortFrom(choice.Addr, cfg.Cluster.Port)
		host.Gossip = self
	}
	listed := gossip.OtherPeers(self, links, cfg.Cluster.Peers, peers)
	machine := election.New(0, election.Start{Self: self, Instance: 1, Settings: settings.From(cfg, "", kube.Node{}), Links: links, Peers: listed})
	machine.Step(0)
	host.Peers, host.Groups = listed.Peers, machine.View().Members[0].Record.Groups
	return host, nil
}
