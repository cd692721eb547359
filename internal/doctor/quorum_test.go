package doctor

import (
	"strings"
	"testing"
	"time"

	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/problem"
)

func TestAnOldKernelsFenceIsNoted(t *testing.T) {
	for release, noted := range map[string]bool{"5.14.0-427.el9.x86_64": true, "6.8.0-31-generic": true, "6.9.0": false, "6.12.5+deb13": false, "7.0": false, "odd": false} {
		for _, quorum := range []bool{true, false} {
			e := exam{cfg: &config.Config{Cluster: config.Cluster{Fence: time.Second}, Groups: []config.Group{{Name: "db", Quorum: quorum}}}}
			e.noteFlushableFence(release)
			if got := strings.Contains(strings.Join(e.Unchecked, ""), "up to 200ms"); got != (noted && quorum) {
				t.Errorf("%s with quorum %t: got %q", release, quorum, e.Unchecked)
			}
		}
	}
}

func TestMissingVotesAreNotAlsoALackOfCandidates(t *testing.T) {
	groups := []control.Group{{Name: "db", Quorum: true}, {Name: "web"}}
	for p, want := range map[problem.Problem]string{
		{Kind: problem.NoQuorum}:                    "broken no-candidate, broken quorum",
		{Kind: problem.UnfencedHost, Subject: "db"}: "broken no-candidate, broken unfenced-host",
	} {
		got := examine(t, exam{}, map[string]any{"groups": groups, "problems": []problem.Problem{p}})
		if summary(got) != want || !strings.Contains(got[0].Problem, "web") {
			t.Errorf("%s: got %v", p.Kind, got)
		}
	}
}
