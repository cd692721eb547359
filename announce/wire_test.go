package announce

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"vipd/election"
	"vipd/internal/lab"
)

// The wire's tasks open sockets of their own, so it runs in the namespace of the
// isolated test program, and these tests take turns.
func TestMain(m *testing.M) { lab.Main(m) }

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// addLink adds a link and raises it, until the test ends.
func addLink(t *testing.T, l netlink.Link) netlink.Link {
	t.Helper()
	must(t, netlink.LinkAdd(l), netlink.LinkSetUp(l))
	l, err := netlink.LinkByIndex(l.Attrs().Index)
	must(t, err)
	t.Cleanup(func() { _ = netlink.LinkDel(l) })
	return l
}

// cable joins this namespace to a host, whose end is named like ours.
func cable(t *testing.T, name string, bridge int, to *lab.Host, addrs ...netip.Addr) (near, far netlink.Link) {
	t.Helper()
	veth := netlink.NewVeth(netlink.LinkAttrs{Name: name, MasterIndex: bridge})
	veth.PeerName, veth.PeerNamespace = name, netlink.NsFd(to.Namespace())
	near = addLink(t, veth)
	far, err := to.Netlink().LinkByName(name)
	must(t, err)
	must(t, to.Netlink().LinkSetUp(far))
	for _, a := range addrs {
		must(t, to.Netlink().AddrAdd(far, &netlink.Addr{IPNet: &net.IPNet{IP: a.AsSlice(), Mask: net.CIDRMask(a.BitLen(), a.BitLen())}}))
	}
	return near, far
}

func wireOn(t *testing.T, l netlink.Link) *Wire {
	t.Helper()
	w := New()
	t.Cleanup(w.Close)
	link := election.Link{Index: l.Attrs().Index, Name: l.Attrs().Name, MACs: []election.MAC{election.MAC(l.Attrs().HardwareAddr)}}
	must(t, w.Update([]election.LinkView{{Link: link, Families: [2]bool{true, true}}}, election.NewSet(vip4, vip6)))
	return w
}

// firstAnswer sends a probe until it is answered.
func firstAnswer(t *testing.T, w *Wire, probe election.Frame) (answer election.Frame) {
	t.Helper()
	lab.Eventually(t, "an answer for "+probe.Addr.String(), func() bool {
		w.Send(probe)
		for len(w.Unicast) > 0 && answer.Addr != probe.Addr {
			answer = (<-w.Unicast).(election.Heard).Frame
		}
		return answer.Addr == probe.Addr
	})
	return answer
}

