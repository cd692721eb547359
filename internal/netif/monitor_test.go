package netif

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/lab"
	"vipd/internal/nldump"
)

func TestALinkThatComesWhileTheMonitorCatchesUpIsListed(t *testing.T) {
	t.Parallel()
	h := newTwoLinks(t, lab.New(t, lab.IPv4))
	var m *Monitor
	h.must(h.Do(func() (err error) {
		m, err = Subscribe(testMark)
		return err
	}))
	defer m.conn.Close()
	raw, err := m.conn.SyscallConn()
	h.must(errors.Join(err, m.conn.SetReadBuffer(1)))
	buffer := make([]byte, nldump.BufferSize)
	read := func() (err error) {
		h.must(raw.Control(func(fd uintptr) { err = m.readNews(fd, buffer) }))
		return err
	}

	for i := range maxGuests {
		guest := netlink.NewVeth(netlink.NewLinkAttrs())
		guest.Name, guest.PeerName = fmt.Sprint("near", i), fmt.Sprint("far", i)
		h.must(h.Netlink().LinkAdd(guest))
	}
	h.must(read())
	if h.listBy(m); !m.overflowed || !m.last.crowded {
		t.Fatalf("overflowed: %t, crowded: %t", m.overflowed, m.last.crowded)
	}
	h.must(h.Netlink().LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "late"}}))
	for err == nil {
		err = read()
	}
	if !errors.Is(err, unix.EAGAIN) {
		t.Fatal(err)
	}
	if !slices.ContainsFunc(h.listBy(m), func(l election.Link) bool { return l.Name == "late" }) {
		t.Error("the link is not listed")
	}
}

func TestALargeTableIsReadAtOnceWhenOneOfTwoLinksOnASubnetFails(t *testing.T) {
	t.Parallel()
	h := newTwoLinks(t, lab.New(t, lab.IPv4))
	for i := range manyRoutes {
		h.must(h.Netlink().RouteAdd(h.route(netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), 32), 1, 1)))
	}
	h.must(errors.Join(h.Netlink().RouteAdd(h.route(h.subnet, 0, 100)), h.Netlink().RouteAdd(h.route(h.subnet, 1, 200))))
	m := &Monitor{mark: testMark, last: new(listing)}
	h.listBy(m)

	inTable := h.route(h.subnet, 1, 100)
	inTable.Table = 1007
	h.must(errors.Join(h.Netlink().RouteAdd(inTable), h.Netlink().LinkSetDown(h.Link(0).Device())))
	if !slices.ContainsFunc(h.listBy(m), func(l election.Link) bool { return l.Index == h.Link(1).Index && l.OwnTable }) {
		t.Error("the other link is listed without its table, so its addresses would move")
	}
}

func (h twoLinks) listBy(m *Monitor) (links []election.Link) {
	h.must(h.Do(func() (err error) {
		links, _, err = m.List()
		return err
	}))
	return links
}

func TestABridgeIsNewsOnlyWhenItChanges(t *testing.T) {
	t.Parallel()
	h := newTwoLinks(t, lab.New(t, lab.IPv4))
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}}
	h.must(h.Netlink().LinkAdd(bridge))
	m := &Monitor{Links: make(chan struct{}, 1), last: new(listing), bridges: map[int]string{}}
	for _, step := range []struct {
		what   string
		change func() error
		isNews bool
	}{
		{"its first message", func() error { return nil }, true},
		{"the same again", func() error { return nil }, false},
		{"a new MAC", func() error { return h.Netlink().LinkSetHardwareAddr(bridge, []byte{2, 0, 0, 0, 0, 9}) }, true},
		{"coming up", func() error { return h.Netlink().LinkSetUp(bridge) }, true},
		{"the same after an overflow", func() error { m.lostNews(); return nil }, true},
	} {
		h.must(step.change())
		h.must(h.Do(func() error {
			return nldump.Each(nldump.Request{Family: unix.NETLINK_ROUTE, Type: unix.RTM_GETLINK, Body: linkRequest(0)}, func(msg nldump.Message) bool {
				if linkMessage(msg.Body).index() == bridge.Index {
					m.hearLink(msg)
				}
				return true
			})
		}))
		if heard := len(m.Links) > 0; heard != step.isNews {
			t.Errorf("%s is news: %t", step.what, heard)
		} else if heard {
			<-m.Links
		}
	}
}
