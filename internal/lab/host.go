package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Host is a machine: a network namespace, a host name and a folder. It runs an
// echo server from the start, and vipd only once it is told to.
type Host struct {
	Name string
	// Dir is the host's own folder. It holds the three paths below.
	Dir                          string
	ConfigPath, Socket, StateDir string
	// Env is added to the environment of the programs that the host runs.
	Env []string
	// Binary is the vipd for the host's next start and commands. If it is empty,
	// that is the one under test.
	Binary string

	lab       *Lab
	number    int
	ns        *namespace
	links     []*Link    // appended to under lab.mu
	processes []*Process // guarded by lab.mu
	daemon    *Process
}

// Hosts is a set of hosts, in order.
type Hosts []*Host

// Host adds a host with a link on each of the segments, or on the LAN. The
// first host has address number 11, the next 12.
func (l *Lab) Host(name string, segments ...*Segment) *Host {
	l.t.Helper()
	l.hosts++
	if firstHost+l.hosts > firstClient {
		l.t.Fatalf("lab: more than %d hosts", firstClient-firstHost)
	}
	return l.addMachine(name, firstHost+l.hosts-1, segments)
}

// Hosts adds a host on the LAN for each name.
func (l *Lab) Hosts(names ...string) Hosts {
	l.t.Helper()
	hosts := make(Hosts, len(names))
	for i, name := range names {
		hosts[i] = l.Host(name)
	}
	return hosts
}

// Client adds a machine like Host does, but numbered from 200.
func (l *Lab) Client(segments ...*Segment) *Host {
	l.t.Helper()
	l.clients++
	name := "client"
	if l.clients > 1 {
		name = fmt.Sprint(name, l.clients)
	}
	return l.addMachine(name, firstClient+l.clients-1, segments)
}

func (l *Lab) addMachine(name string, number int, segments []*Segment) *Host {
	l.t.Helper()
	ns, err := newNamespace(name)
	l.must(err, "make the namespace of %s", name)
	dir := filepath.Join(l.dir, name)
	h := &Host{
		Name:       name,
		Dir:        dir,
		ConfigPath: filepath.Join(dir, "vipd.yaml"),
		Socket:     filepath.Join(dir, "run", "vipd.sock"),
		StateDir:   filepath.Join(dir, "state"),
		lab:        l,
		number:     number,
		ns:         ns,
	}
	l.mu.Lock()
	id := len(l.machines)
	l.machines = append(l.machines, h)
	l.mu.Unlock()
	// Observers tell by this id which kernel a notification came from.
	l.must(l.fabric.netlink.SetNetNsIdByFd(int(ns.net.Fd()), id), "number the namespace of %s", name)
	l.must(os.Mkdir(dir, 0o755), "make the folder of %s", name)
	l.must(os.Mkdir(filepath.Dir(h.Socket), 0o755), "make the folder of %s", name)

	for _, scope := range []string{"all", "default"} {
		// A new namespace copies the machine's IPv4 settings. Use the kernel's defaults.
		for _, key := range []string{"forwarding", "rp_filter", "arp_ignore", "arp_announce", "promote_secondaries"} {
			h.Sysctl("net.ipv4.conf."+scope+"."+key, "0")
		}
		h.Sysctl("net.ipv6.conf."+scope+".accept_dad", "0")
		h.Sysctl("net.ipv6.conf."+scope+".router_solicitations", "0")
	}
	if len(segments) == 0 {
		segments = []*Segment{l.LAN}
	}
	for _, s := range segments {
		h.Plug(s)
	}
	h.ServeEcho(EchoPort)
	return h
}

func (h *Host) String() string { return h.Name }

// Lab returns the lab that the host is in.
func (h *Host) Lab() *Lab { return h.lab }

// Link returns the host's link number i, named eth<i>.
func (h *Host) Link(i int) *Link { return h.links[i] }

