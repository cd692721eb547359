package lab

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// chaseEvery is how often a chase looks at its link. A wake-up for each frame would
	// take a core from the daemon that is being timed.
	chaseEvery = 500 * time.Microsecond
	// chaseRetries is how many unanswered requests are repeated at each look. Each reply allows two more.
	chaseRetries = 4
)

// Chase is a client that follows many addresses to their new holders.
type Chase struct {
	client     *Host
	lost       *Host
	link, ping int // sockets

	unheard    map[netip.Addr]bool // not announced yet
	unanswered map[netip.Addr]bool
	asked      []netip.Addr // the oldest first
	lastReply  time.Time
}

// Chase points the host's cache at lost for the addresses, which are of the lab's
// family, and starts to listen. Then cause the failover, and call WaitReplies.
func (h *Host) Chase(lost *Host, addrs []netip.Addr) *Chase {
	l := h.lab
	l.t.Helper()
	c := &Chase{client: h, lost: lost, link: -1, ping: -1, unheard: map[netip.Addr]bool{}, unanswered: map[netip.Addr]bool{}}
	for _, addr := range addrs {
		c.unheard[addr], c.unanswered[addr] = true, true
		entry := &netlink.Neigh{LinkIndex: h.links[0].Index, IP: addr.AsSlice(), HardwareAddr: lost.MAC(), State: netlink.NUD_REACHABLE}
		l.must(h.Netlink().NeighSet(entry), "fill the cache of %s (net.ipv[46].neigh.default.gc_thresh3 must exceed %d)", h, len(addrs))
	}
	l.t.Cleanup(func() { _, _ = unix.Close(c.link), unix.Close(c.ping) })
	l.must(h.Do(c.open), "open the sockets of %s", h)
	return c
}

// open keeps the sockets out of Go's poller, which each frame would wake.
func (c *Chase) open() (err error) {
	const kind = unix.SOCK_RAW | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	domain, protocol := unix.AF_INET, unix.IPPROTO_ICMP
	if c.client.Addr().Is6() {
		domain, protocol = unix.AF_INET6, unix.IPPROTO_ICMPV6
	}
	if c.ping, err = unix.Socket(domain, kind, protocol); err != nil {
		return err
	}
	if c.link, err = unix.Socket(unix.AF_PACKET, kind, 0); err != nil {
		return err
	}
	growBuffers(c.link)
	// New IPv6 addresses bring thousands of MLD reports, which begin with a hop-by-hop header.
	noReports := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: 12},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.ETH_P_IPV6, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: 20},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.IPPROTO_HOPOPTS, Jf: 1},
		{Code: unix.BPF_RET},
		{Code: unix.BPF_RET, K: 128},
	}
	return errors.Join(
		unix.SetsockoptSockFprog(c.link, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(noReports)), Filter: &noReports[0]}),
		unix.SetsockoptInt(c.link, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.Bind(c.link, &unix.SockaddrLinklayer{Protocol: networkOrder(unix.ETH_P_ALL), Ifindex: c.client.links[0].Index}))
}

// WaitReplies returns the time when every address had replied from another host than the
// lost one. It pings an address when its announcement arrives, and again if that fails.
// The requests go where the client's own cache sends them, and a kernel answers.
func (c *Chase) WaitReplies() time.Time {
	t := c.client.lab.t
	t.Helper()
	for deadline, retries := time.Now().Add(Patience), chaseRetries; len(c.unanswered) > 0; {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for replies from %d addresses, of which %d were not announced", Patience, len(c.unanswered), len(c.unheard))
		}
		time.Sleep(chaseEvery)
		c.asked = slices.DeleteFunc(c.asked, func(a netip.Addr) bool { return !c.unanswered[a] })
		for _, addr := range c.asked[:min(retries, len(c.asked))] {
			c.ask(addr)
		}
		before := len(c.unanswered)
		c.hear()
		retries = chaseRetries + 2*(before-len(c.unanswered))
	}
	return c.lastReply
}

// hear handles the frames that have arrived.
func (c *Chase) hear() {
	buf := make([]byte, 128)
	for {
		n, err := unix.Read(c.link, buf)
		if err != nil {
			return
		}
		f := decode(buf[:n])
		addr := f.From
		if f.Kind == Advertisement {
			addr = f.Target
		}
		switch {
		case bytes.Equal(f.Src, c.lost.MAC()):
		case c.unheard[addr] && f.Announces(addr):
			delete(c.unheard, addr)
			c.asked = append(c.asked, addr)
			c.ask(addr)
		case c.unanswered[addr] && isEchoReply(f):
			delete(c.unanswered, addr)
			c.lastReply = time.Now()
		}
	}
}

// ask sends an echo request. One that cannot be sent is repeated like one that was lost.
func (c *Chase) ask(addr netip.Addr) {
	if addr.Is4() {
		_ = unix.Sendto(c.ping, []byte{8, 0, 0xf7, 0xff, 0, 0, 0, 0}, 0, &unix.SockaddrInet4{Addr: addr.As4()})
	} else {
		_ = unix.Sendto(c.ping, []byte{128, 0, 0, 0, 0, 0, 0, 0}, 0, &unix.SockaddrInet6{Addr: addr.As16()})
	}
}

func isEchoReply(f Frame) bool {
	packet := f.Data[14:]
	if f.From.Is4() {
		return f.Kind == OtherFrame && len(packet) > 20 && packet[9] == unix.IPPROTO_ICMP && packet[20] == 0
	}
	return len(packet) > 40 && packet[6] == unix.IPPROTO_ICMPV6 && packet[40] == 129
}
