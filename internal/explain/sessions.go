package explain

import (
	"net/netip"
	"time"

	"vipd/election"
	"vipd/internal/bgp"
	"vipd/internal/control"
	"vipd/internal/metrics"
	"vipd/internal/problem"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
	"vipd/internal/speaker"
)

// advertiseWithin is how long vipd-bgp may take to send a route and to say so.
const advertiseWithin = 5 * time.Second

// speakerStatus is nil on a host that has no use for vipd-bgp.
func (f Facts) speakerStatus() *control.Speaker {
	if cfg := f.Snapshot.Config; !cfg.NeedsSpeaker() && (len(cfg.BGP.Peers) == 0 || !f.Speaker.Running) {
		return nil
	}
	st := &control.Speaker{Running: f.Speaker.Running, Sessions: []bgp.Session{}}
	for _, s := range f.Speaker.Sessions {
		s.Advertised = append([]bgp.Range{}, s.Advertised...)
		st.Sessions = append(st.Sessions, s)
	}
	return st
}

func (f Facts) speakerProblems() (out []problem.Problem) {
	if !f.Snapshot.Config.BGP.InUse {
		return nil
	}
	if f.Speaker.Missing && f.Snapshot.Config.NeedsSpeaker() {
		out = append(out, problem.New(problem.SpeakerMissing, "", "vipd-bgp is not running on this host, so it can tell no router of its addresses."))
	}
	for _, text := range f.Speaker.Troubles {
		out = append(out, problem.Problem{Kind: problem.SpeakerTrouble, Text: prose.Sentence("vipd-bgp: " + text)})
	}
	for _, s := range f.Speaker.Sessions {
		if !s.Up && s.Fault != bgp.Connecting {
			text := prose.Sentence("The BGP session with " + s.Peer + " is down: " + speaker.WhyDown(s))
			out = append(out, problem.Problem{Kind: problem.SessionDown, Subject: s.Peer, Text: text})
		}
	}
	if addrs := unadvertised(f.Snapshot, f.Speaker.Sessions); len(addrs) > 0 {
		out = append(out, problem.New(problem.NotAdvertised, problem.OfAddresses(addrs...),
			"This host holds %s, but vipd-bgp has sent no router a route there.", prose.Addresses(election.NewSet(addrs...))))
	}
	return out
}

// unadvertised lists the addresses held here that a session has had the time to carry, and that none does.
func unadvertised(snap *snapshot.Snapshot, sessions []bgp.Session) (addrs []netip.Addr) {
	var sent []netip.Addr
	var ready4, ready6 bool
	for _, s := range sessions {
		if s.Up {
			sent = append(sent, speaker.Advertised(s)...)
		}
		if s.Up && snap.At.Sub(s.Since) > advertiseWithin {
			ready4, ready6 = ready4 || s.IPv4, ready6 || s.IPv6
		}
	}
	advertised := election.NewSet(sent...)
	for i, g := range snap.Config.Groups {
		if !g.Routed {
			continue
		}
		for _, a := range snap.Groups[i].Addresses {
			settled := a.Holder == 0 && a.Local == election.Held && a.Age > advertiseWithin
			ready := a.Addr.Is4() && ready4 || a.Addr.Is6() && ready6
			if settled && ready && !advertised.Contains(a.Addr) {
				addrs = append(addrs, a.Addr)
			}
		}
	}
	return addrs
}

func measureSpeaker(st *control.Speaker) *metrics.Speaker {
	if st == nil {
		return nil
	}
	out := &metrics.Speaker{Running: st.Running}
	for _, s := range st.Sessions {
		out.Sessions = append(out.Sessions, metrics.Session{
			Peer: s.Peer, Up: s.Up, Fault: string(s.Fault), Advertised: len(speaker.Advertised(s)),
		})
	}
	return out
}
