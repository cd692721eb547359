package sim

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	seeds       = flag.Uint64("seeds", 2000, "how many seeds to run")
	quorumSeeds = flag.Uint64("quorum-seeds", 0, "how many seeds to run with a quorum, if more than a quarter of -seeds")
	first       = flag.Uint64("first", 0, "the first seed")
	traced      = flag.Bool("trace", false, "print what happens in a failing run, cut down to the faults that matter")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1600) // the heap is tiny, and all garbage
	os.Exit(m.Run())
}

// draw is the scenario of a seed.
func draw(seed uint64) scenario {
	return withinLimits(withEchoFaults(withPorts(withMACs(withChecks(withPools(withOrdinaryNetworks(generate(seed))))))))
}

// shrink drops every fault that the violation does not need.
func shrink(s scenario) scenario {
	for i := len(s.faults) - 1; i >= 0; i-- {
		fewer := s
		fewer.faults = slices.Delete(slices.Clone(s.faults), i, i+1)
		if newWorld(fewer, intact, nil).run() != "" {
			s = fewer
		}
	}
	return s
}

func report(t *testing.T, s scenario) {
	var trace bytes.Buffer
	violation := newWorld(s, intact, &trace).run()
	if !*traced {
		trace.Reset()
	}
	t.Errorf("%s\n%s%s", violation, s, &trace)
}

func TestSeeds(t *testing.T) { runSeeds(t, *seeds, draw) }

func TestSeedsRouted(t *testing.T) { runSeeds(t, (*seeds+3)/4, drawRouted) }

func runSeeds(t *testing.T, count uint64, draw func(uint64) scenario) {
	if testing.Short() {
		count = min(count, 100)
	}
	var next, failed atomic.Uint64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < count && failed.Load() < 20; i = next.Add(1) - 1 {
				if s := draw(*first + i); newWorld(s, intact, nil).run() != "" {
					failed.Add(1)
					report(t, shrink(s))
				}
			}
		})
	}
	workers.Wait()
	t.Logf("%d seeds, %d violations", min(next.Load(), count), failed.Load())
}

// Each file is a run that once went wrong.
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			s, err := parse(string(text))
			if err != nil {
				t.Fatal(err)
			}
			if newWorld(s, intact, nil).run() != "" {
				report(t, s)
			}
		})
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := uint64(1); seed <= 30; seed++ {
		s, err := parse(draw(seed).String())
		if err != nil {
			t.Fatal(err)
		}
		var a, b bytes.Buffer
		newWorld(draw(seed), intact, &a).run()
		newWorld(s, intact, &b).run()
		if a.Len() == 0 || a.String() != b.String() {
			t.Errorf("seed %d ran differently the second time", seed)
		}
	}
}

func TestTheChecksCatchAMissingSafeguard(t *testing.T) {
	for _, c := range []struct {
		name   string
		broken sabotage
		want   string
	}{
		{"probe", noProbe, "with no handover or heal"},
		{"announcement after a heal", noAnnouncementAfterHeal, "looks for"},
		{"lease", noLease, "holders"},
		{"rate limit", noRateLimit, "frames a second"},
		{"release", noRelease, "unhealthy"},
		{"request for a move", noRequest, "was not made"},
	} {
		t.Run(c.name, func(t *testing.T) {
			for seed := uint64(1); seed < 1000; seed++ {
				s := draw(seed)
				if got := newWorld(s, c.broken, nil).run(); strings.Contains(got, c.want) && newWorld(s, intact, nil).run() == "" {
					t.Logf("seed %d: %s", seed, got)
					return
				}
			}
			t.Error("no seed noticed")
		})
	}
}
