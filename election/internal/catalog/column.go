package catalog

// Column keeps a part's own value for each entry. It is used like a map, and is as quick
// as a slice: a decision looks up each of thousands of addresses several times. The
// zero Column is empty. The value of an entry that has been dropped is soon overwritten.
type Column[T any] struct{ cells []cell[T] }

type cell[T any] struct {
	entry *Entry
	value T
}

// Get returns the value for e, or the zero value. e may be nil.
func (c *Column[T]) Get(e *Entry) (value T) {
	if e != nil && e.row < len(c.cells) && c.cells[e.row].entry == e {
		return c.cells[e.row].value
	}
	return value
}

// Set stores the value for an entry that is in the catalog.
func (c *Column[T]) Set(e *Entry, value T) {
	if missing := e.row + 1 - len(c.cells); missing > 0 {
		c.cells = append(c.cells, make([]cell[T], missing)...)
	}
	c.cells[e.row] = cell[T]{e, value}
}
