package netif

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	rtnetlink "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/hold"
	"vipd/internal/problem"
)

// VirtualMACs is the stage of holding that puts addresses on their MACs. It stands around the
// Addresses stage. For a binding with a virtual MAC it makes a macvlan, and gives that stage
// the same address on the macvlan. All other bindings pass through.
type VirtualMACs struct {
	Keeping
	addresses *Addresses
	links     map[macOnLink]*macvlan
}

// macvlan is the link of one virtual MAC, and what is held on it.
type macvlan struct {
	netlink.Link
	held map[election.Binding]bool
	// renewedIPv6 is when an IPv6 address on it was last written.
	renewedIPv6 time.Time
}

// reportsLast is how long a macvlan may still draw the clients after that. Linux then sends two MLD
// reports, each up to three ticks later. The rest is for the next holder's reminder.
const reportsLast = 80 * time.Millisecond

func (v *macvlan) holdsAny(test func(election.Binding) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(v.held)), test)
}

func isIPv4(b election.Binding) bool { return b.Prefix.Addr().Is4() }
func isIPv6(b election.Binding) bool { return b.Prefix.Addr().Is6() }

func macOf(b election.Binding) macOnLink { return macOnLink{b.Link, b.MAC} }

func hasVirtualMAC(b election.Binding) bool { return !b.MAC.IsZero() }

// NewVirtualMACs returns a stage that has not yet touched the kernel.
func NewVirtualMACs(k Keeping, addresses *Addresses) *VirtualMACs {
	return &VirtualMACs{Keeping: k, addresses: addresses, links: map[macOnLink]*macvlan{}}
}

// kernelLink is the index of the link that has b's address.
func (s *VirtualMACs) kernelLink(b election.Binding) int {
	if v := s.links[macOf(b)]; v != nil {
		return v.Attrs().Index
	}
	return b.Link
}

// Holds reports whether the kernel had b at the last look.
func (s *VirtualMACs) Holds(b election.Binding) bool {
	return s.addresses.ours[election.Binding{Prefix: b.Prefix, Link: s.kernelLink(b)}]
}

// translation maps bindings as the kernel has them to the same as the election knows them.
type translation map[election.Binding]election.Binding

// inKernel translates a set. A binding whose macvlan is gone has no link, and so is not held.
func (s *VirtualMACs) inKernel(set []election.Binding) ([]election.Binding, translation) {
	if !slices.ContainsFunc(set, hasVirtualMAC) {
		return set, nil
	}
	out, back := slices.Clone(set), translation{}
	for i, b := range set {
		if hasVirtualMAC(b) {
			out[i] = election.Binding{Prefix: b.Prefix}
			if v := s.links[macOf(b)]; v != nil {
				out[i].Link = v.Attrs().Index
			}
			back[out[i]] = b
		}
	}
	return out, back
}

func (t translation) undo(set []election.Binding) []election.Binding {
	if t == nil {
		return set
	}
	out := slices.Clone(set)
	for i, b := range set {
		if original, translated := t[b]; translated {
			out[i] = original
		}
	}
	return out
}

// translatedNext takes results about translated bindings.
type translatedNext struct {
	stage *VirtualMACs
	back  translation
	next  hold.Next
}

func (n translatedNext) Wanted(batch []election.Binding) []election.Binding {
	wanted, _ := n.stage.inKernel(n.next.Wanted(n.back.undo(batch)))
	return wanted
}

func (n translatedNext) Ready(batch []election.Binding) { n.next.Ready(n.back.undo(batch)) }

func (n translatedNext) Refuse(batch []election.Binding, cause error) {
	refused := n.back.undo(batch)
	n.stage.Release(refused) // the election orders the removal too, and that reports a failure
	n.next.Refuse(refused, cause)
}

// Adopt takes over the macvlans of an earlier process, and deletes those with no address left.
func (s *VirtualMACs) Adopt(set []election.Binding) error {
	all, err := listMacvlans(s.Monitor.mark)
	if err != nil {
		return err
	}
	for _, l := range all {
		if at, ours := virtualMACOf(l, s.Monitor.mark); ours {
			s.links[at] = &macvlan{Link: l, held: map[election.Binding]bool{}}
			s.Monitor.holdMore()
		}
	}
	for _, b := range set {
		if v := s.links[macOf(b)]; v != nil {
			v.held[b] = true
		}
	}
	s.report(s.deleteUnused())
	translated, _ := s.inKernel(set)
	return s.addresses.Adopt(translated)
}

