//go:build soak

package chaos

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

// trait is a property of a kind of fault.
type trait uint

const (
	// onSwitch faults all end together, when the switch is healed.
	onSwitch trait = 1 << iota
	// onDaemon faults need the host's daemon to themselves.
	onDaemon
	// endsDaemon faults never hit the longRunning host.
	endsDaemon
	// disconnects says that the segment is not connected, so each part may have a holder.
	disconnects
	// slows says that the host cannot finish a handover or a heal meanwhile.
	slows
	// causesHandovers says that handovers may follow, even if only to bring a together group back to one host.
	causesHandovers
)

type kind struct {
	name   string
	traits trait
	// start begins the fault. It returns what ends it, unless that is the switch's heal.
	start func(s *site, f *fault) (repair func())
}

// fault is one kind of fault on one host. A split and a one-way path use other too.
type fault struct {
	kind
	host, other  *lab.Host
	delay        time.Duration // after the fault before it
	began, ended time.Time
	repair       func()
}

func (f *fault) is(t trait) bool { return f.traits&t != 0 }

func (f *fault) String() string {
	if f.name == split || f.name == oneWay {
		return fmt.Sprintf("%s %s,%s", f.name, f.host, f.other)
	}
	return fmt.Sprintf("%s %s", f.name, f.host)
}

// between reports whether the fault lies on or between the two hosts.
func (f *fault) between(a, b *lab.Host) bool {
	hit := func(h *lab.Host) bool { return h == f.host || h == f.other && (f.name == split || f.name == oneWay) }
	switch f.name {
	case split:
		return hit(a) != hit(b)
	case firewallAll:
		return true
	}
	return hit(a) || hit(b)
}

const (
	split       = "split"
	oneWay      = "one-way path"
	firewallAll = "gossip firewall everywhere"
	reboot      = "reboot"
	drain       = "drain"
)

// simple makes a kind's start of two methods of a host.
func simple(start, repair func(*lab.Host)) func(*site, *fault) func() {
	return func(_ *site, f *fault) func() {
		start(f.host)
		if repair == nil {
			return nil
		}
		return func() { repair(f.host) }
	}
}

var kinds = []kind{
	{"cut", onSwitch | disconnects | causesHandovers, simple((*lab.Host).Cut, nil)},
	{"carrier loss", onSwitch | disconnects | causesHandovers, simple(func(h *lab.Host) { h.Link(0).Unplug() }, nil)},
	{"mute link", onSwitch | disconnects | causesHandovers, simple((*lab.Host).Mute, nil)},
	{"deaf link", onSwitch | disconnects | causesHandovers, simple((*lab.Host).Deafen, nil)},
	{oneWay, onSwitch | disconnects | causesHandovers, func(s *site, f *fault) func() { s.Drop(f.host, f.other); return nil }},
	{split, onSwitch | disconnects | causesHandovers, func(s *site, f *fault) func() { s.Split(lab.Hosts{f.host, f.other, s.roamer}); return nil }},
	{"20% loss", onSwitch, simple(func(h *lab.Host) { h.Loss(20) }, nil)},
	{"gossip firewall", slows, simple(func(h *lab.Host) { lab.Hosts{h}.BlockGossip() }, (*lab.Host).Unblock)},
	{firewallAll, slows, func(s *site, _ *fault) func() { s.hosts.BlockGossip(); return s.hosts.Unblock }},
	{"removed addresses", 0, simple(removeAddresses, nil)},
	{"stall", onDaemon | slows, simple((*lab.Host).Freeze, (*lab.Host).Thaw)},
	{"kill", onDaemon | endsDaemon | slows, simple((*lab.Host).Kill, (*lab.Host).Start)},
	{"restart", onDaemon | endsDaemon | slows, simple((*lab.Host).Restart, nil)},
	{"stop", onDaemon | endsDaemon | causesHandovers, simple((*lab.Host).Stop, (*lab.Host).Start)},
	{reboot, onDaemon | endsDaemon | causesHandovers, simple((*lab.Host).PowerOff, (*lab.Host).PowerOn)},
	{"reload", onDaemon | causesHandovers, func(s *site, f *fault) func() {
		reload := func(spread []netip.Addr) {
			f.host.Configure(s.config(spread))
			f.host.Signal(unix.SIGHUP)
		}
		reload(s.spread[:len(s.spread)/2])
		return func() { reload(s.spread) }
	}},
	{drain, onDaemon | causesHandovers, func(s *site, f *fault) func() {
		// During other faults, it can be correct to refuse a drain.
		command := f.host.Spawn(lab.Binary(s.t), "drain", "--socket", f.host.Socket)
		return func() {
			command.Wait()
			f.host.MustVipd("resume")
		}
	}},
}

