package record

import "net/netip"

// These hashes rank hosts, so they must give the same on every host and in every release.

// HashName is FNV-1a, and then Mix.
func HashName(name string) uint64 {
	h := uint64(14695981039346656037)
	for i := range len(name) {
		h = (h ^ uint64(name[i])) * 1099511628211
	}
	return Mix(h)
}

// HashAddr hashes the 16-byte form of a.
func HashAddr(a netip.Addr) uint64 {
	b := a.As16()
	return HashName(string(b[:]))
}

// Mix is the last step of SplitMix64.
func Mix(h uint64) uint64 {
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}
