// Package lab builds networks of test hosts from network namespaces, runs the
// real vipd on them, breaks things, and reports what clients and kernels saw.
//
//	func TestMain(m *testing.M) { lab.Main(m) }
//
//	func TestFailover(t *testing.T) {
//		lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
//			vip, hosts, client := l.Addr(10), l.Hosts("a", "b", "c"), l.Client()
//			hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", vip)})
//			hosts.Start()
//			old := l.WaitHolder(vip)
//			stream := client.Stream(vip)
//			old.Cut()
//			stream.WaitServedBy(hosts.Without(old)...)
//			t.Log(stream.Stop())
//		})
//	}
//
// Labs share nothing, so many can run at once. A method that returns no error
// fails the test instead, and so belongs on the test's goroutine. After a
// failure the lab prints what it did and what each process wrote.
package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/nftables"
)

// Family says which IP versions a lab's hosts have addresses in.
type Family string

// The families. In a Dual lab, Addr methods give the IPv4 address.
const (
	IPv4 Family = "IPv4"
	IPv6 Family = "IPv6"
	Dual Family = "dual"
)

// Each machine has a number, which ends its address on every segment. The
// numbers 2 to 10 are free for virtual addresses; so are 100 to 199 in a lab of
// under 90 hosts, and all from 1000 in a wide lab.
const (
	gatewayNumber = 1
	firstHost     = 11
	firstClient   = 200
)

// Lab is a switch and the machines plugged into it.
type Lab struct {
	Family Family
	// LAN is the first segment: 192.0.2.0/24 and 2001:db8::/64.
	LAN *Segment

	t      T
	dir    string
	fabric *namespace // holds the bridges
	filter *nftables.Conn

	segments       []*Segment
	hosts, clients int
	lateCarriers   bool
	ports          int

	mu        sync.Mutex // guards the fields below, and the faults on links
	machines  Hosts
	observers []*Observer
	timeline  []string
	// The longest that a full queue, and that delay lines, may hold a frame on its way.
	queueTime, lineTime time.Duration
}

// New makes an empty lab, which lasts until the test ends.
func New(t T, family Family) *Lab {
	t.Helper()
	return newLab(t, family, netip.MustParsePrefix("192.0.2.0/24"))
}

// NewWide is New with 198.18.0.0/16 on the LAN, for thousands of addresses.
func NewWide(t T, family Family) *Lab {
	t.Helper()
	return newLab(t, family, netip.MustParsePrefix("198.18.0.0/16"))
}

// Single gives a unit test one host, with eth0 up in both families.
func Single(t T) *Host {
	t.Helper()
	return New(t, Dual).Host("a")
}

// Pair gives a unit test two hosts that reach each other on eth0 in both families.
func Pair(t T) (a, b *Host) {
	t.Helper()
	l := New(t, Dual)
	return l.Host("a"), l.Host("b")
}

// EachFamily runs story in an IPv4 lab and in an IPv6 lab, in parallel with
// each other and with other tests. It calls t.Parallel.
func EachFamily(t *testing.T, story func(*testing.T, *Lab)) {
	t.Parallel()
	for _, family := range []Family{IPv4, IPv6} {
		t.Run(string(family), func(t *testing.T) {
			t.Parallel()
			story(t, New(t, family))
		})
	}
}

// BothFamilies is EachFamily for a story that mostly waits: its two labs take
// only one of the places that go test's -parallel allows.
func BothFamilies(t *testing.T, story func(*testing.T, *Lab)) {
	t.Parallel()
	var running sync.WaitGroup
	for _, family := range []Family{IPv4, IPv6} {
		running.Go(func() {
			t.Run(string(family), func(t *testing.T) { story(t, New(t, family)) })
		})
	}
	running.Wait()
}

func newLab(t T, family Family, lan netip.Prefix) *Lab {
	t.Helper()
	if !isolated() {
		t.Fatalf("lab: call lab.Main from TestMain, or lab.Isolate from main")
	}
	l := &Lab{Family: family, t: t}
	t.Cleanup(l.close)

	var err error
	l.dir, err = os.MkdirTemp("", "")
	l.must(err, "make the lab's folder")
	l.fabric, err = newNamespace("switch")
	l.must(err, "make the switch")
	// The switch itself must be silent, and must not treat frames as IP packets.
	for key, value := range map[string]string{
		"net.ipv6.conf.default.disable_ipv6":  "1",
		"net.bridge.bridge-nf-call-iptables":  "0",
		"net.bridge.bridge-nf-call-ip6tables": "0",
		"net.bridge.bridge-nf-call-arptables": "0",
	} {
		if err := l.fabric.sysctl(key, value); !errors.Is(err, fs.ErrNotExist) {
			l.must(err, "set %s on the switch", key)
		}
	}
	// A lasting connection, because closing one waits for the kernel for
	// milliseconds, which would blur the moment of a fault.
	l.must(l.fabric.do(func() (err error) {
		l.filter, err = nftables.New(nftables.AsLasting())
		return err
	}), "open the switch's nftables")
	l.LAN = l.addSegment(lan)
	return l
}