// Addr returns the host's own address on eth0, in the lab's family.
func (h *Host) Addr() netip.Addr { return h.links[0].Addr() }

// Addr4 returns the host's own IPv4 address on eth0.
func (h *Host) Addr4() netip.Addr { return h.links[0].Addr4() }

// Addr6 returns the host's own IPv6 address on eth0.
func (h *Host) Addr6() netip.Addr { return h.links[0].Addr6() }

// MAC returns the hardware address that eth0 was given.
func (h *Host) MAC() net.HardwareAddr { return h.links[0].MAC }

// Do calls fn inside the host. Sockets that fn opens stay there; goroutines
// that it starts are outside. Any goroutine may call Do.
func (h *Host) Do(fn func() error) error { return h.ns.do(fn) }

// Netlink returns a routing handle on the host's kernel. The lab closes it.
func (h *Host) Netlink() *netlink.Handle { return h.ns.netlink }

// Namespace returns the descriptor of the host's network namespace.
func (h *Host) Namespace() int { return int(h.ns.net.Fd()) }

// SetHostname changes the name that programs on the host see.
func (h *Host) SetHostname(name string) {
	h.lab.t.Helper()
	h.lab.must(h.Do(func() error { return unix.Sethostname([]byte(name)) }), "rename %s", h)
}

// Sysctl sets a network setting, such as net.ipv4.ip_forward.
func (h *Host) Sysctl(key, value string) {
	h.lab.t.Helper()
	if !strings.HasPrefix(sysctlPath(key), "/proc/sys/net/") {
		h.lab.t.Fatalf("lab: %s would change the real machine", key)
	}
	h.lab.must(h.ns.sysctl(key, value), "set %s on %s", key, h)
}

// ReadSysctl returns a setting.
func (h *Host) ReadSysctl(key string) string {
	h.lab.t.Helper()
	var value []byte
	h.lab.must(h.Do(func() (err error) {
		value, err = os.ReadFile(sysctlPath(key))
		return err
	}), "read %s on %s", key, h)
	return strings.TrimSpace(string(value))
}

// Listen is net.Listen on the host, with no keepalives. The listener closes with the test.
func (h *Host) Listen(network, address string) (listener net.Listener) {
	h.lab.t.Helper()
	h.bind(func() (err error) {
		listener, err = listenQuietly(network, address)
		return err
	})
	h.lab.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// ListenUDP opens a UDP socket on the host. It closes with the test.
func (h *Host) ListenUDP(network, address string) *net.UDPConn {
	h.lab.t.Helper()
	var conn net.PacketConn
	h.bind(func() (err error) {
		conn, err = net.ListenPacket(network, address)
		return err
	})
	h.lab.t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.UDPConn)
}

// bind calls listen once its port is free. A socket that a test has closed can live on for a
// moment: a process that another test is just starting has a copy, until it runs its program.
func (h *Host) bind(listen func() error) {
	h.lab.t.Helper()
	var err error
	poll(Patience, pollEvery, func() bool {
		err = h.Do(listen)
		return !errors.Is(err, unix.EADDRINUSE)
	})
	h.lab.must(err, "listen on %s", h)
}

