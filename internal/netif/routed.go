package netif

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/hold"
)

// remakePause bounds how often the route link is made again, for want of a carrier. Its
// addresses are away for a moment each time.
const remakePause = 10 * time.Second

// RoutedAddresses is the stage of holding that puts routed addresses on the route link. It stands
// around the VirtualMACs stage, and gives that the same addresses on the link. All other bindings
// pass through.
//
// The link is there for as long as the file has a routed group, so that a routing daemon knows it
// before its first route.
type RoutedAddresses struct {
	Keeping
	file  func() *config.Config
	inner *VirtualMACs

	link     int // 0 while there is none
	held     map[netip.Addr]bool
	lapsed   bool // an address has left the link without an order
	remadeAt time.Time
	failure  error // of the last look at the link
}

// NewRoutedAddresses returns a stage that has not yet touched the kernel. file gives the
// settings as they are at the time, and Verify applies a change of them.
func NewRoutedAddresses(k Keeping, inner *VirtualMACs, file func() *config.Config) *RoutedAddresses {
	return &RoutedAddresses{Keeping: k, file: file, inner: inner, held: map[netip.Addr]bool{}}
}

func isRouted(b election.Binding) bool { return b.Routed }

func routedBinding(a netip.Addr) election.Binding {
	return election.Binding{Prefix: netip.PrefixFrom(a, a.BitLen()), Routed: true}
}

// Holds reports whether the kernel had b at the last look.
func (s *RoutedAddresses) Holds(b election.Binding) bool { return s.inner.Holds(s.onLink(b)) }

func (s *RoutedAddresses) onLink(b election.Binding) election.Binding {
	if b.Routed {
		return election.Binding{Prefix: b.Prefix, Link: s.link}
	}
	return b
}

// inKernel translates a set. While there is no link, a routed binding has none, and so is not held.
func (s *RoutedAddresses) inKernel(set []election.Binding) ([]election.Binding, translation) {
	if !slices.ContainsFunc(set, isRouted) {
		return set, nil
	}
	out, back := make([]election.Binding, len(set)), make(translation, len(set))
	for i, b := range set {
		out[i] = s.onLink(b)
		back[out[i]] = b
	}
	return out, back
}

// routedNext takes results about bindings on the route link.
type routedNext struct {
	stage *RoutedAddresses
	back  translation
	next  hold.Next
}

func (n routedNext) Wanted(batch []election.Binding) []election.Binding {
	wanted := n.next.Wanted(n.back.undo(batch))
	if len(wanted) == len(batch) {
		return batch
	}
	return slices.DeleteFunc(slices.Clone(batch), func(b election.Binding) bool { return !slices.Contains(wanted, n.back[b]) })
}

func (n routedNext) Ready(batch []election.Binding) { n.next.Ready(n.back.undo(batch)) }

func (n routedNext) Refuse(batch []election.Binding, cause error) {
	n.next.Refuse(n.back.undo(batch), cause)
}

// Adopt takes over the link of an earlier process, or makes one, or deletes it.
func (s *RoutedAddresses) Adopt(set []election.Binding) error {
	l, err := findRouteLink(s.Monitor.mark)
	if err != nil {
		return err
	}
	s.use(l)
	if s.note(set); len(s.held) == 0 {
		// The kernel tells nobody of routes that end with a lease, so FRR may still export them.
		if err := s.deleteLink(); err != nil {
			return err
		}
	}
	translated, _ := s.inKernel(set)
	if err := s.inner.Adopt(translated); err != nil {
		return err
	}
	s.tend()
	return nil
}

func (s *RoutedAddresses) note(set []election.Binding) {
	for _, b := range set {
		if b.Routed {
			s.held[b.Prefix.Addr()] = true
		}
	}
}

// Acquire adds the other addresses, and then the routed ones.
func (s *RoutedAddresses) Acquire(ctx context.Context, set []election.Binding, lease time.Duration, next hold.Next) {
	routed, others := hold.Split(set, isRouted)
	if len(others) > 0 {
		s.inner.Acquire(ctx, others, lease, next)
	}
	if len(routed) == 0 {
		return
	}
	putBack := func(b election.Binding) bool { return s.held[b.Prefix.Addr()] && !s.Holds(b) }
	s.lapsed = s.lapsed || slices.ContainsFunc(routed, putBack)
	s.note(routed)
	if s.tend(); s.failure != nil {
		next.Refuse(routed, s.failure)
		return
	}
	translated, back := s.inKernel(routed)
	s.inner.Acquire(ctx, translated, lease, routedNext{s, back, next})
}