// Addr returns the LAN's address number n.
func (l *Lab) Addr(n int) netip.Addr { return l.LAN.Addr(n) }

// Addrs returns count addresses of the LAN, from number first.
func (l *Lab) Addrs(first, count int) []netip.Addr {
	addrs := make([]netip.Addr, count)
	for i := range addrs {
		addrs[i] = l.Addr(first + i)
	}
	return addrs
}

// Machines returns every host, client and gateway so far.
func (l *Lab) Machines() Hosts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.machines)
}

// Holders returns the machines whose kernels have addr, cut off or not.
func (l *Lab) Holders(addr netip.Addr) Hosts {
	l.t.Helper()
	return slices.DeleteFunc(l.Machines(), func(h *Host) bool { return !h.Holds(addr) })
}

// WaitHolder waits until exactly one machine that is not cut off has addr.
func (l *Lab) WaitHolder(addr netip.Addr) *Host {
	l.t.Helper()
	return l.WaitPlacement(addr)[addr]
}

// WaitPlacement is WaitHolder for many addresses at once.
func (l *Lab) WaitPlacement(addrs ...netip.Addr) map[netip.Addr]*Host {
	l.t.Helper()
	placement := make(map[netip.Addr]*Host, len(addrs))
	var problem string
	placed := func() bool {
		holders := map[netip.Addr]Hosts{}
		for _, h := range l.Machines() {
			for _, addr := range h.Addresses() {
				if !h.CutOff(addr) {
					holders[addr] = append(holders[addr], h)
				}
			}
		}
		for _, addr := range addrs {
			if len(holders[addr]) != 1 {
				problem = fmt.Sprintf("%s to have one holder; it has %v", addr, holders[addr])
				return false
			}
			placement[addr] = holders[addr][0]
		}
		return true
	}
	if !poll(Patience, pollEvery, placed) {
		l.t.Fatalf("waited %v for %s", Patience, problem)
	}
	return placement
}

// transit is the longest that the lab has been asked to hold a frame on its way.
func (l *Lab) transit() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.queueTime + l.lineTime
}

// Notef adds a line to the timeline that is shown after a failure.
func (l *Lab) Notef(format string, args ...any) {
	line := time.Now().Format(clock) + " " + fmt.Sprintf(format, args...)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timeline = append(l.timeline, line)
}

const clock = "15:04:05.000"

func (l *Lab) must(err error, action string, args ...any) {
	l.t.Helper()
	if err != nil {
		l.t.Fatalf("lab: %s: %v", fmt.Sprintf(action, args...), err)
	}
}

func (l *Lab) close() {
	machines := l.Machines()
	// All stop before any dies, so that the logs do not end in a failover.
	for _, h := range machines {
		if h.daemon != nil && !h.daemon.Running() { // its log does not show a kill
			l.Notef("%s: had ended before the test did (%v)", h.daemon, h.daemon.cmd.ProcessState)
		}
		h.freezeAll()
	}
	for _, h := range machines {
		h.killAll()
		h.reportCrashes()
	}
	if l.t.Failed() {
		if len(l.timeline) > 0 {
			l.t.Logf("--- timeline\n%s", tail(strings.Join(l.timeline, "\n")))
		}
		for _, h := range machines {
			h.showOutput()
		}
	}
	for _, h := range machines {
		h.ns.close()
	}
	if l.filter != nil {
		_ = l.filter.CloseLasting()
	}
	if l.fabric != nil {
		l.fabric.close()
	}
	_ = os.RemoveAll(l.dir)
}

// tail keeps as much of a log as a person would read.
func tail(text string) string {
	const keep = 80
	lines := strings.Split(strings.TrimSpace(text), "\n")
	if cut := len(lines) - keep; cut > 0 {
		lines = append([]string{fmt.Sprintf("(%d earlier lines)", cut)}, lines[cut:]...)
	}
	return strings.Join(lines, "\n")
}