// rebalance comes between faults, and is judged like one.
var rebalance = kind{"rebalance", causesHandovers, simple(func(h *lab.Host) { h.MustVipd("rebalance") }, nil)}

func removeAddresses(h *lab.Host) {
	for _, a := range h.Held() {
		if entry, ok := h.Lookup(a); ok {
			// It fails only if the address has just left by itself.
			_ = h.Netlink().AddrDel(h.Link(0).Device(), &netlink.Addr{IPNet: entry.IPNet})
		}
	}
}

// episode is one fault, or a few that overlap.
type episode struct {
	site   *site
	number int
	faults []*fault
	length time.Duration // for which all the faults last
	order  []int         // in which they end

	before   map[netip.Addr]lab.Hosts
	recovery time.Duration
}

// plan draws an episode. It depends on the seed alone.
func (s *site) plan(most int) *episode {
	between := func(low, high time.Duration) time.Duration {
		return (low + time.Duration(s.rand.Int64N(int64(high-low)))).Round(time.Millisecond)
	}
	e := &episode{site: s, length: between(100*time.Millisecond, 1300*time.Millisecond)}
	if s.rand.IntN(3) == 0 {
		// This is longer than the lease, and than the wait of a holder that is cut off.
		e.length = between(lease, lease+1500*time.Millisecond)
	}
	for count := min(most, []int{1, 1, 1, 2, 2, 3}[s.rand.IntN(6)]); len(e.faults) < count; {
		pick := s.rand.Perm(len(s.hosts))
		f := &fault{kind: kinds[s.rand.IntN(len(kinds))], host: s.hosts[pick[0]], other: s.hosts[pick[1]]}
		clashes := slices.ContainsFunc(e.faults, func(g *fault) bool {
			return g.host == f.host && g.is(onDaemon) && f.is(onDaemon) || g.name == split && f.name == split
		})
		if clashes || f.is(endsDaemon) && f.host == s.longRunning {
			continue
		}
		if len(e.faults) > 0 {
			f.delay = between(0, 400*time.Millisecond)
		}
		e.faults = append(e.faults, f)
	}
	e.order = s.rand.Perm(len(e.faults))
	return e
}

func (e *episode) run() {
	for _, f := range e.faults {
		time.Sleep(f.delay)
		f.began = time.Now()
		if f.repair = f.start(e.site, f); f.repair == nil && !f.is(onSwitch) {
			f.ended = time.Now()
		}
	}
	if slices.ContainsFunc(e.faults, func(f *fault) bool { return f.ended.IsZero() }) {
		time.Sleep(e.length)
	}
	// A drain ends last, since its command waits for the other hosts.
	for _, drains := range []bool{false, true} {
		for _, i := range e.order {
			if f := e.faults[i]; f.ended.IsZero() && (f.name == drain) == drains {
				e.end(f)
			}
		}
	}
}

func (e *episode) end(f *fault) {
	// Powering a host on repairs its link, which would change the other faults.
	if f.is(onSwitch) || f.name == reboot {
		e.site.Heal()
		for _, g := range e.faults {
			if g.is(onSwitch) && g.ended.IsZero() {
				g.ended = time.Now()
			}
		}
	}
	if f.repair != nil {
		f.repair()
		f.ended = time.Now()
	}
}

func (e *episode) String() string {
	return fmt.Sprintf("fault %d, %v for %v", e.number, e.faults, e.length)
}

func (e *episode) timeline() string {
	lines := make([]string, len(e.faults))
	for i, f := range e.faults {
		lines[i] = fmt.Sprintf("%s to %s: %v", f.began.Format(clock), f.ended.Format(clock), f)
	}
	return strings.Join(lines, "\n")
}