// Renew renews the addresses. Once a round it also tries again to put the link right.
func (s *RoutedAddresses) Renew(r hold.Renewal) hold.Failure {
	if r.First && s.failure != nil {
		s.tend()
	}
	var back translation
	r.Set, back = s.inKernel(r.Set)
	failed := s.inner.Renew(r)
	failed.Set = back.undo(failed.Set)
	return failed
}

// Verify undoes what other programs have done to the link, and then checks the addresses.
func (s *RoutedAddresses) Verify() {
	s.tend()
	s.inner.Verify()
}

// Release removes the addresses, and the link if nothing needs it any more.
func (s *RoutedAddresses) Release(set []election.Binding) hold.Failure {
	s.lapsed = s.lapsed || slices.ContainsFunc(set, func(b election.Binding) bool { return b.Routed && !s.Holds(b) })
	translated, back := s.inKernel(set)
	failed := s.inner.Release(translated)
	failed.Set = back.undo(failed.Set)
	for _, b := range set {
		if b.Routed && !s.Holds(b) {
			delete(s.held, b.Prefix.Addr())
		}
	}
	if s.lapsed && len(s.held) == 0 {
		s.lapsed, s.failure = false, s.deleteLink() // for FRR, as in Adopt
		s.tend()
	} else if !s.needsLink() {
		s.tend()
	}
	return failed
}

// Close leaves the link for the next process. At a stop, it deletes it.
func (s *RoutedAddresses) Close(stop bool) {
	if !stop {
		return
	}
	if err := s.deleteLink(); err != nil {
		s.Log.Warn("cannot delete the link for routed addresses", "error", err)
	}
}

func (s *RoutedAddresses) needsLink() bool { return len(s.held) > 0 || s.file().HasRouted() }

// tend makes the link, puts it right, or deletes it. A link that was deleted has taken its
// addresses with it, and the next listing reports them as missing.
func (s *RoutedAddresses) tend() {
	if s.needsLink() {
		s.Monitor.holdMore()
		s.failure = s.restoreLink()
		s.Progress()
	} else {
		s.failure = s.deleteLink()
	}
}

// use takes nil for no link.
func (s *RoutedAddresses) use(l netlink.Link) {
	if s.link = 0; l != nil {
		s.link = l.Attrs().Index
	}
	s.inner.addresses.dependents.routeLink = s.link
}

func (s *RoutedAddresses) restoreLink() error {
	l, err := findRouteLink(s.Monitor.mark)
	if err != nil {
		return err
	}
	if s.use(l); l != nil && upWithoutCarrier(l) {
		if time.Since(s.remadeAt) < remakePause {
			return fmt.Errorf("use the link %s: it keeps losing its carrier, as it does when a program changes its MAC", l.Attrs().Name)
		}
		s.Log.Warn("making a link again, since it has lost its carrier", "link", l.Attrs().Name)
		if s.remadeAt, err = time.Now(), s.deleteLink(); err != nil {
			return err
		}
	}
	if s.link == 0 {
		if l, err = addRouteLink(s.Monitor.mark); err != nil {
			return err
		}
		s.use(l)
	}
	_ = tuneLink(s.Log, "ipv6", l.Attrs().Name, quietIPv6...) // if that matters, adding an address says so
	if err := raiseRouteLink(l); err != nil {
		return err
	}
	return s.removeForeignAddresses()
}

// removeForeignAddresses is needed because an IPv4 one would keep the routes alive for ever.
func (s *RoutedAddresses) removeForeignAddresses() error {
	all, err := s.listAddresses()
	if err != nil {
		return err
	}
	for _, a := range all {
		if a.ours(s.Monitor.mark) {
			continue
		}
		s.Log.Warn("removing another program's address", "address", a.Prefix, "link", RouteLinkName(s.Monitor.mark))
		if err := s.inner.addresses.request(unix.RTM_DELADDR, 0, a.Binding, 0); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
			return fmt.Errorf("remove another program's address from %s: %w", RouteLinkName(s.Monitor.mark), errno(err))
		}
	}
	return nil
}

// listAddresses lists those of the link.
func (s *RoutedAddresses) listAddresses() ([]address, error) {
	all, err := listAddressesOn(s.inner.addresses.conn, []int{s.link})
	return slices.DeleteFunc(all, func(a address) bool { return a.Link != s.link }), err
}

func (s *RoutedAddresses) deleteLink() error {
	if s.link == 0 {
		return nil
	}
	if err := ignoreGone(netlink.LinkDel(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Index: s.link}})); err != nil {
		return fmt.Errorf("delete the link %s: %w", RouteLinkName(s.Monitor.mark), err)
	}
	s.use(nil)
	return nil
}
