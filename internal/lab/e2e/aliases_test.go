package e2e

import (
	"net/netip"
	"testing"

	"vipd/internal/lab"
)

func TestAHostListedForEachFamilyAndLinkIsOneMember(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Dual)
	outside := l.Segment()
	hosts, client, vip := lab.Hosts{l.Host("a", l.LAN, outside), l.Host("b", l.LAN, outside)}, l.Client(), l.Addr(10)
	var peers []netip.Addr
	for _, h := range hosts {
		peers = append(peers, h.Addr4(), h.Addr6(), h.Link(1).Addr4(), h.Link(1).Addr6())
	}
	hosts.Configure(lab.Config{Cluster: "peers: " + lab.List(peers...), Body: lab.Group("web", vip)})

	// Its absent partner is one machine, whose silence is no sign that this host is cut off.
	hosts[1].Cut()
	hosts[0].Start()
	holder := l.WaitHolder(vip)
	hosts[1].PowerOn()
	waitAgreed(hosts, vip)
	wantNoWarnings(t, hosts)
	wantFindings(t, holder)

	// With no gateway and no known client, the standby must not expect anyone else to reply.
	standby := hosts.Without(holder)[0]
	standby.Restart()
	standby.WaitStatus("the holder", func(s lab.Status) bool { return s.Holder(vip) == holder.Name })
	wantFindings(t, standby)
	stream := client.StreamEvery(vip, gentleRate)
	holder.Cut()
	stream.WaitServedBy(standby)
	wantOutageUnder(t, stream.Stop(), looseFailover)
}
