package history

import (
	"cmp"
	"context"
	"slices"

	"vipd/internal/control"
	"vipd/internal/order"
)

// recentMoves is how many moves a request with no Since gets.
const recentMoves = 256

// Answer carries out a request for events. With Follow, it returns only when ctx ends.
func (h *History) Answer(ctx context.Context, req control.Request, update func(control.Update)) ([]control.Event, error) {
	select {
	case <-h.loaded:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	r := reader{req: req, cursor: req.After}
	grown := h.next(&h.grown)
	past, cursor := h.after(0, r.shelves(), nil)
	past = r.choose(past)
	if req.After == 0 {
		order.Stable(past, func(a, b entry) int { return a.Time.Compare(b.Time) })
	}
	if req.After == 0 && req.Since.IsZero() {
		past = past[max(0, len(past)-recentMoves):]
	}

	result := []control.Event{}
	for _, e := range past {
		if event := e.event(); req.Follow || !req.Since.IsZero() {
			update(control.Update{Event: &event}) // as one list, a long history could take much memory
		} else {
			result = append(result, event)
		}
	}
	for req.Follow {
		update(control.Update{Cursor: cursor})
		select {
		case <-grown:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		grown, r.cursor = h.next(&h.grown), cursor
		var fresh []entry
		fresh, cursor = h.after(r.cursor, r.shelves(), nil)
		for _, e := range r.choose(fresh) {
			update(control.Update{Event: new(e.event()), Cursor: e.Cursor})
		}
	}
	return result, nil
}

// reader picks the entries for one request.
type reader struct {
	req     control.Request
	cursor  uint64 // it has had the entries up to here
	repeats repeats
}

func (r *reader) shelves() []shelf {
	if r.req.Since.IsZero() {
		return []shelf{moveShelf}
	}
	return shelves
}

// choose takes entries in the order of their cursors.
func (r *reader) choose(entries []entry) []entry {
	var chosen []entry
	for _, e := range entries {
		if first := r.repeats.note(e); first && e.Cursor > r.cursor && !e.Time.Before(r.req.Since) {
			chosen = append(chosen, e)
		}
	}
	return chosen
}

// after returns the entries of some shelves that came after a cursor, in order, and the
// cursor to go on from. It waits for the disk only if memory does not reach that far back.
// It need not return the entries whose lines skip picks.
func (h *History) after(cursor uint64, from []shelf, skip func(line []byte) bool) ([]entry, uint64) {
	h.mu.Lock()
	entries, inMemory, last := slices.Clone(h.recent), cursor >= h.trimmed, h.cursor
	h.mu.Unlock()
	if !inMemory {
		for _, s := range from {
			_ = h.disk.scan(s, skip, func(e entry) { entries = append(entries, e) }) // the start has logged any damage
		}
	}
	entries = slices.DeleteFunc(entries, func(e entry) bool {
		return e.Cursor <= cursor || e.Cursor > last || !slices.Contains(from, e.shelf())
	})
	order.Sort(entries, func(a, b entry) int { return cmp.Compare(a.Cursor, b.Cursor) })
	return slices.CompactFunc(entries, func(a, b entry) bool { return a.Cursor == b.Cursor }), last
}
