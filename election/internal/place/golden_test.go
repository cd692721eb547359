package place

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"vipd/election/internal/record"
)

// sample is a group, its hosts, and what the first release made of them.
type sample struct {
	Group             string
	Addrs, Remembered []netip.Addr
	Hosts             []struct {
		Name           string
		Tier           record.Tier
		Priority       int
		Ripe           bool
		Held, Together int
		Refuses, Has   []netip.Addr
		Last           netip.Addr
	}
	Placed, Rebalanced, Preempted, Gathered []string
}

func (s sample) candidates() (out []*Candidate) {
	for _, h := range s.Hosts {
		offered := slices.DeleteFunc(slices.Clone(s.Addrs), record.NewSet(h.Refuses...).Contains)
		out = append(out, &Candidate{
			Host: &Host{Name: h.Name, Hash: record.HashName(h.Name), Held: h.Held, Together: h.Together},
			Standing: &record.GroupRecord{
				Tier: h.Tier, Priority: h.Priority, Ripe: h.Ripe, Last: h.Last,
				Offers: []record.Offer{{Addrs: record.NewSet(offered...)}},
			},
			Addrs: slices.Clone(h.Has),
		})
	}
	return out
}

func (s sample) free() []netip.Addr {
	free := slices.Clone(s.Addrs)
	for _, h := range s.Hosts {
		free = slices.DeleteFunc(free, record.NewSet(h.Has...).Contains)
	}
	return free
}

func describe(all []Assignment) (out []string) {
	for _, a := range all {
		var from string
		if a.From != nil {
			from = " from " + a.From.Name
		}
		out = append(out, fmt.Sprintf("%s%s to %s", a.Addr, from, a.To.Name))
	}
	return out
}

// Hosts of different releases must place alike. Add samples; never change one.
func TestPlacementsNeverChange(t *testing.T) {
	for _, mode := range []record.Mode{record.Together, record.Spread, record.PerNode} {
		text, err := os.ReadFile("testdata/" + string(mode) + ".jsonl")
		if err != nil || len(text) == 0 {
			t.Fatalf("no samples for %s: %v", mode, err)
		}
		for line := range strings.Lines(string(text)) {
			var s sample
			if err := json.Unmarshal([]byte(line), &s); err != nil {
				t.Fatal(err)
			}
			check := func(what string, got []Assignment, want []string) {
				if !slices.Equal(describe(got), want) {
					t.Errorf("%s group %s: %s %q, want %q", mode, s.Group, what, describe(got), want)
				}
			}
			g := Group{Mode: mode, Hash: record.HashName(s.Group), Remembered: s.Remembered}
			check("placed", Free(g, s.free(), s.candidates()), s.Placed)
			check("rebalanced", Rebalance(g, s.candidates()), s.Rebalanced)
			check("pre-empted", Preempt(g, s.candidates()), s.Preempted)
			check("gathered", Gather(g, s.candidates()), s.Gathered)
		}
	}
}
