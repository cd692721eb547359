package doctor

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/problem"
)

// checkFence only makes a note, since doctor cannot know what flushes the rules.
func (e *exam) checkFence() {
	var uname unix.Utsname
	_ = unix.Uname(&uname) // it fails only for a bad pointer
	e.noteFlushableFence(unix.ByteSliceToString(uname.Release[:]))
}

func (e *exam) noteFlushableFence(release string) {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil || major > 6 || major == 6 && minor >= 9 {
		return
	}
	if slices.ContainsFunc(e.ownGroups(), func(g config.Group) bool { return g.Quorum }) {
		e.skip("Whether some program runs nft flush ruleset, as a reload of nftables.service does. Before Linux 6.9 (this is %s), "+
			"that removes the fence. The daemon puts it back, which stops the service for up to %v.", release, e.cfg.Cluster.Fence/5)
	}
}

// heldUpByQuorum reports whether a problem of the votes explains a group's lack of candidates.
func (e *exam) heldUpByQuorum(g control.Group) bool {
	return e.hasProblem(problem.UnfencedHost, g.Name) || g.Quorum && e.hasProblem(problem.NoQuorum, "")
}

func runningVoters(st *control.Status) (names []string) {
	if st.Quorum != nil {
		for _, v := range st.Quorum.Voters {
			names = append(names, v.Name)
		}
	}
	return names
}
