package doctor

import (
	"os"
	"slices"

	"vipd/internal/bgp"
	"vipd/internal/problem"
)

const (
	startSpeakerFix   = "Run systemctl enable --now vipd-bgp. If it fails, journalctl -u vipd-bgp says why."
	installSpeakerFix = "Install the package vipd-bgp, and run systemctl enable --now vipd-bgp. If FRR or BIRD is to export the routes, delete bgp.peers instead."
)

// faultFixes have the advice for a session that is down.
var faultFixes = map[bgp.Fault]string{
	bgp.NoAnswer:      "Check the peer's address and port, and that the firewalls on the way let TCP through. A router that is not on this host's link needs multihop, on both sides.",
	bgp.Refused:       "Start BGP on the router, and add this host's address as a neighbour there. After an error BIRD refuses a peer for a while, unless its error wait time is lowered.",
	bgp.WrongAS:       "Make the peer's asn the router's own number, and bgp.asn the number that the router expects of this host. Then run vipd reload.",
	bgp.WrongPassword: "Give the router and the peer's password_file the same password, or give neither one. Then run vipd reload.",
	bgp.NoRoute:       "Bring up the link to the router. address: gateway needs a default route, and an unnumbered router must send router advertisements.",
	bgp.HoldExpired:   "Check the link to the router, and that the router runs. If either is only busy, raise bgp.hold_time and run vipd reload.",
	bgp.BFDFailed:     "Check the link to the router, that it has BFD for this neighbour, and that the firewalls let BFD's UDP through. Or delete the peer's bfd.",
}

// checkSpeaker is about a host whose routes leave by vipd-bgp.
func (e *exam) checkSpeaker() {
	if !e.cfg.NeedsSpeaker() {
		return
	}
	if e.status != nil {
		e.noteGracefulRestart()
		return
	}
	e.skip("The BGP sessions: that needs a running daemon.")
	switch {
	case e.speakerRuns():
	case e.speakerInstalled():
		// Before the first start, neither program runs.
		e.add(brokenIf(!e.absent), Speaker, "vipd-bgp is not running on this host, so it can hold no routed address.", startSpeakerFix)
	default:
		e.add(Broken, Speaker, "The file has bgp.peers and vipd-bgp is not installed, so this host can hold no routed address.", installSpeakerFix)
	}
}

func (e *exam) speakerRuns() bool {
	return slices.ContainsFunc(e.glob("proc/[0-9]*/comm"), func(comm string) bool { return read(comm) == "vipd-bgp" })
}

func (e *exam) speakerInstalled() bool {
	return slices.ContainsFunc([]string{"usr/bin", "usr/sbin", "usr/local/bin", "usr/local/sbin"}, func(folder string) bool {
		_, err := os.Stat(e.path(folder, "vipd-bgp"))
		return err == nil
	})
}

func (e *exam) sessions() []bgp.Session {
	if e.status.BGP == nil {
		return nil
	}
	return e.status.BGP.Sessions
}

// noteGracefulRestart is no finding, because many routers cannot have it, and all else works.
func (e *exam) noteGracefulRestart() {
	var routers, withBFD []string
	for _, s := range e.sessions() {
		switch {
		case !s.Up || s.GracefulRestart:
		case s.BFD != "":
			withBFD = append(withBFD, s.Peer)
		default:
			routers = append(routers, s.Peer)
		}
	}
	const question = "Whether an outage is acceptable each time that vipd-bgp restarts: "
	if routers != nil {
		e.skip(question+"graceful restart is off on %s, so this host's routes are dropped meanwhile. Turn it on there, or drain this host first.", some(routers))
	}
	if withBFD != nil {
		e.skip(question+"BFD with %s rules out a graceful restart. Drain this host first.", some(withBFD))
	}
}

// speakerAdvice is for a daemon that misses vipd-bgp.
func (e *exam) speakerAdvice(a advice) advice {
	switch {
	case e.speakerRuns():
		a.fix = "It has a process, which may be frozen or have another --socket than the daemon. See journalctl -u vipd-bgp, and run systemctl restart vipd-bgp."
	case !e.speakerInstalled():
		a.fix = installSpeakerFix
	}
	return a
}

// sessionAdvice goes by the session's fault, and by whether another stands in for it.
func (e *exam) sessionAdvice(a advice, p problem.Problem) advice {
	sessions := e.sessions()
	i := slices.IndexFunc(sessions, func(s bgp.Session) bool { return s.Peer == p.Subject && !s.Up })
	if i < 0 {
		return a
	}
	if fix, known := faultFixes[sessions[i].Fault]; known {
		a.fix = fix
	}
	lost4, lost6 := sessions[i].IPv4, sessions[i].IPv6
	for _, s := range sessions {
		if s.Up {
			lost4, lost6 = lost4 && !s.IPv4, lost6 && !s.IPv6
		}
	}
	for _, addr := range e.routedAddresses() {
		if addr.Is4() && lost4 || addr.Is6() && lost6 {
			a.severity = Broken
		}
	}
	return a
}
