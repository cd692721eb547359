package netif

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
)

const (
	// Work is done in chunks, so that the first addresses are announced while the
	// rest are added, and a handover does not wait for a round of renewals.
	chunk = 32
	// A renewal recreates an address that is gone, perhaps after another host took
	// it. So it follows only a listing that is this fresh.
	listingGood = 250 * time.Millisecond
	// Something that keeps removing addresses gets no more of our time than this allows.
	checkPause = 10 * time.Millisecond
	// A new IPv6 address is reported after this long even if it has no local route yet.
	localWait = 100 * time.Millisecond
	// An order to add has the kernel to itself for this long.
	addAlone = time.Second
)

// Keeper carries out the election's orders for addresses, and reports the results
// as events. It touches only addresses that carry its mark.
type Keeper struct {
	Mark Mark
	Log  *slog.Logger
	// Emit reports an event. It may block.
	Emit func(election.Event)
	// Prepare runs before addresses are added. It returns those that cannot be
	// served, which are then refused, and why.
	Prepare func(context.Context, []election.Binding) (election.Set, error)

	mu     sync.Mutex
	orders []order // at most one a claim, since the election waits for each result
	lease  time.Duration
	renew  []election.Binding
	wake   chan struct{}
	once   sync.Once

	conn   *netlink.Conn
	ours   map[election.Binding]bool
	listed time.Time
	round  time.Duration // spent on the round of renewals under way
}

type order struct {
	add      bool
	bindings []election.Binding
}

func (k *Keeper) signal() chan struct{} {
	k.once.Do(func() { k.wake = make(chan struct{}, 1) })
	return k.wake
}

// Submit queues a plan's orders. It never waits for the kernel.
func (k *Keeper) Submit(p *election.Plan) {
	if len(p.Remove)+len(p.Add)+len(p.Renew) == 0 {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(p.Remove) > 0 {
		k.orders = append(k.orders, order{false, p.Remove})
	}
	if len(p.Add) > 0 {
		k.orders = append(k.orders, order{true, p.Add})
	}
	k.lease, k.renew = p.Lease, append(k.renew, p.Renew...)
	notify(k.signal())
}

// Run works until ctx ends. adopted is what the election believes that the kernel
// has, and a signal on check says that some of it may be gone.
func (k *Keeper) Run(ctx context.Context, adopted []election.Lease, check <-chan struct{}) (err error) {
	if k.conn, err = dial(); err != nil {
		return err
	}
	defer k.conn.Close()
	k.ours = map[election.Binding]bool{}
	for _, l := range adopted {
		k.ours[l.Binding] = true
	}
	k.dropStandIns(slices.Collect(maps.Keys(k.ours))) // the last process may have died among them
	for ctx.Err() == nil {
		switch o, lease := k.nextOrder(); {
		case o.add:
			k.add(ctx, o.bindings, lease)
		case o.bindings != nil:
			k.remove(o.bindings)
		case k.renewSome():
		default:
			select {
			case <-ctx.Done():
			case <-k.signal():
			case <-check:
				time.Sleep(checkPause - time.Since(k.listed))
				k.reconcile()
			}
		}
	}
	return nil
}

func (k *Keeper) nextOrder() (o order, lease time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.orders) > 0 {
		o, k.orders = k.orders[0], k.orders[1:]
	}
	return o, k.lease
}

// reconcile lists the kernel's addresses, and reports those of ours that are gone.
// It returns those that are there.
func (k *Keeper) reconcile() (listing []address, ok bool) {
	began := time.Now()
	all, err := listAddresses(k.conn)
	if err != nil {
		k.Log.Warn("cannot check the addresses", "error", err)
		return nil, false
	}
	listing = slices.DeleteFunc(all, func(a address) bool { return !a.ours(k.Mark) })
	present := make(map[election.Binding]bool, len(listing))
	for _, a := range listing {
		present[a.Binding] = true
	}
	var missing []netip.Addr
	for b := range k.ours {
		if !present[b] {
			missing = append(missing, b.Prefix.Addr())
		}
	}
	k.ours, k.listed = present, began
	if len(missing) > 0 {
		slices.SortFunc(missing, netip.Addr.Compare)
		k.Emit(election.Missing{Addrs: missing})
	}
	return listing, true
}

func (k *Keeper) request(kind netlink.HeaderType, flags netlink.HeaderFlags, b election.Binding, lease time.Duration) error {
	msg, err := addressRequest(kind, flags, b, k.Mark, lease)
	if err == nil {
		_, err = k.conn.Execute(msg)
	}
	return err
}

// requestAll sends a chunk of requests in one system call, during which the loop
// is free to announce the chunk before. It returns the first error.
func (k *Keeper) requestAll(kind netlink.HeaderType, flags netlink.HeaderFlags, part []election.Binding, lease time.Duration) (first error) {
	msgs := make([]netlink.Message, len(part), len(part)+1)
	for i, b := range part {
		if msgs[i], first = addressRequest(kind, flags, b, k.Mark, lease); first != nil {
			return first
		}
		msgs[i].Header.Flags &^= netlink.Acknowledge
	}
	// Only failures are answered, and then this.
	msgs = append(msgs, netlink.Message{Header: netlink.Header{Type: netlink.Noop, Flags: netlink.Request | netlink.Acknowledge}})
	if _, err := k.conn.SendMessages(msgs); err != nil {
		return err
	}
	for range msgs {
		_, err := k.conn.Receive()
		if first = cmp.Or(first, err); err == nil {
			break
		}
	}
	return first
}

