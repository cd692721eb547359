package record

import (
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestSetIsTheSameAsAList(t *testing.T) {
	bases := []string{"0.0.0.1", "192.0.2.250", "255.255.255.200", "2001:db8::", "2001:db8::ffff:ffff:ffff:fff0"}
	draw := rapid.Custom(func(t *rapid.T) netip.Addr {
		a := netip.MustParseAddr(rapid.SampledFrom(bases).Draw(t, "base"))
		for range rapid.IntRange(0, 30).Draw(t, "offset") {
			a = a.Next()
		}
		return a
	})
	rapid.Check(t, func(t *rapid.T) {
		list, other := rapid.SliceOf(draw).Draw(t, "list"), rapid.SliceOf(draw).Draw(t, "other")
		set := NewSet(list...)
		want := slices.Compact(slices.SortedFunc(slices.Values(list), netip.Addr.Compare))
		if got := slices.Collect(set.All()); !slices.Equal(got, want) || set.Len() != len(want) {
			t.Fatalf("got %v, want %v", got, want)
		}
		for _, a := range other {
			if set.Contains(a) != slices.Contains(list, a) {
				t.Fatalf("%v: wrong about %s", set, a)
			}
		}
		if set.Overlaps(NewSet(other...)) != slices.ContainsFunc(other, set.Contains) {
			t.Fatalf("%v: wrong about overlapping %v", set, other)
		}
		var back Set
		b, _ := set.MarshalBinary()
		if err := back.UnmarshalBinary(b); err != nil || !slices.Equal(back, set) {
			t.Fatalf("%v came back as %v, %v", set, back, err)
		}
	})
}
