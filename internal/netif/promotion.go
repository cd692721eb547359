package netif

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	links "github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/sysctl"
)

// The first IPv4 address of a subnet on a link is its primary, and the rest are
// secondaries. When the primary goes, Linux either removes them too or promotes
// one. To promote, it deletes their local routes and the subnet's route and then
// adds them again, and packets that come meanwhile are lost. So for that moment
// vipd adds routes that stand in for them.
//
// A local route makes the host answer for an address, so a stand-in must not
// outlive a crash. Each names the departing address as its source, which a copy on
// a short lease, its anchor, keeps alive through the promotion. When that ends, the
// kernel drops the routes that name it. It does so only in the main table.

const (
	// standInProtocol is not among those of linux/rtnetlink.h.
	standInProtocol = 119
	standInLease    = time.Second
)

// bringsSubnet reports whether b can be a primary or a secondary.
func bringsSubnet(b election.Binding) bool {
	return b.Prefix.Addr().Is4() && !b.Prefix.IsSingleIP()
}

func subnetOf(b election.Binding) election.Binding {
	b.Prefix = b.Prefix.Masked()
	return b
}

// protectSecondaries keeps the first IPv4 address of a subnet from taking the
// others with it when it goes. Only addresses that bring their own subnet need this.
func (s *Addresses) protectSecondaries(all []election.Binding) {
	done := map[int]bool{}
	for _, b := range all {
		if !bringsSubnet(b) || done[b.Link] {
			continue
		}
		done[b.Link] = true
		link, err := links.LinkByIndex(b.Link)
		if err != nil {
			continue // the add will fail, and say so
		}
		if err := sysctl.Set(s.log, "ipv4/conf/"+link.Attrs().Name+"/promote_secondaries", "1"); err != nil {
			s.log.Warn("cannot set a sysctl", "error", err)
		}
	}
}

// primariesAmong maps each primary that is going to our secondaries that stay.
func primariesAmong(going []election.Binding, ours []address) map[election.Binding][]election.Binding {
	goes := make(map[election.Binding]bool, len(going))
	for _, b := range going {
		goes[b] = true
	}
	ours = slices.DeleteFunc(ours, func(a address) bool { return !bringsSubnet(a.Binding) })
	staying := map[election.Binding][]election.Binding{} // by subnet
	for _, a := range ours {
		if !goes[a.Binding] {
			staying[subnetOf(a.Binding)] = append(staying[subnetOf(a.Binding)], a.Binding)
		}
	}
	primaries := map[election.Binding][]election.Binding{}
	for _, a := range ours {
		if goes[a.Binding] && a.flags&unix.IFA_F_SECONDARY == 0 {
			primaries[a.Binding] = staying[subnetOf(a.Binding)]
		}
	}
	return primaries
}

// removePrimary removes b. If the stand-ins are refused, as on a link in a VRF,
// b goes all the same.
func (s *Addresses) removePrimary(b election.Binding, staying []election.Binding) error {
	if len(staying) == 0 {
		return s.removeOne(b)
	}
	anchor, err := s.addAnchor(b)
	if err != nil {
		return s.removeOne(b)
	}
	s.addStandIns(staying, b.Prefix.Addr())
	err = s.removeOne(b)
	s.dropStandIns(staying)
	s.dropAnchor(anchor)
	return err
}

// addAnchor adds b's address once more, with another length and no route to a subnet.
func (s *Addresses) addAnchor(b election.Binding) (anchor election.Binding, err error) {
	bits := 32
	if b.Prefix.IsSingleIP() {
		bits = 31
	}
	anchor = election.Binding{Prefix: netip.PrefixFrom(b.Prefix.Addr(), bits), Link: b.Link}
	msg, err := addressRequest(unix.RTM_NEWADDR, netlink.Create|netlink.Excl, anchor, s.mark, standInLease, unix.IFA_F_NOPREFIXROUTE)
	if err == nil {
		_, err = s.conn.Execute(msg)
	}
	return anchor, err
}

func (s *Addresses) dropAnchor(anchor election.Binding) {
	if err := s.request(unix.RTM_DELADDR, 0, anchor, 0); err != nil {
		s.log.Debug("cannot remove an anchor; it ends in a second", "address", anchor.Prefix, "error", err)
	}
}

func (s *Addresses) addStandIns(of []election.Binding, source netip.Addr) {
	for _, r := range standIns(of, s.mark) {
		r.source = source
		if err := r.send(s.conn, unix.RTM_NEWROUTE, netlink.Create, 0); err != nil {
			s.log.Debug("cannot add a stand-in route", "to", r.dst, "error", err)
			return
		}
		s.progress()
	}
}

func (s *Addresses) dropStandIns(of []election.Binding) {
	for _, r := range standIns(of, s.mark) {
		if err := r.send(s.conn, unix.RTM_DELROUTE, 0, 0); err != nil && !errors.Is(err, unix.ESRCH) {
			s.log.Warn("cannot remove a stand-in route", "to", r.dst, "error", err)
		}
		s.progress()
	}
}

// standIns lists a local route for each address that brings its subnet, and a
// route to each such subnet. Their metric puts them behind the kernel's own.
func standIns(of []election.Binding, mark Mark) (routes []route) {
	seen := map[election.Binding]bool{}
	for _, b := range of {
		if !bringsSubnet(b) {
			continue
		}
		r := route{proto: standInProtocol, metric: 2 * uint32(mark), path: pathBy(b.Link, netip.Addr{})}
		if subnet := subnetOf(b); !seen[subnet] {
			seen[subnet] = true
			r.dst, r.scope = subnet.Prefix, unix.RT_SCOPE_LINK
			routes = append(routes, r)
		}
		r.dst, r.scope, r.local = netip.PrefixFrom(b.Prefix.Addr(), 32), unix.RT_SCOPE_HOST, true
		routes = append(routes, r)
	}
	return routes
}