func (k *Keeper) add(ctx context.Context, all []election.Binding, lease time.Duration) {
	if refused, err := k.Prepare(ctx, all); err != nil {
		k.refuse(slices.Collect(refused.All()), err)
		all = slices.DeleteFunc(all, func(b election.Binding) bool { return refused.Contains(b.Prefix.Addr()) })
	}
	k.protectSecondaries(all)
	began := time.Now()
	for part := range slices.Chunk(all, chunk) {
		// Exclusive, so that someone else's address is never made to expire.
		if k.requestAll(unix.RTM_NEWADDR, netlink.Create|netlink.Excl, part, lease) != nil {
			part = k.addEach(part, lease)
		}
		for _, b := range part {
			k.ours[b] = true
		}
		if added := addrsOf(part); len(added) > 0 {
			awaitLocal(ctx, added)
			k.Emit(election.Added{Addrs: added})
		}
		// The addresses that we have already must not lapse behind a long order.
		if time.Since(began) > addAlone {
			k.renewSome()
		}
	}
}

// addEach finds out which of a chunk failed, refuses those, and returns the rest.
func (k *Keeper) addEach(part []election.Binding, lease time.Duration) (added []election.Binding) {
	var refused []netip.Addr
	var cause error
	k.reconcile()
	for _, b := range part {
		flags := netlink.Create | netlink.Excl
		if k.ours[b] {
			flags = netlink.Create | netlink.Replace
		}
		if err := k.request(unix.RTM_NEWADDR, flags, b, lease); err != nil {
			refused, cause = append(refused, b.Prefix.Addr()), err
		} else {
			added = append(added, b)
		}
	}
	if refused != nil {
		k.refuse(refused, cause)
	}
	return added
}

// awaitLocal waits until the kernel takes packets for addresses just added. Even
// without DAD, IPv6 leaves their local routes to a work queue, which can lag on a
// busy host; clients sent here before that lose packets. The queue keeps order,
// so the last address stands for all.
func awaitLocal(ctx context.Context, added []netip.Addr) {
	for _, a := range slices.Backward(added) {
		if a.Is6() {
			for deadline := time.Now().Add(localWait); !isLocal(a) && ctx.Err() == nil && time.Now().Before(deadline); {
				time.Sleep(200 * time.Microsecond)
			}
			return
		}
	}
}

func (k *Keeper) refuse(addrs []netip.Addr, err error) {
	text := err.Error()
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		if text = errno.Error(); errno == unix.EACCES && addrs[0].Is6() {
			text = "IPv6 is turned off on the link"
		}
	}
	k.Log.Warn("cannot add", "addresses", election.NewSet(addrs...).String(), "error", text)
	k.Emit(election.Refused{Addrs: addrs, Error: text})
}

func (k *Keeper) remove(all []election.Binding) {
	var listing []address // only a new one tells which are primaries
	if time.Since(k.listed) > listingGood || slices.ContainsFunc(all, bringsSubnet) {
		listing, _ = k.reconcile()
	}
	k.protectSecondaries(all) // again: they may be adopted, or the setting may have been reset
	// Primaries go last, so that each subnet sees one promotion at most.
	primaries := primariesAmong(all, listing)
	for _, b := range all {
		if _, primary := primaries[b]; !primary {
			k.removeOne(b)
		}
	}
	for b, staying := range primaries {
		k.removePrimary(b, staying)
	}
	k.Emit(election.Removed{Addrs: addrsOf(all)})
}

func (k *Keeper) removeOne(b election.Binding) {
	if !k.ours[b] {
		return
	}
	delete(k.ours, b)
	err := k.request(unix.RTM_DELADDR, 0, b, 0)
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.ENODEV) {
		k.Log.Error("cannot remove; it goes when its lease ends", "address", b.Prefix.Addr(), "error", err)
	}
}

// renewSome renews those of the next chunk that the kernel still has, and reports
// whether there was a chunk. A failure is left to the next round: the lease allows for it.
func (k *Keeper) renewSome() bool {
	k.mu.Lock()
	n, lease := min(len(k.renew), chunk), k.lease
	part, last := k.renew[:n], n == len(k.renew)
	k.renew = k.renew[n:]
	k.mu.Unlock()
	if n == 0 {
		return false
	}
	began := time.Now()
	fresh := k.round > 0 && time.Since(k.listed) <= listingGood
	if !fresh {
		_, fresh = k.reconcile()
	}
	if fresh {
		part = slices.DeleteFunc(part, func(b election.Binding) bool { return !k.ours[b] })
		if err := k.requestAll(unix.RTM_NEWADDR, netlink.Create|netlink.Replace, part, lease); err != nil {
			k.Log.Warn("cannot renew", "addresses", election.NewSet(addrsOf(part)...).String(), "error", err)
		}
	}
	if k.round += max(time.Since(began), 1); last {
		k.Emit(election.Renewed{Took: k.round})
		k.round = 0
	}
	return true
}

func addrsOf(bindings []election.Binding) []netip.Addr {
	addrs := make([]netip.Addr, len(bindings))
	for i, b := range bindings {
		addrs[i] = b.Prefix.Addr()
	}
	return addrs
}
