package netif

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/hold"
	"vipd/internal/problem"
)

const (
	// A renewal recreates an address that is gone, perhaps after another host took
	// it. So it follows only a listing that is this fresh, and the next listing
	// reports what it has recreated all the same.
	listingGood = 250 * time.Millisecond
	// Something that keeps removing addresses gets no more of our time than this allows.
	checkPause = 10 * time.Millisecond
)

// Keeping is what this package's stages of holding share.
type Keeping struct {
	Monitor  *Monitor
	Log      *slog.Logger
	Problems *problem.Board
	// Progress is called whenever the kernel has answered.
	Progress func()
}

// Addresses is the stage of holding that puts addresses on links. It touches only
// addresses that carry its mark.
type Addresses struct {
	mark     Mark
	log      *slog.Logger
	missing  func([]netip.Addr)
	progress func()

	conn       *netlink.Conn
	ours       map[election.Binding]bool
	born       map[election.Binding]stamp // in the last listing, unless we have added it since
	unsure     []election.Binding         // whose add has failed since the last listing, and may have worked
	listed     time.Time
	ahead      []address // in that listing, ours that come before their link's own
	dependents dependents
}

// NewAddresses returns a stage that has not yet touched the kernel. It tells
// missing of addresses that left the kernel without an order.
func NewAddresses(k Keeping, missing func([]netip.Addr)) *Addresses {
	return &Addresses{
		mark: k.Monitor.mark, log: k.Log, missing: missing, progress: k.Progress,
		ours: map[election.Binding]bool{}, dependents: dependents{Keeping: k},
		born: map[election.Binding]stamp{},
	}
}

// Adopt opens the stage's socket, which Close closes, and takes over the
// addresses that an earlier process left.
func (s *Addresses) Adopt(set []election.Binding) (err error) {
	if s.conn, err = dial(); err != nil {
		return err
	}
	for _, b := range set {
		s.ours[b] = true
	}
	s.dropStandIns(set) // the last process may have died among them
	return nil
}

// Close leaves the addresses in place.
func (s *Addresses) Close() {
	if s.conn != nil {
		s.conn.Close()
	}
}

// Verify looks for addresses that something has removed, or that now come before a link's own.
func (s *Addresses) Verify() {
	time.Sleep(checkPause - time.Since(s.listed))
	if listing, err := s.reconcile(); err != nil {
		s.log.Warn("cannot check the addresses", "error", err)
	} else {
		s.restoreOrder(listing)
		s.dependents.review()
	}
}

// reconcile lists the addresses of the links in use, and reports those of ours that are gone,
// or were gone until a renewal recreated them. It returns those that are there.
func (s *Addresses) reconcile() (listing []address, err error) {
	began := time.Now()
	all, err := listAddressesOn(s.conn, s.linksInUse())
	s.progress()
	if err != nil {
		return nil, err
	}
	s.ahead = aheadOfOwn(all, s.mark)
	s.dependents.listed(all)
	listing = slices.DeleteFunc(all, func(a address) bool { return !a.ours(s.mark) })
	present := make(map[election.Binding]bool, len(listing))
	var missing []netip.Addr
	for _, a := range listing {
		if was, known := s.born[a.Binding]; known && was != a.born && s.ours[a.Binding] {
			missing = append(missing, a.Prefix.Addr())
		}
		present[a.Binding], s.born[a.Binding] = true, a.born
	}
	maps.DeleteFunc(s.born, func(b election.Binding, _ stamp) bool { return !present[b] })
	for b := range s.ours {
		if !present[b] {
			missing = append(missing, b.Prefix.Addr())
		}
	}
	s.ours, s.listed, s.unsure = present, began, nil
	if len(missing) > 0 {
		slices.SortFunc(missing, netip.Addr.Compare)
		s.missing(missing)
	}
	return listing, nil
}

// linksInUse lists those that may have an address of ours.
func (s *Addresses) linksInUse() []int {
	links := map[int]bool{}
	for b := range s.ours {
		links[b.Link] = true
	}
	for _, b := range s.unsure {
		links[b.Link] = true
	}
	return slices.Sorted(maps.Keys(links))
}

// message builds a request. After any but a renewal, b is expected to have a new stamp.
func (s *Addresses) message(kind netlink.HeaderType, flags netlink.HeaderFlags, b election.Binding, lease time.Duration) (netlink.Message, error) {
	if flags&netlink.Replace == 0 {
		delete(s.born, b)
	}
	return addressRequest(kind, flags, b, s.mark, lease, 0)
}

func (s *Addresses) request(kind netlink.HeaderType, flags netlink.HeaderFlags, b election.Binding, lease time.Duration) error {
	msg, err := s.message(kind, flags, b, lease)
	if err == nil {
		_, err = s.conn.Execute(msg)
		s.progress()
	}
	return err
}

