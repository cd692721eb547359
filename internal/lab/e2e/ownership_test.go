package e2e

import (
	"net"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

func TestAddressOfAnotherMachineIsNotTaken(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(l, lab.Config{Lease: 2 * time.Second}, "a", "b", "c")
		stranger := l.Host("stranger")
		stranger.Link(0).AddAddr(netip.PrefixFrom(s.vip, l.LAN.Subnet().Bits()))
		stream, observer := s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip)

		s.hosts.Start()
		for _, h := range s.hosts {
			h.WaitStatus("the stranger's MAC", func(status lab.Status) bool {
				return status.Warns(s.vip.String(), stranger.MAC().String())
			})
		}
		time.Sleep(6 * time.Second) // a member's MAC would have stopped blocking by now
		wantNoChange(t, observer.Stop())
		wantNoLoss(t, stream.Lap())

		stranger.Link(0).RemoveAddr(s.vip)
		stream.WaitServedBy(s.hosts...)
	})
}

func TestMembersOwnAddressIsLeftAlone(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		hosts, vip := l.Hosts("a", "b", "c"), l.Addr(10)
		owner := hosts[1]
		own := owner.Addr()
		before, _ := owner.Lookup(own)
		hosts.Configure(lab.Config{Peers: hosts, Lease: 2 * time.Second, Body: lab.Group("web", vip, own)})
		observer := l.Observe(own)

		hosts.Start()
		l.WaitHolder(vip)
		for _, h := range hosts {
			h.WaitStatus("a warning", func(s lab.Status) bool { return s.Warns(own.String()) })
		}
		owner.Restart()
		hosts.WaitJoined()
		owner.Cut() // nothing answers for the address now
		time.Sleep(quietPeriod)
		owner.Heal()
		hosts.WaitJoined()
		hosts.Stop()

		wantNoChange(t, observer.Stop())
		if after, _ := owner.Lookup(own); !reflect.DeepEqual(after, before) {
			t.Errorf("the address went from\n%#v to\n%#v", before, after)
		}
	})
}

func TestHolderKeepsSpeakingFromItsOwnAddress(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		far := l.Segment()
		l.Gateway(l.LAN, far)
		// The holder is not among the peers, so it must work out its gossip address.
		// The virtual address is the closer match for the peer's, so IPv6 would choose it.
		peer, holder, remote, vip := l.Host("peer"), l.Host("holder"), l.Client(far), l.Addr(10)
		hosts := lab.Hosts{peer, holder}
		body := lab.Group("web", vip) + "    role: lb"
		peer.Configure(lab.Config{Peers: lab.Hosts{peer}, Body: body})
		holder.Configure(lab.Config{Peers: lab.Hosts{peer}, Role: "lb", Body: body})
		sniffer := peer.Sniff()
		hosts.Start()
		waitAgreed(hosts, vip)
		holder.Restart() // now the address is there before the daemon
		waitAgreed(hosts, vip)

		for _, target := range (lab.Hosts{peer, remote}) {
			conn, err := holder.DialContext(t.Context(), "udp", netip.AddrPortFrom(target.Addr(), lab.EchoPort).String())
			if err != nil {
				t.Fatal(err)
			}
			if source := conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr(); source != holder.Addr() {
				t.Errorf("traffic to %s comes from %s", target, source)
			}
			_ = conn.Close()
		}

		gossip := sniffer.Frames(func(f lab.Frame) bool {
			return !f.Outgoing && (f.SrcPort == lab.GossipPort || f.DstPort == lab.GossipPort)
		})
		if len(gossip) == 0 || slices.ContainsFunc(gossip, func(f lab.Frame) bool { return f.From != holder.Addr() }) {
			t.Errorf("of %d gossip frames, not all came from %s", len(gossip), holder.Addr())
		}
		if got := peer.Status().Member("holder").Address; got != holder.Addr().String() {
			t.Errorf("the holder is known as %s", got)
		}

		// Linux lists the newest IPv6 address of a scope first, so tools must skip
		// deprecated ones, as the kernel's own choice of a source does.
		entries := holder.KernelAddrs()
		first := entries[slices.IndexFunc(entries, func(a netlink.Addr) bool {
			return a.IP.IsGlobalUnicast() && (vip.Is4() || a.Flags&unix.IFA_F_DEPRECATED == 0)
		})]
		if !first.IP.Equal(holder.Addr().AsSlice()) {
			t.Errorf("the link's first address is %s", first.IP)
		}
	})
}
