package peers

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"vipd/election/internal/record"
)

// tombstones has the newest word on each host that was forgotten, newest first. Hosts that
// have merged the same words, in any order, have the same list. It never changes in place,
// so records and views can share it.
type tombstones []record.Tombstone

// merged returns the list with more in it.
func (ts tombstones) merged(more ...record.Tombstone) tombstones {
	all := slices.Concat([]record.Tombstone(ts), more)
	sort.Slice(all, func(i, j int) bool { return newestFirst(all[i], all[j]) < 0 }) // slices.SortFunc would add 20 kB
	var out tombstones
	for _, t := range all {
		if _, overruled := out.find(t.Host); !overruled && t.Host.IsValid() && len(out) < record.MaxTombstones {
			out = append(out, t)
		}
	}
	return out
}

// newestFirst puts a host's return after its forgetting, if they have one serial. A host that
// does run is soon found to be back again.
func newestFirst(a, b record.Tombstone) int {
	back := func(t record.Tombstone) int {
		if t.Back {
			return 1
		}
		return 0
	}
	return cmp.Or(cmp.Compare(b.Serial, a.Serial), a.Host.Compare(b.Host), back(a)-back(b), cmp.Compare(b.Name, a.Name))
}

func (ts tombstones) find(id record.HostID) (record.Tombstone, bool) {
	if i := slices.IndexFunc(ts, func(t record.Tombstone) bool { return t.Host == id }); i >= 0 {
		return ts[i], true
	}
	return record.Tombstone{}, false
}

// gone reports whether a host is forgotten, and not back.
func (ts tombstones) gone(id record.HostID) bool {
	t, found := ts.find(id)
	return found && !t.Back
}

func (ts tombstones) nextSerial() uint64 {
	if len(ts) == 0 {
		return 1
	}
	return ts[0].Serial + 1
}

// sum tells lists apart. It is never zero, and must be the same in every release. That of
// the empty list is small, to keep records short.
func (ts tombstones) sum() uint64 {
	var sum uint64
	for _, t := range ts {
		sum = record.Mix(sum ^ record.HashName(fmt.Sprintf("%s %d %t", t.Host, t.Serial, t.Back)))
	}
	return sum | 1
}
