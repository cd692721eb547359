// Package lease gives the kernel its orders, and keeps their deadlines. Each address
// is added with a lifetime. The leases of all addresses are renewed together, in
// rounds, so the addresses of a daemon that dies expire by themselves.
package lease

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// Binding is an address on a link.
type Binding struct {
	Prefix netip.Prefix
	Link   int
	MAC    record.MAC // a virtual MAC, or zero for the link's own
	// Routed says that it is on a link of vipd's own, and has a route. Link is then 0.
	Routed bool
}

// Lease is a binding and the time that it has left.
type Lease struct {
	Binding
	Left time.Duration
}

// Term follows one binding through the kernel.
type Term struct {
	Binding
	inKernel      bool
	expires       timing.Instant
	goneBy        timing.Instant
	removalFailed bool
	renewalError  string
}

// InKernel reports whether the kernel has ever had the binding.
func (t *Term) InKernel() bool { return t.inKernel }

// Expires is when its lease ends.
func (t *Term) Expires() timing.Instant { return t.expires }

// GoneBy is when the kernel is sure to have dropped it, if nothing renews it. That is
// Never, and so long past, if the kernel is not known to have it now.
func (t *Term) GoneBy() timing.Instant { return t.goneBy }

// RemovalFailed reports whether the kernel has refused to remove it.
func (t *Term) RemovalFailed() bool { return t.removalFailed }

// RenewalError is why the kernel refused its last renewal, or empty if it did not.
func (t *Term) RenewalError() string { return t.renewalError }

// Orders are carried out in the order of their fields.
type Orders struct{ Remove, Add, Renew []Binding }

// Count is how many addresses are in the kernel or on their way.
type Count struct {
	V4, V6       int // ordinary ones
	Bulk4, Bulk6 int
}

// Holder is whoever knows which terms there are.
type Holder interface {
	// Renewable lists the terms that are to last.
	Renewable() []*Term
	// Moving reports whether some address is being added, handed over or removed.
	Moving() bool
}

// Book keeps the orders of this step, and the rounds of renewal.
type Book struct {
	clock  *timing.Clock
	orders Orders
	strays []Binding
	count  Count

	progress progress

	renewAt  timing.Instant
	renewing []*Term        // the round under way
	promised timing.Instant // what it renews to
	granted  time.Duration  // the lease of the last round

	slowest  time.Duration // the longest round at the count measured
	measured Count
	latest   time.Duration // the last round

	restartAt      timing.Instant
	lastRoundBegun bool

	renewsUnjudged bool
}

// New makes an empty book.
func New(clock *timing.Clock) *Book { return &Book{clock: clock} }

// Adopt follows a binding that an earlier process left.
func (b *Book) Adopt(l Lease) *Term {
	expires := b.clock.After(l.Left)
	return &Term{Binding: l.Binding, inKernel: true, expires: expires, goneBy: expires.Add(timing.ExpirySlack)}
}

// Discard removes, in the first step, a binding that an earlier process left.
func (b *Book) Discard(stray Binding) { b.strays = append(b.strays, stray) }

// Add orders t from the kernel.
func (b *Book) Add(t *Term) {
	b.orders.Add = append(b.orders.Add, t.Binding)
	b.progress.await(ToAdd, t.Prefix.Addr())
}

// Added says that the kernel has done so.
func (b *Book) Added(t *Term) {
	t.inKernel, t.expires, t.renewalError = true, b.clock.After(b.Length()), ""
	t.goneBy = t.expires.Add(timing.ExpirySlack)
}

// Missing says that t has left the kernel without an order.
func (b *Book) Missing(t *Term) { t.goneBy = timing.Never }

// Remove orders t out of the kernel, and takes back an order of this step to add it.
func (b *Book) Remove(t *Term) {
	b.orders.Add = slices.DeleteFunc(b.orders.Add, func(o Binding) bool { return o.Prefix.Addr() == t.Prefix.Addr() })
	b.orders.Remove = append(b.orders.Remove, t.Binding)
	b.progress.await(ToRemove, t.Prefix.Addr())
}

// NotRemoved says that the kernel has refused to do so. The order stands.
func (b *Book) NotRemoved(t *Term) { t.removalFailed = true }

// Counted says how many addresses there are to renew.
func (b *Book) Counted(n Count) { b.count = n }

// Total is that count, for both families.
func (b *Book) Total() int { return b.count.V4 + b.count.V6 + b.count.Bulk4 + b.count.Bulk6 }

// Length is the lease in use: the file's, unless renewing takes too long for that.
func (b *Book) Length() time.Duration { return b.clock.LeaseFor(b.roundCost()) }

// roundCost expects bulk addresses to cost nothing. But the kernel may have to hold them as
// ordinary ones, so the last round counts, up to what those would cost.
func (b *Book) roundCost() time.Duration {
	n := b.count
	ifOrdinary := timing.RoundCost(n.V4+n.Bulk4, n.V6+n.Bulk6, 0)
	return max(timing.RoundCost(n.V4, n.V6, b.slowest), min(b.latest, ifOrdinary))
}

// Flush ends a step, and returns its orders. They are never reused, since the kernel
// may work on them for many steps.
func (b *Book) Flush() Orders {
	b.armDeadline()
	out := b.orders
	out.Remove = append(out.Remove, b.strays...)
	b.orders, b.strays = Orders{}, nil
	return out
}
