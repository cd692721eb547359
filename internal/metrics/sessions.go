package metrics

// Speaker is this host's vipd-bgp.
type Speaker struct {
	Running  bool
	Sessions []Session
}

// Session is one with a router.
type Session struct {
	Peer       string
	Up         bool
	Fault      string // why it is down
	Advertised int
}

func (s *series) sessions(out page) {
	if s.Speaker == nil {
		return
	}
	out.gauge("vipd_bgp_speaker_up", "Whether vipd-bgp runs on this host. Only where it has peers.")(flag(s.Speaker.Running))
	var (
		up         = out.gauge("vipd_bgp_session_up", "Whether the session with a router is up.", "peer")
		fault      = out.gauge("vipd_bgp_session_fault", "1 for why a session is down. One that is up has no series.", "peer", "fault")
		advertised = out.gauge("vipd_bgp_session_advertised", "Addresses that a router has been sent.", "peer")
	)
	for _, session := range s.Speaker.Sessions {
		up(flag(session.Up), session.Peer)
		advertised(float64(session.Advertised), session.Peer)
		if !session.Up {
			fault(1, session.Peer, session.Fault)
		}
	}
}