// requestAll sends a batch of requests in one system call, during which the loop
// is free to announce the batch before. It returns the first error.
func (s *Addresses) requestAll(kind netlink.HeaderType, flags netlink.HeaderFlags, part []election.Binding, lease time.Duration) (first error) {
	msgs := make([]netlink.Message, len(part), len(part)+1)
	for i, b := range part {
		if msgs[i], first = s.message(kind, flags, b, lease); first != nil {
			return first
		}
		msgs[i].Header.Flags &^= netlink.Acknowledge
	}
	// Only failures are answered, and then this.
	msgs = append(msgs, netlink.Message{Header: netlink.Header{Type: netlink.Noop, Flags: netlink.Request | netlink.Acknowledge}})
	if _, err := s.conn.SendMessages(msgs); err != nil {
		return err
	}
	for range msgs {
		_, err := s.conn.Receive()
		if first = cmp.Or(first, err); err == nil {
			break
		}
	}
	return first
}

// Acquire adds the addresses, a batch at a time.
func (s *Addresses) Acquire(ctx context.Context, set []election.Binding, lease time.Duration, next hold.Next) {
	s.protectSecondaries(set)
	s.dependents.returned(set)
	var added arrivals
	for part := range slices.Chunk(set, hold.BatchSize) {
		if ctx.Err() != nil {
			return
		}
		part = next.Wanted(part)
		// Exclusive, so that someone else's address is never made to expire.
		if s.requestAll(unix.RTM_NEWADDR, netlink.Create|netlink.Excl, part, lease) != nil {
			part = s.addEach(part, lease, next)
		}
		for _, b := range part {
			s.ours[b] = true
		}
		added.note(part)
		next.Ready(added.local(ctx))
	}
	if rest := added.all(ctx); len(rest) > 0 {
		next.Ready(rest)
	}
}

// addEach finds out which of a batch failed, refuses those, and returns the rest.
func (s *Addresses) addEach(part []election.Binding, lease time.Duration, next hold.Next) (added []election.Binding) {
	var refused []election.Binding
	var cause error
	s.unsure = append(s.unsure, part...)
	_, _ = s.reconcile() // without it, those that the batch did add are refused, and so removed
	for _, b := range part {
		flags := netlink.Create | netlink.Excl
		if s.ours[b] {
			flags = netlink.Create | netlink.Replace
		}
		if err := s.request(unix.RTM_NEWADDR, flags, b, lease); err != nil {
			refused, cause = append(refused, b), err
		} else {
			added = append(added, b)
		}
	}
	if refused != nil {
		s.unsure = append(s.unsure, refused...)
		if errors.Is(cause, unix.EACCES) && refused[0].Prefix.Addr().Is6() {
			cause = errors.New("IPv6 is turned off on the link")
		}
		next.Refuse(refused, cause)
	}
	return added
}

// Release removes the addresses.
func (s *Addresses) Release(all []election.Binding) (failed hold.Failure) {
	defer s.dependents.released(all)
	var listing []address // only a new one tells which are primaries
	var notListed error
	if time.Since(s.listed) > listingGood || slices.ContainsFunc(all, bringsSubnet) {
		listing, notListed = s.reconcile()
	}
	s.protectSecondaries(all) // again: they may be adopted, or the setting may have been reset
	// Primaries go last, so that each subnet sees one promotion at most.
	primaries := primariesAmong(all, listing)
	for _, b := range all {
		if _, primary := primaries[b]; notListed != nil && !s.ours[b] {
			failed.Note(b, notListed) // an add that seemed to fail may have left it there
		} else if !primary {
			failed.Note(b, s.removeOne(b))
		}
	}
	for b, staying := range primaries {
		failed.Note(b, s.removePrimary(b, staying))
	}
	return failed
}

func (s *Addresses) removeOne(b election.Binding) error {
	if !s.ours[b] {
		return nil
	}
	err := s.request(unix.RTM_DELADDR, 0, b, 0)
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.ENODEV) {
		return err
	}
	delete(s.ours, b)
	return nil
}

// Renew renews those of the addresses that the kernel still has.
func (s *Addresses) Renew(r hold.Renewal) (failed hold.Failure) {
	if r.First || time.Since(s.listed) > listingGood {
		listing, err := s.reconcile()
		if err != nil {
			return hold.Failure{Set: s.held(r.Set), Cause: err}
		}
		if r.First {
			s.restoreOrder(listing) // it may have changed while no daemon ran
			s.dependents.review()
		}
	}
	const renew = netlink.Create | netlink.Replace
	part := s.held(r.Set)
	if s.requestAll(unix.RTM_NEWADDR, renew, part, r.Lease) == nil {
		return failed
	}
	// Find out which of them failed. Those that went with their link are missing instead.
	if _, err := s.reconcile(); err != nil {
		return hold.Failure{Set: part, Cause: err}
	}
	for _, b := range s.held(part) {
		failed.Note(b, s.request(unix.RTM_NEWADDR, renew, b, r.Lease))
	}
	return failed
}

// held leaves out of a set what has been removed, or was missing from a listing.
func (s *Addresses) held(set []election.Binding) []election.Binding {
	return slices.DeleteFunc(slices.Clone(set), func(b election.Binding) bool { return !s.ours[b] })
}
