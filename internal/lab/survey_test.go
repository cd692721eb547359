package lab_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/internal/lab"
)

func waitServing(t *testing.T, survey *lab.Survey, vip netip.Addr, hosts ...*lab.Host) {
	t.Helper()
	lab.Eventually(t, "the survey to show who serves", func() bool { return slices.Equal(survey.Service().Serving(vip), hosts) })
}

func TestASurveySeesTwoHostsServeAcrossASplit(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		a, b, near, far, vip := l.Host("a"), l.Host("b"), l.Client(), l.Client(), l.Addr(10)
		l.Split(lab.Hosts{b, far})
		survey := l.Survey(lab.Hosts{near, far}, lab.Hosts{a, b}, 2*time.Millisecond, vip)
		a.Link(0).AddAddr(netip.PrefixFrom(vip, vip.BitLen()))
		waitServing(t, survey, vip, a)
		a.Link(0).RemoveAddr(vip)
		b.Link(0).AddAddr(netip.PrefixFrom(vip, vip.BitLen()))
		waitServing(t, survey, vip, b)
		if service := survey.Service(); len(service.Turns) != 2 || len(service.Overlaps()) != 0 {
			t.Errorf("want one turn after the other:\n%v", service)
		}

		// With its port blocked, a host gives itself away only by ARP or NDP.
		a.Block(9, lab.UDP)
		a.Link(0).AddAddr(netip.PrefixFrom(vip, vip.BitLen()))
		waitServing(t, survey, vip, b, a)
		lab.Eventually(t, "an overlap", func() bool { return len(survey.Service().Overlaps()) == 1 })
	})
}

func TestAStoreShowsAWriteThatOutlivesItsTurn(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		a, client, vip := l.Host("a"), l.Client(), l.Addr(10)
		client.PinNeighbour(vip, a.MAC())
		survey, store := l.Survey(lab.Hosts{client}, lab.Hosts{a}, 2*time.Millisecond, vip), lab.Hosts{a}.Store(5432)
		late := func() int { return len(survey.Service().Late(a, store.Connections(client))) }
		store.AddClient(client, netip.AddrPortFrom(vip, 5432))
		a.Link(0).AddAddr(netip.PrefixFrom(vip, vip.BitLen()))
		store.WaitWritten(client, vip)
		a.Link(0).RemoveAddr(vip)
		waitServing(t, survey, vip)
		lab.Eventually(t, "a stuck write", func() bool {
			return slices.ContainsFunc(store.Connections(client), func(c lab.Connection) bool { return c.Stuck })
		})
		if late() != 0 {
			t.Errorf("no write was late yet: %v", store.Connections(client))
		}
		a.Link(0).AddAddr(netip.PrefixFrom(vip, vip.BitLen()))
		lab.Eventually(t, "the stuck write to arrive", func() bool { return late() == 1 })
	})
}
