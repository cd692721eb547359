package netif

import (
	"errors"
	"fmt"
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
	list := func() (links []election.Link) {
		h.must(h.Do(func() (err error) {
			links, _, err = m.List()
			return err
		}))
		return links
	}

	for i := range maxGuests {
		guest := netlink.NewVeth(netlink.NewLinkAttrs())
		guest.Name, guest.PeerName = fmt.Sprint("near", i), fmt.Sprint("far", i)
		h.must(h.Netlink().LinkAdd(guest))
	}
	h.must(read())
	if list(); !m.overflowed || !m.last.crowded {
		t.Fatalf("overflowed: %t, crowded: %t", m.overflowed, m.last.crowded)
	}
	h.must(h.Netlink().LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "late"}}))
	for err == nil {
		err = read()
	}
	if !errors.Is(err, unix.EAGAIN) {
		t.Fatal(err)
	}
	if !slices.ContainsFunc(list(), func(l election.Link) bool { return l.Name == "late" }) {
		t.Error("the link is not listed")
	}
}