// DialContext connects from the host to a literal address, with no keepalives. It fits
// http.Transport, and any goroutine may call it.
func (h *Host) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.Do(func() error {
		conn, err = quietDialer().DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// KernelAddrs lists the host's addresses in the kernel's order.
func (h *Host) KernelAddrs() []netlink.Addr {
	h.lab.t.Helper()
	entries, err := h.listAddrs()
	h.lab.must(err, "list the addresses of %s", h)
	return entries
}

func (h *Host) listAddrs() ([]netlink.Addr, error) {
	return dump(func() ([]netlink.Addr, error) { return h.Netlink().AddrList(nil, netlink.FAMILY_ALL) })
}

// Addresses lists the host's addresses, bulk ones too, except for loopback and link-local ones.
func (h *Host) Addresses() []netip.Addr {
	h.lab.t.Helper()
	var addrs []netip.Addr
	for _, entry := range h.KernelAddrs() {
		if addr := toAddr(entry.IP); addr.IsGlobalUnicast() {
			addrs = append(addrs, addr)
		}
	}
	routes := h.workingBulkRoutes()
	if len(routes) == 0 {
		return addrs
	}
	for _, r := range routes {
		addrs = append(addrs, r.addrs()...)
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs) // for a moment, one may have two routes, or both forms
}

// Held lists the host's addresses that are not its own, sorted.
func (h *Host) Held() []netip.Addr {
	h.lab.t.Helper()
	held := slices.DeleteFunc(h.Addresses(), h.owns)
	slices.SortFunc(held, netip.Addr.Compare)
	return held
}

func (h *Host) owns(addr netip.Addr) bool {
	return slices.ContainsFunc(h.links, func(k *Link) bool { return addr == k.Addr4() || addr == k.Addr6() })
}

// Lookup returns the kernel's entry for addr, with its flags and lifetimes. That of a
// bulk address has only the address, and its route's link.
func (h *Host) Lookup(addr netip.Addr) (netlink.Addr, bool) {
	h.lab.t.Helper()
	for _, entry := range h.KernelAddrs() {
		if toAddr(entry.IP) == addr {
			return entry, true
		}
	}
	for _, r := range h.workingBulkRoutes() {
		if r.Prefix.Contains(addr) {
			return netlink.Addr{IPNet: toIPNet(netip.PrefixFrom(addr, addr.BitLen())), LinkIndex: r.Link}, true
		}
	}
	return netlink.Addr{}, false
}

// Holds reports whether the host's kernel has addr.
func (h *Host) Holds(addr netip.Addr) bool {
	h.lab.t.Helper()
	_, ok := h.Lookup(addr)
	return ok
}

// Neighbours returns the host's ARP and NDP caches, without unresolved entries.
func (h *Host) Neighbours() map[netip.Addr]net.HardwareAddr {
	h.lab.t.Helper()
	cache := map[netip.Addr]net.HardwareAddr{}
	for _, entry := range h.listNeighbours() {
		if len(entry.HardwareAddr) > 0 && entry.State&(netlink.NUD_FAILED|netlink.NUD_INCOMPLETE) == 0 {
			cache[toAddr(entry.IP)] = entry.HardwareAddr
		}
	}
	return cache
}

// PointsAt reports whether the host's cache sends addr to a link of holder.
func (h *Host) PointsAt(addr netip.Addr, holder *Host) bool {
	h.lab.t.Helper()
	mac := h.Neighbours()[addr]
	return slices.ContainsFunc(holder.links, func(k *Link) bool {
		return slices.Equal(mac, k.Device().Attrs().HardwareAddr)
	})
}

// FlushNeighbours empties the host's ARP and NDP caches.
func (h *Host) FlushNeighbours() {
	h.lab.t.Helper()
	for _, entry := range h.listNeighbours() {
		_ = h.Netlink().NeighDel(&entry) // it may have expired meanwhile
	}
}

func (h *Host) listNeighbours() []netlink.Neigh {
	h.lab.t.Helper()
	entries, err := dump(func() ([]netlink.Neigh, error) { return h.Netlink().NeighList(0, netlink.FAMILY_ALL) })
	h.lab.must(err, "list the neighbours of %s", h)
	return entries
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// Without returns the hosts except for the given ones.
func (hs Hosts) Without(others ...*Host) Hosts {
	return slices.DeleteFunc(slices.Clone(hs), func(h *Host) bool { return slices.Contains(others, h) })
}

// Named returns the host with that name, or nil.
func (hs Hosts) Named(name string) *Host {
	if i := slices.IndexFunc(hs, func(h *Host) bool { return h.Name == name }); i >= 0 {
		return hs[i]
	}
	return nil
}
