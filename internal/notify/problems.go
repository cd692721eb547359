package notify

import (
	"math/rand/v2"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/problem"
	"vipd/internal/snapshot"
)

// standing is a problem that this host sees now.
type standing struct {
	notice
	// ripe is when it has lasted long enough to be told.
	ripe time.Time
}

// standingAfter lists the problems that stand now. Those in before keep their age and their id.
func standingAfter(before []standing, snap *snapshot.Snapshot, w warming, own, shared []problem.Problem, now time.Time) (out []standing) {
	known, listed := map[key]notice{}, map[key]bool{}
	for _, s := range before {
		known[s.key] = s.notice
	}
	for i, p := range slices.Concat(own, shared) {
		n := problemNotice(snap, p, i < len(own), now)
		// To tell of a failed notification could cause the next one.
		if p.Kind == problem.NotifyFailed || listed[n.key] || len(out) == maxProblems {
			continue
		}
		if old, found := known[n.key]; found {
			n.id, n.event.Time = old.id, old.event.Time
		}
		listed[n.key], out = true, append(out, standing{n, n.event.Time.Add(patienceFor(snap, w, p))})
	}
	return out
}

func problemNotice(snap *snapshot.Snapshot, p problem.Problem, own bool, now time.Time) notice {
	host, identity := snap.Self().Name, identityOf(p)
	if own {
		identity = append(identity, host)
	}
	// The text may speak of "this host".
	e := control.Event{Time: now, Kind: control.ProblemEvent, Node: host, Text: host + " reports: " + p.Text, Problem: &p}
	if _, isGroup := snap.GroupIndex(p.Group()); isGroup {
		e.Group = p.Group()
	}
	n := notice{event: e, key: key(digest(identity...)), id: rand.Uint64(), kept: problemKept, own: own, inferred: !own}
	if followsAnAct(p.Kind) {
		n.kept = 0
	}
	return n
}

// identityOf is what stays the same while a problem lasts, whichever host looks at it.
func identityOf(p problem.Problem) []string {
	switch p.Kind {
	case problem.PeerRefuses, problem.PeerSilent, problem.PeerUnreachable: // a dying host passes through these
		return []string{"peer", p.Subject}
	case problem.FilesDiffer, problem.FailoverSlower, problem.VotersDiffer: // each host names other hosts
		return []string{string(p.Kind)}
	case problem.FileWarning, problem.CompanionTrouble: // there can be several, with no subject
		return []string{string(p.Kind), p.Text}
	}
	return []string{string(p.Kind), p.Subject}
}

// followsAnAct reports whether a kind of problem is the result of one attempt, and so never passes by itself.
func followsAnAct(kind problem.Kind) bool {
	return kind == problem.ReloadFailed || kind == problem.HookFailed
}

// patienceFor is how long a problem must last before it is told.
func patienceFor(snap *snapshot.Snapshot, w warming, p problem.Problem) time.Duration {
	neverHeard := func(m election.MemberView) bool {
		return m.Record == nil && problem.OfAddresses(m.ID.Addr()) == p.Subject
	}
	switch p.Kind {
	case problem.FilesDiffer, problem.ChecksDiffer, problem.PriorityUnmatched, problem.RestartNeeded, problem.FailoverSlower,
		problem.NoHostSelected, problem.DiscoveryFailed, problem.CompanionMissing, problem.NoGossipAddress,
		problem.VoterUnknown, problem.VoterNotVoting, problem.VotersDiffer:
		return rolloutAfter
	case problem.NoQuorum, problem.NoSpareVote:
		if awaitsFirstAnswer(snap) {
			return rolloutAfter
		}
	}
	switch {
	case followsAnAct(p.Kind), p.Kind == problem.SeveralPrimaries: // that has outlasted a switchover already
		return 0
	case w.explains(p), slices.ContainsFunc(snap.Members, neverHeard):
		return rolloutAfter
	}
	return problemAfter
}

// awaitsFirstAnswer reports whether every voter that is missing may still be booting: none of them has ever answered.
func awaitsFirstAnswer(snap *snapshot.Snapshot) bool {
	missing := slices.DeleteFunc(slices.Clone(snap.Quorum.Voters), snapshot.Present)
	hasAnswered := func(v election.VoterView) bool {
		return slices.ContainsFunc(snap.Members, func(m election.MemberView) bool {
			return m.Record != nil && snapshot.Means(v.Name, m.Record.Name, m.ID)
		})
	}
	return len(missing) > 0 && !slices.ContainsFunc(missing, hasAnswered)
}

func hasOnePrimary(snap *snapshot.Snapshot, group string) bool {
	i, found := snap.GroupIndex(group)
	return found && len(snap.Groups[i].Primaries) == 1
}