// Acquire makes the macvlans of a batch just before its addresses. A macvlan that is up may
// send a frame, and so draw the clients.
func (s *VirtualMACs) Acquire(ctx context.Context, set []election.Binding, lease time.Duration, next hold.Next) {
	if !slices.ContainsFunc(set, hasVirtualMAC) {
		s.addresses.Acquire(ctx, set, lease, next)
		return
	}
	s.Monitor.holdMore()
	for part := range slices.Chunk(set, hold.BatchSize) {
		if ctx.Err() != nil {
			return
		}
		part = next.Wanted(part)
		failed := s.prepare(part, lease)
		ready := slices.DeleteFunc(slices.Clone(part), func(b election.Binding) bool { return slices.Contains(failed.Set, b) })
		if len(failed.Set) > 0 {
			s.Release(failed.Set)
			next.Refuse(failed.Set, failed.Cause)
		}
		translated, back := s.inKernel(ready)
		s.addresses.Acquire(ctx, translated, lease, translatedNext{s, back, next})
	}
}

// prepare brings up the macvlans of a batch.
func (s *VirtualMACs) prepare(batch []election.Binding, lease time.Duration) (failed hold.Failure) {
	byMAC := map[macOnLink][]election.Binding{}
	for _, b := range batch {
		if hasVirtualMAC(b) {
			byMAC[macOf(b)] = append(byMAC[macOf(b)], b)
		}
	}
	// All are made before any comes up, so that as little time as possible passes from then on.
	for _, step := range []func(macOnLink, []election.Binding) error{
		s.create,
		func(at macOnLink, _ []election.Binding) error { return s.bringUp(s.links[at], lease) },
	} {
		for at, set := range byMAC {
			err := step(at, set)
			if s.Progress(); err != nil {
				failed.Set, failed.Cause = append(failed.Set, set...), err
				delete(byMAC, at)
			}
		}
	}
	return failed
}

// create makes and tunes the macvlan for a set, unless it is there already.
func (s *VirtualMACs) create(at macOnLink, set []election.Binding) error {
	parent, err := netlink.LinkByIndex(at.parent)
	if err != nil {
		return err
	}
	v := s.links[at]
	if v == nil || !exists(v) {
		l, err := addMacvlan(parent, at.mac, s.Monitor.mark)
		if err != nil {
			return err
		}
		v = &macvlan{Link: l, held: map[election.Binding]bool{}}
		s.links[at] = v
	}
	for _, b := range set {
		v.held[b] = true
	}
	if err := s.tune(v, parent); err != nil {
		s.report(err) // it may still serve most clients
	}
	return nil
}

func (s *VirtualMACs) bringUp(v *macvlan, lease time.Duration) error {
	if err := netlink.LinkSetUp(v); err != nil {
		return fmt.Errorf("bring up the macvlan for %s: %v", v.Attrs().HardwareAddr, err) //nolint:errorlint // a bare errno would not say what failed
	}
	return s.leaseLinkLocal(v, lease)
}

func exists(l netlink.Link) bool {
	_, err := netlink.LinkByIndex(l.Attrs().Index)
	return !errors.As(err, new(netlink.LinkNotFoundError))
}

func (s *VirtualMACs) tune(v *macvlan, parent netlink.Link) error {
	return tuneMacvlan(s.Log, v.Attrs().Name, parent.Attrs().Name, v.holdsAny(isIPv4), v.holdsAny(isIPv6))
}

