package quorum

import (
	"slices"
	"testing"
	"time"

	"vipd/internal/lab"
)

// steady is a watch over a service that must not be disturbed.
type steady struct {
	*site
	holder       *lab.Host
	stream       streams
	turns, ended int
}

func (s *site) watch() *steady {
	holder := s.waitServedBy(s.candidates...)
	return &steady{
		site: s, holder: holder, stream: s.stream(),
		turns: len(s.survey.Service().Turns), ended: s.countEnded(s.loyal[holder]),
	}
}

func (w *steady) wantNothingLost(step string) {
	w.t.Helper()
	w.stream.waitServedBy(w.holder)
	for _, stream := range w.stream {
		if traffic := stream.Lap(); traffic.Lost > 0 || !slices.Equal(traffic.Servers, lab.Hosts{w.holder}) {
			w.t.Fatalf("%s: want every packet answered by %s: %v", step, w.holder, traffic)
		}
	}
	if service := w.survey.Service(); len(service.Turns) != w.turns {
		w.t.Fatalf("%s: the service had a break", step)
	}
	w.waitWritten(w.loyal[w.holder])
	if w.countEnded(w.loyal[w.holder]) != w.ended {
		w.t.Fatalf("%s: a connection was reset: %v", step, w.store.Connections(w.loyal[w.holder]))
	}
}

func (s *site) countEnded(client *lab.Host) int {
	return len(slices.DeleteFunc(s.store.Connections(client), func(c lab.Connection) bool { return !c.Ended }))
}

// outlast waits until each vote from before now has run out. Only new votes can then keep the service.
func (w *steady) outlast(vote time.Duration) {
	w.t.Helper()
	lab.Consistently(w.t, vote+vote/10, "the addresses are served", func() bool { return len(w.serving()) == len(w.addrs) })
}

// lastVote is the long one that a holder gets before it restarts.
const lastVote = 5 * time.Second

func TestARestartOfTheHolderLosesNothing(t *testing.T) {
	l := dual(t)
	s := newSite(t, l, 2)
	s.fence = longFence
	holder := s.start()
	w := s.watch()
	for range 2 {
		holder.Restart()
		s.hosts().WaitJoined()
	}
	w.outlast(lastVote)
	w.wantNothingLost("two restarts")
	wantHooks(t, holder, "acquire")

	// The new process is back at the usual fence.
	holder.Freeze()
	s.waitFenced(holder)
}

// With one voter down, each vote is needed. So a restarted voter must vote at once.
func TestARestartOfEachVoterLosesNothingWhileOneIsDown(t *testing.T) {
	l := dual(t)
	s := newSite(t, l, 2)
	s.fence = longFence
	holder := s.start()
	w := s.watch()
	s.other(holder).PowerOff()
	s.witnesses[0].Restart()
	w.outlast(s.fence)
	w.wantNothingLost("a restart of the witness")
	holder.Restart()
	w.outlast(lastVote)
	w.wantNothingLost("a restart of the holder")
	wantHooks(t, holder, "acquire")
}

func TestAMoveAndADrainHaveAShortGapAndNoOverlap(t *testing.T) {
	l := dual(t)
	s := newSite(t, l, 2)
	s.fence, s.roundEvery = longFence, time.Millisecond
	first := s.start()
	second, stream, observer := s.other(first), s.stream(), l.Observe(s.addrs...)
	handOver := func(from, to *lab.Host, command string, args ...string) {
		t.Helper()
		from.MustVipd(command, args...)
		if len(from.Held()) > 0 || !slices.Equal(to.Held(), s.addrs) {
			t.Errorf("%s returned while %s had %v, and %s had %v", command, from, from.Held(), to, to.Held())
		}
		stream.waitServedBy(to)
		s.waitServedBy(to)
		// The limit is loose, yet far below the time in which votes run out by themselves.
		for _, one := range stream {
			if traffic := one.Lap(); traffic.Outage > s.fence/4 {
				t.Errorf("%s: want a short gap: %v", command, traffic)
			}
		}
		// The survey judges overlaps. The old holder's kernel may still list the address, behind its shut gate.
		if holding := observer.Lap(); len(holding.Changes) != 2*len(s.addrs) {
			t.Errorf("%s: want one removal and one addition of each address: %v", command, holding)
		}
	}
	handOver(first, second, "move", "db", "--to", second.Name)
	handOver(second, first, "drain")
	s.waitNoneStuck(s.loyal[first])
	wantHooks(t, first, "acquire", "release move", "acquire drained")
	wantHooks(t, second, "acquire move", "release drained")
}

func TestVotersChangeOneAtATimeUnderTraffic(t *testing.T) {
	l := dual(t)
	s := newSite(t, l, 2)
	old, added := s.witnesses[0], l.Host("d")
	s.gossipFrom = (*lab.Host).Addr6
	s.fence, s.witnesses = longFence, lab.Hosts{old, added}
	holder := s.start()
	w := s.watch()
	change := func(voters lab.Hosts, order ...*lab.Host) {
		t.Helper()
		s.voters = voters
		for _, h := range order {
			h.Configure(s.config(h))
			h.MustVipd("reload")
			w.outlast(s.fence / 5) // a ballot, while the lists differ
			w.wantNothingLost("a reload of " + h.Name)
		}
	}
	standby := s.other(holder)
	change(s.hosts(), holder, standby, old, added)
	change(s.hosts().Without(old), added, old, standby, holder)

	// Now only the new voter can make a majority.
	old.PowerOff()
	holder.PowerOff()
	w.stream.waitServedBy(standby)
}
