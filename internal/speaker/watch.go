// Package speaker judges, from the calls of vipd-bgp, whether this host can tell a
// router of its addresses. It has no clock and does no I/O.
//
// A host with no session must give its addresses up. But routers keep the routes of a
// vipd-bgp that restarts, so that must move nothing. A family is therefore down at once
// only if a vipd-bgp that has had its chance says so. In doubt the last verdict stands,
// until Grace has passed since a session was last known to be up.
package speaker

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"vipd/election"
	"vipd/internal/bgp"
	"vipd/internal/config"
)

const (
	// Grace is half the time for which vipd-bgp asks routers to keep its routes.
	Grace = 15 * time.Second
	// Tick is how often Advance is to be called.
	Tick = 500 * time.Millisecond
	// patience is how long vipd-bgp may go without a call. It makes two a second.
	patience = 3 * time.Second
	// longestStep is the most that counts of one wait. The daemon has slept through the rest.
	longestStep = 2 * Tick
)

// Watch follows one host's vipd-bgp. The zero value is for a file with no bgp.peers.
type Watch struct {
	file config.BGP
	// now leaves out the daemon's stalls, in which no call could be heard.
	now time.Duration
	// caughtUpAt is when the calls that waited during a stall have all been heard.
	caughtUpAt time.Duration

	heard    bool
	report   bgp.Report    // the newest
	calledAt time.Duration // or when the watch began

	ipv4, ipv6 family
}

// family is what is known of the sessions that carry IPv4, or IPv6.
type family struct {
	verdict election.Sessions
	upAt    time.Duration // when one was last known to be up, or when the watch began
	wasUp   bool          // since vipd-bgp last started
}

// State is what status shows of vipd-bgp.
type State struct {
	// Running says that it calls, and Missing that it should and does not. At first neither holds.
	Running, Missing bool
	Sessions         []bgp.Session
	Troubles         []string
}

// Configure takes the file's section.
func (w *Watch) Configure(file config.BGP) {
	if file.InUse != w.file.InUse {
		*w = Watch{}
	}
	w.file = file
	w.judge()
}

// Advance says how much time has passed since its last call.
func (w *Watch) Advance(elapsed time.Duration) {
	w.now += min(elapsed, longestStep)
	if elapsed > longestStep {
		w.caughtUpAt = w.now + longestStep
	}
	w.judge()
}

// Hear takes a call.
func (w *Watch) Hear(report bgp.Report) {
	if overtaken := w.running() && report.Sent < w.report.Sent; overtaken {
		return
	}
	if restarted := report.Sent-report.Uptime > w.report.Sent; restarted {
		w.ipv4.wasUp, w.ipv6.wasUp = false, false
	}
	w.heard, w.report, w.calledAt = true, report, w.now
	for _, s := range report.Sessions {
		if s.Up && s.IPv4 {
			w.ipv4.upAt, w.ipv4.wasUp = w.now, true
		}
		if s.Up && s.IPv6 {
			w.ipv6.upAt, w.ipv6.wasUp = w.now, true
		}
	}
	w.judge()
}

// Verdict is for the election.
func (w *Watch) Verdict() election.SessionsChanged {
	return election.SessionsChanged{IPv4: w.ipv4.verdict, IPv6: w.ipv6.verdict}
}

// State has no sessions while vipd-bgp is missing, since its last word is no longer true.
func (w *Watch) State() State {
	if !w.running() {
		return State{Missing: w.missing()}
	}
	return State{Running: true, Sessions: w.report.Sessions, Troubles: w.report.Troubles}
}

func (w *Watch) missing() bool { return w.now-w.calledAt > patience }

func (w *Watch) running() bool { return w.heard && !w.missing() }

func (w *Watch) judge() {
	w.ipv4.verdict = w.verdictOf(w.ipv4, netip.IPv4Unspecified(), "IPv4")
	w.ipv6.verdict = w.verdictOf(w.ipv6, netip.IPv6Unspecified(), "IPv6")
}

// verdictOf judges the family of the address like.
func (w *Watch) verdictOf(f family, like netip.Addr, name string) election.Sessions {
	down := func(detail string) election.Sessions {
		return election.Sessions{State: election.SessionsDown, Detail: detail}
	}
	if len(w.file.Peers) == 0 {
		return down("bgp.peers has none for this host")
	}
	if !slices.ContainsFunc(w.file.Peers, func(p config.BGPPeer) bool { return p.Carries(like) }) {
		return down("bgp.peers has none for " + name)
	}
	var sessions []bgp.Session
	for _, s := range w.State().Sessions {
		if like.Is4() && s.IPv4 || like.Is6() && s.IPv6 {
			sessions = append(sessions, s)
		}
	}
	switch {
	case slices.ContainsFunc(sessions, func(s bgp.Session) bool { return s.Up }):
		return election.Sessions{State: election.SessionsUp}
	case f.verdict.State != election.SessionsDown && w.now-f.upAt < Grace && !w.isCertain(f, sessions):
		return f.verdict
	case !w.running():
		return down("vipd-bgp does not run")
	case len(sessions) == 0:
		return down("vipd-bgp has none for " + name)
	}
	return down(describe(sessions))
}

// isCertain reports whether sessions, which are all down, are so for another cause than a start.
func (w *Watch) isCertain(f family, sessions []bgp.Session) bool {
	if !w.running() || w.now < w.caughtUpAt {
		return false
	}
	if f.verdict.State == election.SessionsUnknown {
		// vipd-bgp reads new peers after the daemon does, and then has to try them.
		untried := len(sessions) == 0 || slices.ContainsFunc(sessions, func(s bgp.Session) bool { return s.Fault == bgp.Connecting })
		return !untried && w.report.Uptime >= Grace
	}
	return f.wasUp || w.report.Uptime >= Grace
}

// describe is short, and stays the same while the faults do, since all members get it.
func describe(sessions []bgp.Session) string {
	const most = 2
	var parts []string
	for _, s := range sessions {
		parts = append(parts, s.Peer+": "+phrase(s.Fault))
	}
	slices.Sort(parts)
	if len(parts) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(parts[:most], ", "), len(parts)-most)
	}
	return strings.Join(parts, ", ")
}
