package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"

	"vipd/internal/lab"
)

func TestFailoverBehindSnooping(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.SnoopMulticast()
		s := newSite(t, l)
		holder, standby := s.start()
		want := 4 + firstsApart(l)
		if routes := holder.BulkRoutes(); len(routes) != want || s.onLinks(holder) > 0 {
			t.Errorf("the holder has the routes %v and %d ordinary addresses, want %d routes and none", routes, s.onLinks(holder), want)
		}
		s.wantServed(holder)
		for _, addr := range s.addrs {
			if looksLocal(standby, addr) || !looksLocal(holder, addr) {
				t.Fatalf("%s does not look local on the holder alone", addr)
			}
		}
		for _, beside := range []int{93, 115} {
			if looksLocal(holder, l.Addr(beside)) {
				t.Errorf("the holder has %s, which is not in the file", l.Addr(beside))
			}
		}
		if got := standby.WaitServed(s.addrs[0]); got != holder {
			t.Errorf("the standby reaches %s, want the holder", got)
		}

		observer, stream := l.Observe(s.addrs...), s.client.Stream(s.addrs[5])
		stream.WaitServedBy(holder)
		holder.Cut()
		stream.WaitServedBy(standby)
		s.waitHolds(standby)
		if seen := observer.Stop(); seen.Moves != len(s.addrs) || seen.Overlaps > 0 {
			t.Errorf("the kernels saw %v", seen)
		}
		s.wantServed(standby)

		standby.Stop()
		if routes, links := standby.BulkRoutes(), standby.VipdLinks(); len(routes)+len(links) > 0 || len(tables(standby)) > 0 {
			t.Errorf("a stop left the routes %v, the links %v and the tables %v", routes, links, tables(standby))
		}
	})
}

// The standby's probes come from 0.0.0.0 or ::, and only the holder's kernel can answer them.
func TestAStalledDaemonServesUntilItsLeaseEnds(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l).withShortLease()
		holder, standby := s.start()
		s.undisturbed(holder, func() {
			holder.Freeze()
			s.wantServed(holder)
			lab.Consistently(t, 3*300*time.Millisecond, "the standby to hold nothing", func() bool { return len(standby.Held()) == 0 })
		})
		observer := l.Observe(s.addrs...)
		s.waitHolds(standby)
		for _, addr := range s.addrs {
			if looksLocal(holder, addr) {
				t.Fatalf("%s is still local after its lease; the routes are %v", addr, holder.BulkRoutes())
			}
		}
		s.wantServed(standby)

		// A renewal is long overdue now, and an expired IPv6 route is still there to be renewed.
		holder.Thaw()
		holder.WaitStatus("the new holder", func(st lab.Status) bool { return st.Holder(s.addrs[0]) == standby.Name })
		lab.Eventually(t, "the expired routes to go", func() bool { return len(holder.BulkRoutes()) == 0 })
		if seen := observer.Stop(); seen.Moves != len(s.addrs) || seen.Overlaps > 0 {
			t.Errorf("the kernels saw %v", seen)
		}
	})
}

func TestRestartsLoseNothing(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l).withShortLease()
		holder, _ := s.start()
		s.undisturbed(holder, func() {
			holder.Restart()
			holder.Kill()
			holder.Start()
			lab.Consistently(t, shortLease+time.Second/2, "the routes to be renewed", func() bool { return slices.Equal(holder.Held(), s.addrs) })
		})
		s.waitForm(holder, true)
		s.wantServed(holder)

		holder.Kill()
		if r := holder.Run(lab.Binary(t), "remove-rules", "--socket", holder.Socket, "--config", holder.ConfigPath); r.Code != 0 {
			t.Fatal(r)
		}
		if routes, links := holder.BulkRoutes(), holder.VipdLinks(); len(routes)+len(links) > 0 || len(tables(holder)) > 0 {
			t.Errorf("remove-rules left the routes %v, the links %v and the tables %v", routes, links, tables(holder))
		}
	})
}

func TestWhatIsRemovedIsPutBack(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l)
		s.hosts = s.hosts[:1] // a standby may rightly take what it finds gone
		s.configure(s.hosts, true, "")
		holder := s.hosts[0]
		holder.Start()
		s.waitHolds(holder)
		eth0 := holder.Link(0)
		faults := []func(){
			func() { holder.RemoveBulkRoute(holder.BulkRoutes()[0]) },
			func() { holder.Nftables((*nftables.Conn).FlushRuleset) },
			func() { eth0.Delete(); eth0.Create() },
		}
		if s.addrs[0].Is4() {
			leaseLink := func() netlink.Link { return holder.VipdLinks()[0] }
			faults = append(faults, func() { must(t, holder.Netlink().LinkDel(leaseLink())) }, func() {
				addrs, err := holder.Netlink().AddrList(leaseLink(), netlink.FAMILY_V4)
				must(t, err)
				must(t, holder.Netlink().AddrDel(leaseLink(), &addrs[0]))
			}, func() {
				// This one would keep the routes for ever.
				foreign, _ := netlink.ParseAddr("169.254.1.1/16")
				must(t, holder.Netlink().AddrAdd(leaseLink(), foreign))
				lab.Eventually(t, "the foreign address to go", func() bool { return !holder.Holds(toAddr(foreign.IP)) })
			})
		}
		for _, fault := range faults {
			fault()
			s.waitForm(holder, true)
			s.wantServed(holder)
		}
	})
}

func TestAReloadChangesTheFormInPlace(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l)
		holder, standby := s.start()
		s.undisturbed(holder, func() {
			for _, bulk := range []bool{false, true} {
				s.configure(lab.Hosts{holder}, bulk, "")
				holder.MustVipd("reload")
				s.waitForm(holder, bulk)
				s.wantServed(holder)
			}
		})

		// The hosts' files now differ, and handovers work both ways.
		s.configure(lab.Hosts{standby}, false, "")
		standby.MustVipd("reload")
		lab.Eventually(t, "the standby to drop what bulk needs", func() bool { return len(standby.VipdLinks())+len(tables(standby)) == 0 })
		stream := s.client.Stream(s.addrs[5])
		stream.WaitServedBy(holder)
		stream.Lap()
		holder.MustVipd("move", "many", "--to", standby.Name)
		s.waitForm(standby, false)
		holder.MustVipd("move", "many", "--to", holder.Name)
		s.waitForm(holder, true)
		stream.WaitServedBy(holder)
		if traffic := stream.Stop(); traffic.Lost > 0 {
			t.Errorf("the client saw %v", traffic)
		}
	})
}

func TestAPrefixIsSplitWithNoLoss(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l)
		holder, _ := s.start()
		all, leaving := s.addrs, s.addrs[6]
		s.addrs = slices.Delete(slices.Clone(all), 6, 7)
		s.undisturbed(holder, func() {
			s.configure(s.hosts, true, "")
			for _, h := range s.hosts {
				h.MustVipd("reload")
			}
			s.waitHolds(holder)
		})
		if looksLocal(holder, leaving) {
			t.Errorf("%s has left the file, and is still local", leaving)
		}
	})
}
