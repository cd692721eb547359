package record

import (
	"encoding/binary"
	"errors"
	"iter"
	"net/netip"
	"slices"
	"sort"
	"strings"
)

// maxSet bounds what a decoded set may expand to. It is well above what a file
// may list, so that a later release can raise that limit.
const maxSet = 1 << 16

// Set is a sorted, immutable set of addresses, kept as runs.
type Set []run

type run struct {
	first netip.Addr
	n     uint64
}

func (r run) last() netip.Addr { return offset(r.first, r.n-1) }

// NewSet makes a set of addresses given in any order.
func NewSet(addrs ...netip.Addr) Set {
	if !slices.IsSortedFunc(addrs, netip.Addr.Compare) {
		addrs = slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare)
	}
	var s Set
	for _, a := range addrs {
		s = Append(s, a)
	}
	return s
}

// Append adds an address that is not below any in s. Like append, it may change
// s, so use it only on a set that is still being built.
func Append(s Set, a netip.Addr) Set {
	if len(s) > 0 {
		r := &s[len(s)-1]
		if d, ok := distance(r.first, a); ok && d <= r.n {
			r.n = max(r.n, d+1)
			return s
		}
	}
	return append(s, run{a, 1})
}

// Contains reports whether a is in the set.
func (s Set) Contains(a netip.Addr) bool {
	i := sort.Search(len(s), func(i int) bool { return a.Less(s[i].first) }) - 1
	if i < 0 {
		return false
	}
	d, ok := distance(s[i].first, a)
	return ok && d < s[i].n
}

// Overlaps reports whether the sets share an address.
func (s Set) Overlaps(o Set) bool {
	for len(s) > 0 && len(o) > 0 {
		switch {
		case s[0].last().Less(o[0].first):
			s = s[1:]
		case o[0].last().Less(s[0].first):
			o = o[1:]
		default:
			return true
		}
	}
	return false
}

// Len is the number of addresses.
func (s Set) Len() int {
	n := 0
	for _, r := range s {
		n += int(r.n)
	}
	return n
}

// All yields the addresses in order.
func (s Set) All() iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for _, r := range s {
			for a, i := r.first, uint64(0); i < r.n; a, i = a.Next(), i+1 {
				if !yield(a) {
					return
				}
			}
		}
	}
}

// Ranges writes each run as the file would.
func (s Set) Ranges() []string {
	parts := make([]string, len(s))
	for i, r := range s {
		parts[i] = r.first.String()
		if r.n > 1 {
			parts[i] += "-" + r.last().String()
		}
	}
	return parts
}

func (s Set) String() string { return strings.Join(s.Ranges(), ",") }

// MarshalBinary writes each run as two varints: where it starts, and its length.
// A start of 0 or 1 is followed by a whole IPv4 or IPv6 address. Any other is
// the distance from the end of the run before. So the scattered addresses of a
// spread group cost two bytes each, and most records fit one packet.
func (s Set) MarshalBinary() ([]byte, error) {
	var b []byte
	var prev netip.Addr
	for _, r := range s {
		switch d, ok := distance(prev, r.first); {
		case ok && d >= 2:
			b = binary.AppendUvarint(b, d)
		case r.first.Is4():
			b = append(append(b, 0), r.first.AsSlice()...)
		default:
			b = append(append(b, 1), r.first.AsSlice()...)
		}
		b = binary.AppendUvarint(b, r.n)
		prev = r.last()
	}
	return b, nil
}

var errBadSet = errors.New("malformed address set")

// UnmarshalBinary reads what MarshalBinary wrote.
func (s *Set) UnmarshalBinary(b []byte) error {
	var out Set
	var prev netip.Addr
	var total uint64
	for len(b) > 0 {
		start, used := binary.Uvarint(b)
		if used <= 0 {
			return errBadSet
		}
		b = b[used:]
		var r run
		switch size := 4 + 12*int(min(start, 1)); {
		case start >= 2 && prev.IsValid():
			r.first = offset(prev, start)
		case start < 2 && len(b) >= size:
			r.first, _ = netip.AddrFromSlice(b[:size])
			b = b[size:]
		default:
			return errBadSet
		}
		r.n, used = binary.Uvarint(b)
		lengthFits := used > 0 && r.n > 0 && r.n <= maxSet-total
		inOrder := prev.Less(r.first) && !r.last().Less(r.first)
		if !lengthFits || !inOrder {
			return errBadSet
		}
		b, prev, total = b[used:], r.last(), total+r.n
		out = append(out, r)
	}
	*s = out
	return nil
}

// distance is b minus a, where they differ only in their low 64 bits and a <= b.
func distance(a, b netip.Addr) (uint64, bool) {
	x, y := a.As16(), b.As16()
	if a.BitLen() != b.BitLen() || [8]byte(x[:8]) != [8]byte(y[:8]) || b.Less(a) {
		return 0, false
	}
	return binary.BigEndian.Uint64(y[8:]) - binary.BigEndian.Uint64(x[8:]), true
}

// offset adds n to the low bits of a, wrapping around.
func offset(a netip.Addr, n uint64) netip.Addr {
	b := a.As16()
	binary.BigEndian.PutUint64(b[8:], binary.BigEndian.Uint64(b[8:])+n)
	if a.Is4() {
		return netip.AddrFrom4([4]byte(b[12:]))
	}
	return netip.AddrFrom16(b)
}
