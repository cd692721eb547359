package large

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/internal/lab"
	"vipd/internal/nlbatch"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	metricsPort = 9947
	lease       = 3 * time.Second
)

type host struct {
	*lab.Host
	t     *testing.T
	vip   netip.Addr
	lease time.Duration // if not the usual one
}

// newHost has a second link, for the routes of others.
func newHost(t *testing.T, l *lab.Lab) host {
	return host{Host: l.Host("a", l.LAN, l.Segment()), t: t, vip: l.Addr(10)}
}

func (h host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// configure gives the host's one group more keys.
func (h host) configure(keys string) {
	h.Configure(lab.Config{Lease: cmp.Or(h.lease, lease), Body: fmt.Sprintf("metrics: {listen: %d}\ngroups:\n  web: {addresses: [%q], %s}", metricsPort, h.vip, keys)})
}

func (h host) start(keys string) {
	h.configure(keys)
	h.Start()
	h.Lab().WaitHolder(h.vip)
}

// cost is what the daemon has used. Only cpu depends on the machine's load.
type cost struct {
	// read counts the bytes of the kernel's news and of streamed tables. Any other listing allocates.
	read, allocated int
	cpu             time.Duration
}

func (h host) cost() (c cost) {
	h.t.Helper()
	c.allocated = int(h.Counter(metricsPort, "go_memstats_alloc_bytes_total"))
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", h.Daemon().PID()))
	h.must(err)
	_, err = fmt.Sscanf(string(text), "rchar: %d", &c.read)
	h.must(err)
	var used unix.Timespec
	const wholeProcess = 2 // CPUCLOCK_SCHED
	h.must(unix.ClockGettime(int32(^h.Daemon().PID()<<3|wholeProcess), &used))
	c.cpu = time.Duration(used.Nano())
	return c
}

func (h host) peakMemory() string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", h.Daemon().PID()))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	figure, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(figure)
}

func (h host) costOf(work func()) cost {
	h.t.Helper()
	before := h.cost()
	work()
	after := h.cost()
	return cost{after.read - before.read, after.allocated - before.allocated, after.cpu - before.cpu}
}

// settle waits until the daemon has done the listings of its start.
func (h host) settle() {
	h.t.Helper()
	lab.Eventually(h.t, "the metrics", func() bool {
		conn, err := h.DialContext(h.t.Context(), "tcp", fmt.Sprint("127.0.0.1:", metricsPort))
		return err == nil && conn.Close() == nil
	})
	lab.Eventually(h.t, "the daemon to be quiet", func() bool {
		return h.costOf(func() { time.Sleep(500 * time.Millisecond) }).read < 20_000
	})
}

func (h host) wantCheap(what string, read, allocated int, work func()) {
	h.t.Helper()
	c := h.costOf(work)
	h.t.Logf("%s: read %d KiB, allocated %d KiB, CPU %v, peak memory %s", what, c.read>>10, c.allocated>>10, c.cpu.Round(time.Millisecond), h.peakMemory())
	if c.read > read || c.allocated > allocated {
		h.t.Errorf("%s may read %d KiB and allocate %d KiB", what, read>>10, allocated>>10)
	}
}

// learnRoutes adds or replaces n routes through a router on the second link, as a routing daemon does.
func (h host) learnRoutes(n, router int) {
	h.t.Helper()
	via, requests := h.Link(1).Segment.Addr(router), make([]nlbatch.Request, n)
	for i := range requests {
		header := []byte{unix.AF_INET, 24, 0, 0, unix.RT_TABLE_MAIN, unix.RTPROT_BGP, 0, unix.RTN_UNICAST, 0, 0, 0, 0}
		dst := []byte{byte(10 + i>>16), byte(i >> 8), byte(i), 0}
		if via.Is6() {
			header[0], header[1], dst = unix.AF_INET6, 48, append([]byte{0x3f, 0xff, 0}, append(dst, make([]byte, 9)...)...)
		}
		body := append(header, nl.NewRtAttr(unix.RTA_DST, dst).Serialize()...)
		body = append(body, nl.NewRtAttr(unix.RTA_GATEWAY, via.AsSlice()).Serialize()...)
		requests[i] = nlbatch.Request{Type: unix.RTM_NEWROUTE, Flags: unix.NLM_F_CREATE | unix.NLM_F_REPLACE, Body: body}
	}
	h.must(h.Do(func() error {
		results, err := nlbatch.Send(unix.NETLINK_ROUTE, requests)
		for _, r := range results {
			if r.Err != nil {
				return r.Err
			}
		}
		return err
	}))
}

// addGuest adds a veth with both ends up, and the first in a bridge unless that is 0.
func (h host) addGuest(name string, bridge int) netlink.Link {
	h.t.Helper()
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MasterIndex, attrs.Flags = name, bridge, net.FlagUp
	attrs.NumRxQueues, attrs.NumTxQueues = 1, 1
	near := netlink.NewVeth(attrs)
	near.PeerName = name + "-far"
	h.must(h.Netlink().LinkAdd(near))
	far, err := h.Netlink().LinkByName(near.PeerName)
	h.must(err)
	h.must(h.Netlink().LinkSetUp(far))
	return near
}

func (h host) addGuests(n, bridge int) {
	h.t.Helper()
	for i := range n {
		h.addGuest(fmt.Sprint("g", i), bridge)
	}
}

// churn has guests come and go, so slowly that the daemon could list after each change.
func (h host) churn(n, bridge int) {
	h.t.Helper()
	for range n {
		guest := h.addGuest("pod", bridge)
		time.Sleep(50 * time.Millisecond)
		h.must(h.Netlink().LinkDel(guest))
	}
}

func (h host) addBridge(name string) int {
	h.t.Helper()
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: name}}
	bridge.HardwareAddr = net.HardwareAddr{2, 0, 0, 0, 0xb, 1} // or it would take a new guest's, now and then
	h.must(errors.Join(h.Netlink().LinkAdd(bridge), h.Netlink().LinkSetUp(bridge)))
	return bridge.Index
}

func network(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
