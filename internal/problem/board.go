package problem

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"vipd/internal/order"
	"vipd/internal/prose"
)

// boardOrder is the order of a board's list. Other kinds follow, by name.
var boardOrder = []Kind{
	KernelStuck, RemovalFailed, RenewalFailed, FenceFailed,
	NoGossipAddress, LinksNotListed, LinkNotHeard, ReloadFailed, RestartNeeded,
	StateNotRead, StateTooNew, StateWasCorrupt, StateNotWritten, HistoryNotWritten, EgressFailed, MetricsNotServed,
}

// Board holds the present errors of the daemon's tasks, at most one of each kind.
// The zero value is empty. It is safe for concurrent use.
type Board struct {
	mu   sync.Mutex
	errs map[Kind]error
}

// Set replaces the error of a kind. nil says that the problem is over.
func (b *Board) Set(kind Kind, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		delete(b.errs, kind)
		return
	}
	if b.errs == nil {
		b.errs = map[Kind]error{}
	}
	b.errs[kind] = err
}

// Err returns the error of a kind, or nil.
func (b *Board) Err(kind Kind) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.errs[kind]
}

// List returns the errors as problems.
func (b *Board) List() []Problem {
	b.mu.Lock()
	defer b.mu.Unlock()
	var out []Problem
	for _, kind := range order.Sorted(maps.Keys(b.errs), compareKinds) {
		out = append(out, Problem{Kind: kind, Text: prose.Sentence(b.errs[kind].Error())})
	}
	// A state file that cannot be read is not written either, with the same error.
	return slices.CompactFunc(out, func(a, b Problem) bool { return a.Text == b.Text })
}

func compareKinds(a, b Kind) int {
	place := func(kind Kind) int {
		if i := slices.Index(boardOrder, kind); i >= 0 {
			return i
		}
		return len(boardOrder)
	}
	return cmp.Or(cmp.Compare(place(a), place(b)), cmp.Compare(a, b))
}
