// Package hold is the kernel's side of holding addresses. The election says what
// to hold, and a Keeper has each Stage do its part of that.
//
// Stages work on sets. An address goes through them in order, and is reported as
// added, and so announced, only after the last. They are released in reverse. The
// daemon's stages are the ports, the connections, the addresses (as bulk routes, or on
// their MACs or the route link), the routes that advertise routed addresses, and the groups'
// routes. So the first client of an address finds all of them in place.
package hold

import (
	"context"
	"net/netip"
	"time"

	"vipd/election"
)

// BatchSize is how many addresses to work on at a time. So the first addresses are
// announced while the rest are added, and a handover does not wait for a whole
// round of renewals.
const BatchSize = 32

// Stage is one part of holding. One goroutine calls all of its methods, which may
// wait for the kernel. They must not change the sets that they are given. One that
// works for long calls Keeper.Progress as it goes, or it is taken for stuck.
type Stage interface {
	// Adopt is the first call, with what an earlier process left in the kernel.
	// An error ends the keeper.
	Adopt(set []election.Binding) error
	// Acquire does the stage's part, and gives each binding of the set to next
	// once, as ready or as refused, unless next no longer wants it.
	// It may do so a batch at a time. The set may have bindings that the stage
	// holds already, when an address is put back.
	Acquire(ctx context.Context, set []election.Binding, lease time.Duration, next Next)
	// Renew extends what would expire. It must not bring back what the kernel has
	// lost, since another host may have taken the address.
	Renew(Renewal) Failure
	// Release undoes Acquire. The set may have bindings that the stage does not hold.
	// What fails is given to it again, and only then to the earlier stages.
	Release(set []election.Binding) Failure
}

// Failure is the part of a set for which a stage could not do its work. The zero value is none.
type Failure struct {
	Set   []election.Binding
	Cause error // of one of them
}

// Note adds b to the failure, unless err is nil.
func (f *Failure) Note(b election.Binding, err error) {
	if err != nil {
		f.Set, f.Cause = append(f.Set, b), err
	}
}

// Join adds another failure to f.
func (f *Failure) Join(other Failure) {
	if len(other.Set) > 0 {
		f.Set, f.Cause = append(f.Set, other.Set...), other.Cause
	}
}

// Next takes the results of a stage's Acquire.
type Next interface {
	// Wanted leaves out of a batch what has been ordered out again meanwhile. Another
	// host may have those addresses by now.
	Wanted(batch []election.Binding) []election.Binding
	// Ready runs the later stages for a batch, which may be empty. During a long
	// order it also calls Renew on every stage, the calling one too.
	Ready(batch []election.Binding)
	// Refuse gives up a batch. The earlier stages release it.
	Refuse(batch []election.Binding, cause error)
}

// Renewal is one batch of a round of renewals.
type Renewal struct {
	Set   []election.Binding
	Lease time.Duration
	// First and Last say where in its round it is.
	First, Last bool
}

// Verifier is a Stage whose work another program can undo.
type Verifier interface {
	// Verify compares the kernel with what the stage holds.
	Verify()
}

// Router is a Stage that advertises routed addresses.
type Router interface {
	// Route sets the metrics of addresses that the stage holds, or is about to acquire.
	Route([]election.Route)
}

// Finisher is a last Stage whose work may depend on addresses of other batches, or of an
// order that is yet to come. Its Acquire may keep bindings back.
type Finisher interface {
	// Finish follows each order to add, and returns those bindings that are now ready. If it
	// still keeps some, it says how soon it must be called again.
	Finish() (ready []election.Binding, again time.Duration)
}

// Addrs returns the addresses of a set.
func Addrs(set []election.Binding) []netip.Addr {
	addrs := make([]netip.Addr, len(set))
	for i, b := range set {
		addrs[i] = b.Prefix.Addr()
	}
	return addrs
}
