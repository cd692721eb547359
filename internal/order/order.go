// Package order sorts slices of structs with one copy of the algorithm.
//
// The compiler makes a copy of slices.SortFunc and its helpers for each layout of element,
// and each copy adds about 35 kB to the binary and to the daemon's memory. Pointers, strings
// and netip.Addr already have theirs, so the faster package slices is right for those.
package order

import (
	"iter"
	"slices"
	"sort"
)

// Sort is slices.SortFunc.
func Sort[E any](s []E, compare func(a, b E) int) {
	if len(s) > 1 {
		sort.Slice(s, func(i, j int) bool { return compare(s[i], s[j]) < 0 })
	}
}

// Stable is slices.SortStableFunc.
func Stable[E any](s []E, compare func(a, b E) int) {
	if len(s) > 1 {
		sort.SliceStable(s, func(i, j int) bool { return compare(s[i], s[j]) < 0 })
	}
}

// Sorted is slices.SortedFunc.
func Sorted[E any](values iter.Seq[E], compare func(a, b E) int) []E {
	s := slices.Collect(values)
	Sort(s, compare)
	return s
}
