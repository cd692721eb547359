package lab

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// silentRounds in a row end a turn. A change to the switch can cost a single one. They are
// counted, and not timed, so that a stall of the lab ends no turn.
const silentRounds = 5

// Turn is a time in which a host served an address without a break.
type Turn struct {
	Host     *Host
	Addr     netip.Addr
	From, To time.Time

	first, last int // rounds of the survey
}

func (t Turn) String() string {
	const exact = clock + "000"
	return fmt.Sprintf("%s served %s from %s to %s", t.Host, t.Addr, t.From.Format(exact), t.To.Format(exact))
}

// addTurn joins a turn with those that it touches. All are of one host and address.
func addTurn(turns []Turn, added Turn) []Turn {
	others := slices.DeleteFunc(turns, func(t Turn) bool {
		if t.first-added.last > silentRounds || added.first-t.last > silentRounds {
			return false
		}
		if t.From.Before(added.From) {
			added.From, added.first = t.From, t.first
		}
		if t.To.After(added.To) {
			added.To, added.last = t.To, t.last
		}
		return true
	})
	return append(others, added)
}

// Service is what a Survey saw.
type Service struct {
	Turns []Turn // in the order in which they began

	rounds []time.Time
}

func (s Service) String() string {
	lines := make([]string, len(s.Turns))
	for i, turn := range s.Turns {
		lines[i] = turn.String()
	}
	return tail(strings.Join(lines, "\n"))
}

// Rounds is how many the survey has begun.
func (s Service) Rounds() int { return len(s.rounds) }

// Of returns the turns at one address.
func (s Service) Of(addr netip.Addr) []Turn {
	return slices.DeleteFunc(slices.Clone(s.Turns), func(t Turn) bool { return t.Addr != addr })
}

// Serving returns the hosts whose turn at addr has not ended.
func (s Service) Serving(addr netip.Addr) (hosts Hosts) {
	for _, turn := range s.Of(addr) {
		if !s.ended(turn) {
			hosts = append(hosts, turn.Host)
		}
	}
	return hosts
}

// ended leaves out the newest round, which may still be on its way.
func (s Service) ended(t Turn) bool { return len(s.rounds)-1 > t.last+silentRounds }

// Overlaps returns each pair of turns in which two hosts served one address at the same moment.
func (s Service) Overlaps() (pairs [][2]Turn) {
	for i, earlier := range s.Turns {
		for _, later := range s.Turns[i+1:] {
			if later.From.After(earlier.To) {
				break
			}
			if later.Addr == earlier.Addr {
				pairs = append(pairs, [2]Turn{earlier, later})
			}
		}
	}
	return pairs
}

// Late returns the connections that still delivered a write after the turn in which they
// were opened. Each of them must have gone to or through that host.
func (s Service) Late(through *Host, connections []Connection) (late []Connection) {
	for _, c := range connections {
		// It may belong to a turn that has just begun, and that no round has seen yet.
		if len(s.rounds) < 2 || c.Opened.After(s.rounds[len(s.rounds)-2]) {
			continue
		}
		if end, ok := s.endOfTurn(through, c.Addr, c.Opened); ok && c.Delivered.After(end) {
			late = append(late, c)
		}
	}
	return late
}

// endOfTurn returns a time by which the host's turn of that moment was certainly over, if it is over.
// For a moment between two turns, that is the earlier turn.
func (s Service) endOfTurn(h *Host, addr netip.Addr, moment time.Time) (end time.Time, ok bool) {
	for _, turn := range s.Of(addr) {
		// A turn may begin just after the last probe that the host ignored.
		if turn.Host != h || turn.first > 0 && moment.Before(s.rounds[turn.first-1]) {
			continue
		}
		if ok = s.ended(turn); ok {
			end = s.rounds[turn.last+silentRounds]
		}
	}
	return end, ok
}
