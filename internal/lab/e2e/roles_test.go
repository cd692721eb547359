package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestMastersHoldTheControlPlaneAndWorkersShareTheServices(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		masters, workers, client := l.Hosts("m1", "m2", "m3"), l.Hosts("w1", "w2"), l.Client()
		hosts := slices.Concat(masters, workers)
		api, services := l.Addr(10), l.Addrs(100, 17)
		body := fmt.Sprintf(`
			groups:
			  control-plane:
			    role: master
			    addresses: [%s]
			  services:
			    role: worker
			    mode: spread
			    addresses: [%s-%s]`, api, services[0], services[16])
		masters.Configure(lab.Config{Peers: masters, Role: "master", Body: body})
		workers.Configure(lab.Config{Peers: masters, Role: "worker", Body: body})
		everything := append([]netip.Addr{api}, services...)
		observer := l.Observe(everything...)

		hosts.Start()
		placement := waitAgreed(hosts, everything...)
		for addr, holder := range placement {
			if server := client.WaitServed(addr); server != holder {
				t.Errorf("%s holds %s, but %s answered", holder, addr, server)
			}
		}
		if a, b := len(workers[0].Held()), len(workers[1].Held()); max(a, b) != 9 || min(a, b) != 8 {
			t.Errorf("the workers share the services %d/%d, want 9/8", a, b)
		}
		for _, h := range hosts {
			if warnings := h.Status().Warnings; len(warnings) > 0 {
				t.Errorf("%s warns in a healthy cluster: %q", h, warnings)
			}
		}

		workers[0].PowerOff()
		lab.Eventually(t, "w2 to hold all the services", func() bool { return slices.Equal(workers[1].Held(), services) })
		for _, addr := range services {
			lab.Eventually(t, "the client to follow", func() bool { return client.PointsAt(addr, workers[1]) })
		}

		workers[1].PowerOff()
		masters[0].WaitStatus("no holder for the services", func(s lab.Status) bool {
			return !slices.ContainsFunc(services, func(addr netip.Addr) bool { return s.Holder(addr) != "" })
		})
		time.Sleep(quietPeriod)
		if holders := l.Holders(api); !slices.Equal(holders, lab.Hosts{placement[api]}) {
			t.Errorf("the control plane went from %s to %v", placement[api], holders)
		}

		workers[0].PowerOn()
		lab.Eventually(t, "w1 to hold all the services", func() bool { return slices.Equal(workers[0].Held(), services) })

		holding := observer.Stop()
		for _, change := range holding.Changes {
			if slices.Contains(masters, change.Host) != (change.Addr == api) {
				t.Errorf("an address on the wrong role: %v", change)
			}
		}
		if holding.Overlaps > 0 {
			t.Errorf("want never two holders: %v", holding)
		}
	})
}

func TestOneGroupMixesFamiliesAndMovesTogether(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Dual)
	hosts, client := l.Hosts("a", "b", "c"), l.Client()
	vip4, vip6 := l.LAN.Addr4(10), l.LAN.Addr6(10)
	hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", vip4, vip6)})
	hosts.Start()
	placement := waitAgreed(hosts, vip4, vip6)
	old := placement[vip4]
	if placement[vip6] != old {
		t.Fatalf("the group is apart: %v", placement)
	}

	stream4, stream6 := client.StreamEvery(vip4, gentleRate), client.StreamEvery(vip6, gentleRate)
	old.Cut()
	if a, b := stream4.WaitServedBy(hosts.Without(old)...), stream6.WaitServedBy(hosts.Without(old)...); a != b {
		t.Errorf("IPv4 went to %s and IPv6 to %s", a, b)
	}
	wantOutageUnder(t, stream4.Stop(), looseFailover)
	wantOutageUnder(t, stream6.Stop(), looseFailover)
}

func TestSingleHostServesAndCleansUp(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		vip, host, client := l.Addr(10), l.Host("a"), l.Client()
		host.Configure(lab.Config{Lease: 3 * time.Second, Body: lab.Group("web", vip)})
		host.Start()
		client.WaitServed(vip)

		observer := l.Observe(vip)
		time.Sleep(5 * time.Second) // past the lease
		wantNoChange(t, observer.Stop())

		host.Stop()
		if held := host.Held(); len(held) > 0 {
			t.Errorf("%v stayed after the stop", held)
		}
	})
}

func TestPairWithNoGatewaySurvivesLosingEitherHost(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(l, lab.Config{}, "a", "b").start()
		survivor := s.standbys()[0]
		stream := s.client.StreamEvery(s.vip, gentleRate)

		s.holder.PowerOff()
		stream.WaitServedBy(survivor)
		time.Sleep(quietPeriod) // a holder that thought itself cut off would let go by now
		wantOutageUnder(t, stream.Lap(), looseFailover)

		s.holder.PowerOn()
		waitAgreed(s.hosts, s.vip)
		s.holder.PowerOff()
		time.Sleep(quietPeriod)
		wantNoLoss(t, stream.Stop())
	})
}
