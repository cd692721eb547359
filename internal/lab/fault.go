package lab

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// linkFaults is what is wrong with a link. The zero value is a working link.
type linkFaults struct {
	mute, deaf bool // the switch drops what the host sends; what it is sent
	unplugged  bool
	side       int     // frames pass only between links on one side
	loss       float64 // percent, in each direction
	unheard    []*Link // links whose frames do not reach this one
}

func (f linkFaults) cutOff() bool { return f.mute || f.deaf || f.unplugged }

// change edits faults, and tells the switch and the observers.
func (l *Lab) change(edit func()) {
	l.t.Helper()
	l.mu.Lock()
	observers := slices.Clone(l.observers)
	l.mu.Unlock()
	for _, o := range observers {
		o.catchUp()
	}
	l.mu.Lock()
	edit()
	err := l.programSwitch()
	l.mu.Unlock()
	l.must(err, "program the switch (it needs nftables for bridges)")
	for _, o := range observers {
		o.rewire()
	}
}

func (l *Lab) changeLinks(links []*Link, what string, edit func(*linkFaults)) {
	l.t.Helper()
	l.Notef("%v: %s", links, what)
	l.change(func() {
		for _, k := range links {
			edit(&k.faults)
		}
	})
}

func cut(f *linkFaults)    { f.mute, f.deaf = true, true }
func mute(f *linkFaults)   { f.mute = true }
func deafen(f *linkFaults) { f.deaf = true }

// Cut makes the link's switch port stop forwarding. The carrier stays up.
func (k *Link) Cut() { k.Host.lab.changeLinks([]*Link{k}, "cut", cut) }

// Mute drops all that the link sends. It still receives.
func (k *Link) Mute() { k.Host.lab.changeLinks([]*Link{k}, "mute", mute) }

// Deafen drops all that is sent to the link. It still sends.
func (k *Link) Deafen() { k.Host.lab.changeLinks([]*Link{k}, "deafen", deafen) }

// Cut cuts all the host's links.
func (h *Host) Cut() { h.lab.changeLinks(h.links, "cut", cut) }

// Mute mutes all the host's links.
func (h *Host) Mute() { h.lab.changeLinks(h.links, "mute", mute) }

// Deafen deafens all the host's links.
func (h *Host) Deafen() { h.lab.changeLinks(h.links, "deafen", deafen) }

// Loss drops that percentage of frames to and from the host, at random.
func (h *Host) Loss(percent float64) {
	h.lab.changeLinks(h.links, "random loss", func(f *linkFaults) { f.loss = percent })
}

// Unplug takes the link's carrier away.
func (k *Link) Unplug() {
	l := k.Host.lab
	l.t.Helper()
	l.changeLinks([]*Link{k}, "unplug", func(f *linkFaults) { f.unplugged = true })
	l.must(l.fabric.netlink.LinkSetDown(k.plug), "unplug %s", k)
}

// Heal repairs the link, and puts it on the first side of a split.
func (k *Link) Heal() { k.Host.lab.heal([]*Link{k}) }

// Heal repairs all the host's links.
func (h *Host) Heal() { h.lab.heal(h.links) }

// Heal repairs every link, split and loss. Firewalls stay.
func (l *Lab) Heal() {
	l.t.Helper()
	var links []*Link
	l.mu.Lock()
	for _, s := range l.segments {
		s.loss = 0
		links = append(links, s.links...)
	}
	l.mu.Unlock()
	l.heal(links)
}

func (l *Lab) heal(links []*Link) {
	l.t.Helper()
	var unplugged []*Link
	for _, k := range links {
		if k.currentFaults().unplugged {
			unplugged = append(unplugged, k)
		}
	}
	l.changeLinks(links, "heal", func(f *linkFaults) { *f = linkFaults{} })
	for _, k := range unplugged {
		l.must(l.fabric.netlink.LinkSetUp(k.plug), "plug in %s", k)
	}
}

func (k *Link) currentFaults() linkFaults {
	k.Host.lab.mu.Lock()
	defer k.Host.lab.mu.Unlock()
	return k.faults
}

// Split divides the network. Each set becomes a side, and all other machines form
// the first side. It replaces an earlier split.
func (l *Lab) Split(sides ...Hosts) {
	l.t.Helper()
	for _, s := range l.segments {
		s.Split(sides...)
	}
}

// Split does so on this segment alone.
func (s *Segment) Split(sides ...Hosts) {
	l := s.lab
	l.t.Helper()
	l.Notef("split off %v on %s", sides, s.Subnet())
	l.change(func() {
		for _, k := range s.links {
			k.faults.side = 1 + slices.IndexFunc(sides, func(side Hosts) bool { return slices.Contains(side, k.Host) })
		}
	})
}

// Drop loses every frame from one host to another, in that direction only,
// until the receiver is healed.
func (l *Lab) Drop(from, to *Host) {
	l.changeLinks(to.links, "drop frames from "+from.Name, func(f *linkFaults) {
		f.unheard = append(f.unheard, from.links...)
	})
}

// Loss drops that percentage of all frames at random, ARP and NDP included.
func (l *Lab) Loss(percent float64) {
	for _, s := range l.segments {
		s.Loss(percent)
	}
}

// Loss drops that percentage of the segment's frames at random. Each receiver
// of a broadcast loses it independently.
func (s *Segment) Loss(percent float64) {
	s.lab.Notef("%v%% loss on %s", percent, s.Subnet())
	s.lab.change(func() { s.loss = percent })
}

// CutOff reports whether the host's link for addr is cut, in either direction,
// or unplugged.
func (h *Host) CutOff(addr netip.Addr) bool { return h.LinkFor(addr).currentFaults().cutOff() }

// LinkFor returns the link on the subnet of addr, or else the first.
func (h *Host) LinkFor(addr netip.Addr) *Link {
	h.lab.mu.Lock()
	defer h.lab.mu.Unlock()
	return h.links[max(0, slices.IndexFunc(h.links, func(k *Link) bool { return k.Segment.contains(addr) }))]
}

// PowerOff silences the host at once, kills its programs, and wipes what a
// kernel forgets: other addresses than its own, what vipd has made, neighbours, nftables
// and tracked connections. The
// state folder stays, and so do sysctls and the test's own listeners.
func (h *Host) PowerOff() {
	l := h.lab
	l.t.Helper()
	l.changeLinks(h.links, "power off", cut)
	h.killAll()
	h.wipeHolding()
	for _, entry := range h.KernelAddrs() {
		leased := entry.Flags&unix.IFA_F_PERMANENT == 0
		if addr := toAddr(entry.IP); (addr.IsGlobalUnicast() || leased) && !h.owns(addr) {
			if err := h.Netlink().AddrDel(nil, &entry); !errors.Is(err, unix.EADDRNOTAVAIL) {
				l.must(err, "remove %s from %s", addr, h)
			}
		}
	}
	h.FlushNeighbours()
	h.FlushRuleset()
	l.must(h.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }), "empty the connection tracking of %s", h)
	runDir := filepath.Dir(h.Socket)
	l.must(errors.Join(os.RemoveAll(runDir), os.Mkdir(runDir, 0o755)), "empty %s", runDir)
}

// PowerOn repairs the host's links and starts vipd.
func (h *Host) PowerOn() {
	h.lab.t.Helper()
	h.Heal()
	h.Start()
}

// Reboot is PowerOff, then PowerOn at once.
func (h *Host) Reboot() {
	h.lab.t.Helper()
	h.PowerOff()
	h.PowerOn()
}
