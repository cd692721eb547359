package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/echo"
)

// echoRounds is how many echo requests a peer may leave unanswered.
const echoRounds = 6

// routedAddresses are those that this host may hold.
func (e *exam) routedAddresses() (addrs []netip.Addr) {
	if e.cfg == nil {
		return nil
	}
	for _, g := range e.ownGroups() {
		for _, a := range g.Addresses {
			if g.Routed {
				addrs = append(addrs, a.Addr)
			}
		}
	}
	return addrs
}

// onLinks leaves out the routed groups, whose offers name a site that is no link.
func (e *exam) onLinks(records []election.GroupRecord) []election.GroupRecord {
	return slices.DeleteFunc(slices.Clone(records), func(r election.GroupRecord) bool {
		return slices.ContainsFunc(e.cfg.Groups, func(g config.Group) bool { return g.Routed && g.Name == r.Name })
	})
}

func (e *exam) checkRouted(ctx context.Context) {
	addrs := e.routedAddresses()
	if addrs == nil {
		return
	}
	if !e.cfg.BGP.InUse {
		table := fmt.Sprint(e.cfg.Announce.Table)
		if e.cfg.Announce.Table == config.MainTable {
			table = "main"
		}
		e.skip("Whether routers learn of the routed addresses: the file has no bgp.peers, so another daemon, such as FRR or BIRD, must export vipd's routes from table %s.", table)
	}
	if s := sysctl("ipv6", "all", "disable_ipv6"); s.value != 0 && slices.ContainsFunc(addrs, netip.Addr.Is6) {
		e.badSysctl(Broken, s, 0, "this host can hold no IPv6 address")
	}
	e.checkRoutedSubnets(addrs)
	e.checkEchoes(ctx)
}

func (e *exam) checkRoutedSubnets(addrs []netip.Addr) {
	for _, l := range e.Links {
		// A copy with a host prefix, such as kube-proxy's, makes no subnet.
		inside := slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool { return has(l, a) || !covers(l, a) })
		if len(inside) > 0 && len(l.MACs) > 0 {
			e.add(Warning, Subnet,
				fmt.Sprintf("A subnet of %s has the routed %s. Machines there ask for it by ARP or NDP and ignore its route, so they do not follow a move.", l.Name, someAddresses(inside)),
				"Choose addresses outside the hosts' subnets. If all the hosts share that subnet, delete routed from the group instead.")
		}
	}
}

// checkEchoes pings the peers that have answered gossip, so that only ICMP can be at fault.
func (e *exam) checkEchoes(ctx context.Context) {
	if e.Capabilities != nil {
		e.skip("Whether the peers answer ICMP echo, which routed groups need: that needs root.")
		return
	}
	if len(e.failedPeers) > 0 {
		e.skip("Whether ICMP echo, which routed groups need, reaches %s: that needs gossip to work first.", someAddresses(e.failedPeers))
	}
	if silent := unanswered(ctx, e.workingPeers); len(silent) > 0 && ctx.Err() == nil {
		e.add(Warning, EchoBlocked,
			fmt.Sprintf("ICMP echo to %s gets no answer, though gossip does. Without it, a fault in gossip alone can move a routed address.", someAddresses(silent)),
			"Allow ICMP echo requests and replies between the hosts' own addresses, in the firewalls of both and any between them.")
	}
}

// unanswered returns those of hosts that answer no echo request.
func unanswered(ctx context.Context, hosts []netip.Addr) []netip.Addr {
	sockets := echo.Open()
	defer sockets.Close()
	silent := slices.Clone(hosts)
	for serial := range uint32(echoRounds) {
		for _, to := range silent {
			sockets.Send(election.Echo{To: to, Serial: serial})
		}
		for over, waiting := time.After(roundWait), true; waiting && len(silent) > 0; {
			select {
			case event := <-sockets.Answers:
				if answer, ok := event.(election.EchoAnswered); ok {
					silent = slices.DeleteFunc(silent, func(a netip.Addr) bool { return a == answer.From })
				}
			case <-over:
				waiting = false
			case <-ctx.Done():
				return silent
			}
		}
	}
	return silent
}
