package history

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"net/netip"
	"slices"
	"strconv"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/proc"
)

const maxText = 1000

// runID tells one run of a daemon from every other, on any host.
type runID uint64

// entry is an event as it is stored and sent: one line of JSON. Later releases add fields,
// which earlier ones ignore.
type entry struct {
	control.Event
	// Set is the event's addresses as gossip has them. A list of thousands would fill the files.
	Set []byte `json:"set,omitempty"`
	// Cursor rises in the order in which entries came to this host.
	Cursor uint64 `json:"cursor"`
	// A shared entry is number Seq of the Run that made it. For others, both are 0.
	Run runID  `json:"run,omitempty"`
	Seq uint64 `json:"seq,omitempty"`
}

func entryOf(e control.Event) entry {
	set, _ := election.NewSet(e.Addresses...).MarshalBinary() // it never fails
	e.Addresses, e.Text, e.Time = nil, proc.Line(e.Text, maxText), e.Time.Round(0)
	return entry{Event: e, Set: set}
}

var errNoEntry = errors.New("not an event")

func parseEntry(line []byte) (e entry, err error) {
	if err := json.Unmarshal(line, &e); err != nil {
		return entry{}, err
	}
	if e.Kind == "" || e.Time.IsZero() || e.Cursor == 0 || e.Cursor > math.MaxInt64 {
		return entry{}, errNoEntry
	}
	return e, new(election.Set).UnmarshalBinary(e.Set)
}

func (e entry) event() control.Event {
	var set election.Set
	_ = set.UnmarshalBinary(e.Set) // parseEntry has tried it
	e.Addresses, e.Time = slices.AppendSeq([]netip.Addr{}, set.All()), e.Time.Local()
	return e.Event
}

// tally is the last Seq that a host has of each run. Entries of one run travel in order.
type tally map[runID]uint64

func (t tally) count(e entry) {
	if t.lacks(e) {
		t[e.Run] = e.Seq
	}
}

func (t tally) lacks(e entry) bool { return e.Seq > t[e.Run] }

// needsNot reports whether the end of a stored line shows an entry that t has, or one that is not
// shared. After a failover of many groups, parsing all lines for each member would take seconds.
func (t tally) needsNot(line []byte) bool {
	rest, last, key := cutLastNumber(bytes.TrimSuffix(line, []byte("}\n")))
	if string(key) != `"seq"` {
		return string(key) == `"cursor"`
	}
	_, run, key := cutLastNumber(rest)
	return string(key) == `"run"` && last <= t[runID(run)]
}

// cutLastNumber takes `,"key":number` from the end of fields. The key is nil if that is not there.
func cutLastNumber(fields []byte) (rest []byte, number uint64, key []byte) {
	comma := bytes.LastIndexByte(fields, ',')
	key, digits, _ := bytes.Cut(fields[comma+1:], []byte(":"))
	number, err := strconv.ParseUint(string(digits), 10, 64)
	if comma < 0 || err != nil {
		return nil, 0, nil
	}
	return fields[:comma], number, key
}

func (t tally) exceeds(other tally) bool {
	for run, last := range t {
		if last > other[run] {
			return true
		}
	}
	return false
}