func TestKernelsAnswerBids(t *testing.T) {
	near, far := cable(t, "wire0", 0, lab.Single(t), vip4, vip6)
	w, link := wireOn(t, near), near.Attrs().Index
	for _, vip := range []netip.Addr{vip4, vip6} {
		want := election.Frame{Kind: election.Answer, Link: link, Addr: vip, Peer: election.MAC(far.Attrs().HardwareAddr)}
		if got := firstAnswer(t, w, election.Frame{Kind: election.Probe, Link: link, Addr: vip, Bid: true}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	if len(w.bridges) > 0 {
		t.Error("a wire with no bridge follows one")
	}
}

func TestFirstFrameOfAMachineHasItsBridgePort(t *testing.T) {
	for _, on := range []string{"bridge", "macvlan"} {
		t.Run(on, func(t *testing.T) {
			host := lab.Single(t)
			link := addLink(t, &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0", HardwareAddr: ourMAC[:]}})
			bridge := link.Attrs().Index
			if on == "macvlan" {
				link = addLink(t, &netlink.Macvlan{LinkAttrs: netlink.LinkAttrs{Name: "mv0", ParentIndex: bridge}})
			}
			uplink, beyond := cable(t, "uplink", bridge, host)
			tap, guest := cable(t, "tap", bridge, host)
			// portOf announces from a MAC, behind the port whose far end is given.
			var w *Wire
			portOf := func(far netlink.Link, mac election.MAC, vip netip.Addr) int {
				b, to := encodeFrame(t, election.Frame{Kind: election.Announcement, Addr: vip}, station{mac: mac})
				kind := map[bool][]byte{true: {0x08, 0x06}, false: {0x86, 0xdd}}[vip.Is4()]
				for range 100 { // a new port takes a moment to forward
					(&lab.Link{Host: host, Index: far.Attrs().Index}).Inject(slices.Concat(to[:], mac[:], kind, b))
					for waiting := true; waiting; {
						select {
						case e := <-w.Broadcast:
							if f := e.(election.Heard).Frame; f.Peer == mac && f.Addr == vip {
								return f.Port
							}
						case <-time.After(300 * time.Millisecond):
							waiting = false
						}
					}
				}
				t.Fatalf("%v is not heard", mac)
				return 0
			}
			want := func(what string, got, port int) {
				t.Helper()
				if got != port {
					t.Errorf("%s: port %d, want %d", what, got, port)
				}
			}

			w = wireOn(t, link)
			for i := range 200 {
				mac := election.MAC{6, 0, 0, 0, 0, byte(i)}
				want("a new machine", portOf(beyond, mac, []netip.Addr{vip4, vip6}[i%2]), uplink.Attrs().Index)
			}
			moved := election.MAC{6, 0, 0, 0, 0, 1}
			want("a machine that has moved", portOf(guest, moved, vip4), tap.Attrs().Index)

			w = wireOn(t, link)
			want("a machine that the bridge knew before", portOf(guest, moved, vip6), tap.Attrs().Index)

			// So much news comes unread that the kernel drops some.
			var frames [][]byte
			for i := range 5000 {
				frames = append(frames, slices.Concat(ourMAC[:], []byte{6, 1, 0, 0, byte(i >> 8), byte(i), 0x88, 0xb5}, make([]byte, 46)))
			}
			w.bridges[bridge].mu.Lock()
			(&lab.Link{Host: host, Index: beyond.Attrs().Index}).Inject(frames...)
			w.bridges[bridge].mu.Unlock()
			lab.Within(t, relistForMissing/2, "the last of a flood of machines to have its port", func() bool {
				return portOf(beyond, election.MAC(frames[len(frames)-1][6:]), vip4) == uplink.Attrs().Index
			})

			must(t, netlink.LinkSetLearning(tap, false))
			want("a machine behind a port that does not learn", portOf(guest, theirMAC, vip4), election.UnknownPort)
		})
	}
}

func TestPortInABridgeThatFiltersVLANs(t *testing.T) {
	table := forwarding{}
	want := func(vlan uint16, port int) {
		t.Helper()
		if got := table.portOf(theirMAC, vlan); got != port {
			t.Errorf("in VLAN %d of %v: port %d, want %d", vlan, table, got, port)
		}
	}
	table.apply(fdbChange{mac: theirMAC, place: place{vlan: 1, port: 5}})
	want(0, 5)
	table.apply(fdbChange{mac: theirMAC, place: place{vlan: 7, port: 6}})
	want(7, 6)
	want(0, election.UnknownPort)
	table.apply(fdbChange{mac: theirMAC, place: place{vlan: 1}, gone: true})
	want(0, 6)
	table.apply(fdbChange{mac: theirMAC, place: place{vlan: 7}, gone: true})
	want(7, election.UnknownPort)
}

func TestGroupsAreBoundedAndLeft(t *testing.T) {
	near, _ := cable(t, "wire0", 0, lab.Single(t))
	w := wireOn(t, near)
	// The link's own address is in a group too, which ends like its random MAC.
	unlikeMAC := ^near.Attrs().HardwareAddr[3]
	joined := func() int {
		groups, err := os.ReadFile("/proc/net/igmp6")
		must(t, err)
		return strings.Count(string(groups), fmt.Sprintf("ff0200000000000000000001ff%02x", unlikeMAC))
	}
	lab.Eventually(t, "the groups to be joined", func() bool {
		for i, a := 0, netip.MustParseAddr(fmt.Sprintf("2001:db8::%x:0", unlikeMAC)); i < 4096; i, a = i+1, a.Next() {
			w.Send(election.Frame{Kind: election.Probe, Link: near.Attrs().Index, Addr: a})
		}
		return joined() >= maxGroups
	})
	most := 0
	lab.Eventually(t, "the groups to be left", func() bool {
		most = max(most, joined())
		return joined() == 0
	})
	if most > maxGroups {
		t.Errorf("%d groups were joined", most)
	}
}
