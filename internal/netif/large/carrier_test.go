package large

import (
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"vipd/internal/lab"
)

// The kernel's news is a second late, and the holder asks within 2F/3. The rest of the limit is
// for a busy machine.
const failover, limit = 300 * time.Millisecond, 800 * time.Millisecond

func TestCarrierLossThatIsReportedLate(t *testing.T) {
	t.Parallel()
	// They take turns, because all namespaces share the kernel's delay.
	type site struct {
		name  string
		hosts lab.Hosts
	}
	var sites []site
	for _, name := range []string{"a plain link", "the uplink of a bridge with many guests"} {
		l := lab.New(t, lab.IPv4)
		l.ReportCarriersLate()
		l.Gateway()
		var hosts lab.Hosts
		if gossip := l.Segment(); len(sites) == 0 {
			hosts = lab.Hosts{l.Host("a", gossip, l.LAN), l.Host("b", gossip, l.LAN)}
		} else {
			hosts, _ = l.Hypervisors(true, "a", "b")
			host{Host: hosts[0], t: t}.addGuests(20, 0)
		}
		hosts.Configure(lab.Config{Peers: hosts, Failover: failover, Body: lab.Group("web", l.Addr(10)) + "    priority: {a: 1}\n"})
		hosts.Start()
		sites = append(sites, site{name, hosts})
	}
	for _, s := range sites {
		holder, standby, l := s.hosts[0], s.hosts[1], s.hosts[0].Lab()
		lab.Eventually(t, "a to hold", func() bool { return standby.Status().Holder(l.Addr(10)) == holder.Name })
		delayNextNews(t, l.Client())
		took := unplug(t, holder, standby)
		if t.Logf("%s: %v", s.name, took); took > limit {
			t.Errorf("%s: the address moved after %v", s.name, took)
		}
	}
}

// delayNextNews returns just after the kernel has reported a lost carrier. It lists all
// links, since a question about one would hurry the report.
func delayNextNews(t *testing.T, bystander *lab.Host) {
	k := bystander.Link(0)
	k.Unplug()
	lab.Eventually(t, "news of the bystander's carrier", func() bool {
		links, _ := bystander.Netlink().LinkList()
		return slices.ContainsFunc(links, func(l netlink.Link) bool {
			return l.Attrs().Index == k.Index && l.Attrs().OperState != netlink.OperUp
		})
	})
}

// A daemon gives each link two seconds for its first reply. A lost carrier needs none of them.
func TestUplinkThatLosesItsCarrierSoonAfterAStart(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	l.Gateway()
	hosts, _ := l.Hypervisors(true, "a", "b")
	hosts.Configure(lab.Config{Peers: hosts, Failover: failover, Body: lab.Group("web", l.Addr(10)) + "    priority: {a: 1}\n"})
	hosts.Start()
	holder, standby := hosts[0], hosts[1]
	lab.Eventually(t, "a to hold", func() bool { return standby.Status().Holder(l.Addr(10)) == holder.Name })
	holder.Restart()
	lab.Eventually(t, "a to be connected", func() bool { return len(holder.Status().Groups[0].Candidates) == len(hosts) })
	if took := unplug(t, holder, standby); took > limit {
		t.Errorf("the address moved after %v", took)
	}
}

// unplug takes the carrier of the holder's second link, and times the move.
func unplug(t *testing.T, holder, standby *lab.Host) time.Duration {
	holder.Link(1).Unplug()
	began := time.Now()
	lab.Eventually(t, "b to hold", func() bool { return standby.Holds(standby.Lab().Addr(10)) })
	return time.Since(began).Round(time.Millisecond)
}