// leaseLinkLocal gives a macvlan that has an IPv6 subnet to itself a link-local address. Without
// one, Linux does not ask for the neighbours to which it forwards.
func (s *VirtualMACs) leaseLinkLocal(v *macvlan, lease time.Duration) error {
	bringsSubnet6 := func(b election.Binding) bool { return isIPv6(b) && bringsRoutableSubnet(b) }
	if !v.holdsAny(bringsSubnet6) {
		return nil
	}
	addr := linkLocalOf(election.MAC(v.Attrs().HardwareAddr))
	b := election.Binding{Prefix: netip.PrefixFrom(addr, addr.BitLen()), Link: v.Attrs().Index}
	const unmarked = 0 // or it would be taken for a virtual address
	msg, err := addressRequest(unix.RTM_NEWADDR, rtnetlink.Create|rtnetlink.Replace, b, unmarked, lease, 0)
	if err == nil {
		_, err = s.addresses.conn.Execute(msg)
	}
	return err
}

// Renew renews the addresses. Once a round it also looks after the macvlans.
func (s *VirtualMACs) Renew(r hold.Renewal) hold.Failure {
	if r.First && len(s.links) > 0 {
		errs := []error{s.restore()}
		for _, v := range s.links {
			errs = append(errs, ignoreGone(s.leaseLinkLocal(v, r.Lease)))
		}
		s.report(errors.Join(errs...))
	}
	translated := r
	var back translation
	translated.Set, back = s.inKernel(r.Set)
	failed := s.addresses.Renew(translated)
	for _, b := range back {
		if v := s.links[macOf(b)]; v != nil && isIPv6(b) {
			v.renewedIPv6 = time.Now()
		}
	}
	failed.Set = back.undo(failed.Set)
	return failed
}

// Verify undoes what other programs have done to the macvlans, and then checks the addresses.
func (s *VirtualMACs) Verify() {
	if len(s.links) > 0 {
		s.report(s.restore())
	}
	s.addresses.Verify()
}

// restore puts the macvlans' settings back, and brings them up. udev applies its own settings
// to each new link, and keepalived resets those of the link beneath when it stops. A macvlan
// that is gone has taken its addresses with it, so it is made again when they are put back.
func (s *VirtualMACs) restore() error {
	all, err := listMacvlans(s.Monitor.mark)
	if err != nil {
		return err
	}
	now := linkSet(newStack(all).byIndex)
	errs := []error{now.fetchParents(s.addresses.conn), s.deleteUnused()}
	for at, v := range s.links {
		l, parent := now[v.Attrs().Index], now[at.parent]
		if l == nil || parent == nil || len(v.held) == 0 {
			continue
		}
		v.Link = l
		errs = append(errs, s.tune(v, parent))
		if l.Attrs().RawFlags&unix.IFF_UP == 0 {
			errs = append(errs, ignoreGone(netlink.LinkSetUp(l)))
		}
		s.Progress()
	}
	return errors.Join(errs...)
}

// awaitReports waits just after a renewal, so that the clients which a report draws back are still served.
func (s *VirtualMACs) awaitReports(set []election.Binding) {
	for _, b := range set {
		if v := s.links[macOf(b)]; v != nil {
			time.Sleep(reportsLast - time.Since(v.renewedIPv6))
		}
	}
}

// Release first deletes the macvlans that are left with no address. Otherwise each would
// say that it leaves the address's multicast group, and so draw the clients back.
func (s *VirtualMACs) Release(set []election.Binding) hold.Failure {
	s.awaitReports(set)
	translated, back := s.inKernel(set)
	for _, b := range set {
		if v := s.links[macOf(b)]; v != nil {
			delete(v.held, b)
		}
	}
	if back != nil {
		if err := s.deleteUnused(); err != nil || len(s.links) == 0 {
			s.report(err)
		}
		s.Progress()
	}
	failed := s.addresses.Release(translated)
	failed.Set = back.undo(failed.Set)
	return failed
}

func (s *VirtualMACs) deleteUnused() error {
	unused := func(_ macOnLink, v *macvlan) bool { return len(v.held) == 0 }
	var links []netlink.Link
	for at, v := range s.links {
		if unused(at, v) {
			links = append(links, v.Link)
		}
	}
	if err := deleteLinks(links, s.Monitor.mark); err != nil {
		return fmt.Errorf("delete a macvlan: %w", err)
	}
	maps.DeleteFunc(s.links, unused)
	return nil
}

// report shows the first cause of err in status.
func (s *VirtualMACs) report(err error) {
	if err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		err = errors.New("a virtual MAC may serve badly: " + first)
	}
	s.Problems.Set(problem.VirtualMACFailed, err)
}
