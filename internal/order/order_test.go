package order

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestResultsAreThoseOfPackageSlices(t *testing.T) {
	byTens := func(a, b byte) int { return cmp.Compare(a/10, b/10) }
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.SliceOfN(rapid.Byte(), 0, 200).Draw(t, "s")
		if got := Sorted(slices.Values(s), cmp.Compare); !slices.Equal(got, slices.Sorted(slices.Values(s))) {
			t.Fatalf("Sorted gave %v", got)
		}
		want := slices.SortedStableFunc(slices.Values(s), byTens)
		if Stable(s, byTens); !slices.Equal(s, want) {
			t.Fatalf("Stable gave %v, want %v", s, want)
		}
	})
}
