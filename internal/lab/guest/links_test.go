//go:build vm

package guest

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestVMBondChangesItsActiveMember(t *testing.T) { testBond(t, "none", "", "bond0") }

func TestVMBondChangesItsMAC(t *testing.T) { testBond(t, "active", "", "bond0") }

func TestVMBondUnderABridgeChangesItsActiveMember(t *testing.T) {
	testBond(t, "none", "ip link add br0 up type bridge forward_delay 0; ip link set bond0 master br0", "br0")
}

// testBond gives the holder a bond, runs stack, and puts the host's address on top.
func testBond(t *testing.T, failOverMAC, stack, top string) {
	eachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		holder, standby, client, vip := l.Host("a", l.LAN, l.LAN), l.Host("b"), l.Client(), l.Addr(10)
		// With num_grat_arp 0 the kernel announces nothing, so what is seen is vipd's.
		sh(t, holder, `ip link add bond0 type bond mode active-backup miimon 100 num_grat_arp 0 fail_over_mac %s
			ip link set bond0 up
			for member in eth0 eth1; do
				ip addr flush dev $member; ip link set $member down; ip link set $member master bond0
			done
			%s
			ip addr add %s dev %s`, failOverMAC, stack, netip.PrefixFrom(holder.Addr(), l.LAN.Subnet().Bits()), top)
		serve(lab.Hosts{holder, standby}, vip)
		stream, observer, sniffer := client.StreamEvery(vip, rate), l.Observe(vip), client.Sniff()
		announcements := func() []lab.Frame { return sniffer.Frames(func(f lab.Frame) bool { return f.Announces(vip) }) }
		lab.Consistently(t, time.Second, "the holder is quiet", func() bool { return len(announcements()) == 0 })

		began := time.Now()
		holder.Link(0).Unplug()
		lab.Within(t, 2*failover, "an announcement", func() bool { return len(announcements()) > 0 })
		time.Sleep(repeatsEnd)

		t.Logf("announced %v after the member lost its carrier, %d times in all",
			announcements()[0].At.Sub(began).Round(time.Millisecond), len(announcements()))
		device, err := holder.Netlink().LinkByName(top)
		if err != nil {
			t.Fatal(err)
		}
		mac := device.Attrs().HardwareAddr
		if failOverMAC == "active" && !slices.Equal(mac, holder.Link(1).MAC) {
			t.Errorf("the bond has MAC %s, want that of its second member", mac)
		}
		if got := client.Neighbours()[vip]; !slices.Equal(got, mac) {
			t.Errorf("the client's cache has %s, want %s", got, mac)
		}
		wantOutageUnder(t, stream.Stop(), failover)
		wantNoChange(t, observer.Stop())
	})
}

func TestVMVLANIsDeadWhileGossipWorks(t *testing.T) {
	eachFamily(t, func(t *testing.T, l *lab.Lab) {
		const id = 7
		hosts, client, tagged := l.Hosts("a", "b", "c"), l.Client(), l.Segment()
		addVLANs(t, l, tagged, id)
		vip, old := tagged.Addr(10), hosts[0]
		serve(hosts, vip)
		stream := client.StreamEvery(vip, rate)

		old.Link(0).DropVLAN(id)
		next := stream.WaitServedBy(hosts.Without(old)...)
		lab.Eventually(t, "the old holder to let go", func() bool { return !old.Holds(vip) })

		wantOutageUnder(t, stream.Stop(), 4*failover)
		next.WaitStatus("all alive, and why the old holder is out", func(s lab.Status) bool {
			return s.Alive() == len(hosts) && s.Warns("on "+old.Name, "nobody answers on front")
		})
	})
}

func TestVMVirtualMACOnAVLAN(t *testing.T) {
	eachFamily(t, func(t *testing.T, l *lab.Lab) {
		hosts, client, tagged := l.Hosts("a", "b"), l.Client(), l.Segment()
		const mac = "00:00:5e:00:01:33"
		vip := tagged.Addr(10)
		addVLANs(t, l, tagged, 7)
		sh(t, client, "ip neighbour add %s lladdr %s dev front", vip, mac)
		hosts.Configure(lab.Config{Peers: hosts, Failover: failover, Body: lab.Group("web", vip) + "    mac: " + mac})
		hosts.Start()
		hosts.WaitJoined()
		old := client.WaitServed(vip)
		stream := client.StreamEvery(vip, rate)
		old.MustVipd("drain")
		stream.WaitServedBy(hosts.Without(old)...)
		wantOutageUnder(t, stream.Stop(), failover)
	})
}

// addVLANs gives each machine a link named front. The segment only lends its subnet.
func addVLANs(t *testing.T, l *lab.Lab, tagged *lab.Segment, id int) {
	t.Helper()
	for i, h := range l.Machines() {
		sh(t, h, "ip link add link eth0 name front up type vlan id %d; ip addr add %s dev front",
			id, netip.PrefixFrom(tagged.Addr(11+i), tagged.Subnet().Bits()))
	}
}
