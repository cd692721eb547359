package connections

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"vipd/election"
	"vipd/internal/order"
	"vipd/internal/problem"
	"vipd/internal/prose"
)

const (
	// overdue is how far a standby may fall behind before that is a problem.
	overdue = 10 * time.Second
	// failureShown is how long a failure of the kernel stays in status, unless it comes again.
	failureShown = time.Minute
)

// Status is what this host knows of the copies: its own, and those of its standbys.
type Status struct {
	// Copies are by group, and sorted by host.
	Copies   map[string][]Copy
	Problems []problem.Problem
}

// Copy is what one standby knows of one group's connections.
type Copy struct {
	Node  string
	Self  bool
	Known int
	// Behind is the age of the oldest list in it.
	Behind time.Duration
}

// tally adds up the addresses of each group and host.
type tally map[string]map[string]Copy

func (t tally) add(group string, c Copy) {
	if t[group] == nil {
		t[group] = map[string]Copy{}
	}
	sum := t[group][c.Node]
	c.Known, c.Behind = c.Known+sum.Known, max(c.Behind, sum.Behind)
	t[group][c.Node] = c
}

// Status may wait for the kernel.
func (t *Tracker) Status() Status {
	now, sums := t.roles.Load(), tally{}
	status := Status{Copies: map[string][]Copy{}}
	status.Problems = slices.Concat(t.copies.describe(now, sums), t.supplies.describe(now, sums), t.failures.problems())
	if t.lister.full.Load() {
		status.Problems = append(status.Problems, problem.New(problem.TooManyConnections, "",
			"This host has more connections than the %d that it can copy, so the loss of it would leave the newest to time out.", t.lister.limit))
	}
	if t.lister.masquerades.Load() {
		status.Problems = append(status.Problems, problem.New(problem.GatewayMasquerades, "",
			"This host translates the connections that it routes to an address of its own, so connections: keep cannot keep them."))
	}
	for group, byNode := range sums {
		status.Copies[group] = order.Sorted(maps.Values(byNode), func(a, b Copy) int { return cmp.Compare(a.Node, b.Node) })
	}
	return status
}

func (cs *copies) describe(now *roles, sums tally) (problems []problem.Problem) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	late, partial := map[string]bool{}, false
	for addr, r := range now.byAddr {
		own, c := Copy{Node: now.self, Self: true}, cs.byAddr[addr]
		expected := r.keep && r.holder.IsValid() && !r.isHere()
		switch {
		case c != nil:
			own.Known, own.Behind, partial = len(c.conns), time.Since(c.at), partial || c.partial
		case expected:
			own.Behind = min(time.Since(r.since), time.Since(cs.began))
		default:
			continue
		}
		sums.add(r.name, own)
		if expected && r.holderAlive && own.Behind >= overdue {
			late[r.name] = true
		}
	}
	if len(late) > 0 {
		problems = append(problems, problem.New(problem.ConnectionsNotCopied, now.self,
			"This host has had no list of connections from the holder of group %s for over %v, so it may not keep them after a move.",
			prose.List(slices.Sorted(maps.Keys(late))), overdue))
	}
	if partial {
		problems = append(problems, problem.New(problem.TooManyConnections, "",
			"The holders have more connections than the %d that this host can copy, so a move to it would leave some to time out.", cs.limit))
	}
	return problems
}

func (s *supplies) describe(now *roles, sums tally) (problems []problem.Problem) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, to := range order.Sorted(maps.Keys(s.all), election.HostID.Compare) {
		one, name := s.all[to], now.standbys[to].name
		if name == "" {
			continue
		}
		for addr, l := range one.known {
			if r := now.byAddr[addr]; r.serves() && (r.keep || l.size() > 0) {
				sums.add(r.name, Copy{Node: name, Known: l.size(), Behind: time.Since(l.at)})
			}
		}
		if one.owes() && time.Since(one.owedSince) >= overdue {
			problems = append(problems, problem.New(problem.ConnectionsNotCopied, name,
				"Connections cannot be copied to %s by TCP on its gossip port, so a move to it would leave them to time out.", name))
		}
	}
	return problems
}

// failures remembers the last thing that the kernel refused.
type failures struct {
	mu   sync.Mutex
	last error
	at   time.Time
}

// note ignores nil.
func (f *failures) note(err error) {
	if err == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.last, f.at = err, time.Now()
}

func (f *failures) problems() []problem.Problem {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last == nil || time.Since(f.at) > failureShown {
		return nil
	}
	return []problem.Problem{problem.New(problem.ConnectionsFailed, "", "A move may leave connections to time out: cannot %v.", f.last)}
}
