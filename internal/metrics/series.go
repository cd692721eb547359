package metrics

import (
	"strconv"

	"vipd/election"
)

// Names and labels are fixed for good: users' alerts depend on them. No series
// is per pair of hosts, and only a holder has one for an address. So except in mode
// anycast, a cluster's total grows with its addresses plus its hosts.

// series gives one scrape's State to a page.
type series struct {
	State
	groupMoves map[string]uint64
}

func (s *series) addTo(out page) {
	s.host(out)
	s.groups(out)
	s.ports(out)
	s.targets(out)
	s.sessions(out)
	s.quorum(out)
}

func (s *series) host(out page) {
	out.gauge("vipd_info", "Always 1. The labels are cluster.name, node.name and the release.",
		"cluster_name", "node_name", "version")(1, s.Cluster, s.Node, s.Version)
	out.gauge("vipd_drained", "Whether this host is drained.")(flag(s.Drained))
	out.gauge("vipd_warnings", "Warnings that vipd status shows on this host.")(float64(s.Warnings))
	problems := out.gauge("vipd_problems", "Warnings that vipd status shows on this host, by kind. A kind with none has no series.", "kind")
	for kind, n := range s.Problems {
		problems(float64(n), string(kind))
	}
	out.gauge("vipd_failover_in_effect_seconds", "The failover time that this host uses.")(s.Failover.InEffect)
	out.gauge("vipd_failover_configured_seconds", "This host's cluster.failover.")(s.Failover.Configured)
	out.gauge("vipd_round_trip_seconds", "The round trip behind the failover time in effect.")(s.Failover.RoundTrip)
	out.gauge("vipd_config_last_reload_successful", "Whether the last reload worked. It is 1 before the first.")(flag(!s.ReloadFailed))
	members := out.gauge("vipd_members", "Members and listed peers, as this host sees them. It counts itself.", "state")
	for _, state := range []election.MemberState{election.Alive, election.Silent, election.Dead, election.Departed} {
		members(float64(s.Members[state]), string(state))
	}
	out.counter("vipd_conflicts_total", "Times that this host met a second holder of its addresses.")(float64(s.Counts.Conflicts))
	out.counter("vipd_addresses_restored_total", "Addresses put back after another program removed them.")(float64(s.Counts.Restored))
	out.counter("vipd_frames_dropped_total", "ARP and NDP frames that came faster than they were read.")(float64(s.FramesDropped))
	dropped := out.counter("vipd_gossip_dropped_total", "Gossip messages that this host dropped.", "reason")
	dropped(float64(s.Counts.Stale), "stale")
	for reason, n := range s.GossipDropped {
		dropped(float64(n), reason)
	}
}

func (s *series) groups(out page) {
	var (
		address    = out.gauge("vipd_address_held", "1 for each address that this host holds. Other hosts have no such series.", "group", "address")
		all        = out.gauge("vipd_group_addresses", "Addresses in the group.", "group")
		held       = out.gauge("vipd_group_addresses_held", "Addresses of the group that this host holds.", "group")
		unheld     = out.gauge("vipd_group_addresses_unheld", "Addresses of the group that no member holds, less the spares of a per-node group.", "group")
		holders    = out.gauge("vipd_group_holders", "The fewest hosts that hold one of the group's addresses. Only in mode anycast.", "group")
		candidates = out.gauge("vipd_group_candidates", "Hosts that could hold the group's addresses or, in mode host, that serve it.", "group")
		eligible   = out.gauge("vipd_group_eligible", "Whether this host is one of the group's candidates.", "group")
		passing    = out.gauge("vipd_group_checks_passing", "Whether this host passes the group's checks. Absent with no checks or no verdict.", "group")
		priority   = out.gauge("vipd_group_priority", "This host's priority in effect. Only in a group with weighted checks.", "group")
		backingOff = out.gauge("vipd_group_backing_off", "Whether this host waits after its service has failed. Only in a group with checks for the holder.", "group")
		primaries  = out.gauge("vipd_group_primaries", "Hosts that pass the group's checks. Only in a group with primary: true, where it should be 1.", "group")
		known      = out.gauge("vipd_group_connections_known", "Connections of the group's other holders that this host has a copy of. Only on a standby.", "group")
		behind     = out.gauge("vipd_group_connections_behind_seconds", "The age of that copy. Only on a standby.", "group")
		moves      = out.counter("vipd_group_moves_total", "Times that addresses of the group moved to this host.", "group")
	)
	for _, g := range s.Groups {
		for _, a := range g.Held {
			address(1, g.Name, a.String())
		}
		all(float64(g.Addresses), g.Name)
		held(float64(len(g.Held)), g.Name)
		unheld(float64(g.Unheld), g.Name)
		candidates(float64(g.Candidates), g.Name)
		eligible(flag(g.Candidate), g.Name)
		moves(float64(s.groupMoves[g.Name]), g.Name)
		if g.Checked {
			passing(flag(g.Passing), g.Name)
		}
		if g.Copy != nil {
			known(float64(g.Copy.Known), g.Name)
			behind(g.Copy.BehindSeconds, g.Name)
		}
		if g.Anycast {
			holders(float64(g.Holders), g.Name)
		}
		if g.Primary {
			primaries(float64(g.Primaries), g.Name)
		}
		if g.Weighted {
			priority(float64(g.Priority), g.Name)
		}
		if g.OnTrial {
			backingOff(flag(g.BackingOff), g.Name)
		}
	}
}

func (s *series) ports(out page) {
	var (
		all   = out.gauge("vipd_port_backends", "Backends of a balanced port.", "group", "port", "protocol")
		allUp = out.gauge("vipd_port_backends_up", "Backends of a balanced port that are fit for new connections.", "group", "port", "protocol")
		up    = out.gauge("vipd_backend_up", "Whether a backend is fit for new connections. Only on hosts that serve the port.", "group", "port", "protocol", "backend")
		open  = out.gauge("vipd_backend_open_connections", "Open connections or UDP flows that this host sent to a backend.", "group", "port", "protocol", "backend")
		total = out.counter("vipd_backend_connections_total", "Connections or UDP flows that this host sent to a backend.", "group", "port", "protocol", "backend")
	)
	for _, p := range s.Ports {
		number, protocol, fit := strconv.Itoa(int(p.Port)), string(p.Protocol), 0.0
		for _, b := range p.Backends {
			if fit += flag(b.Up); p.Serving {
				labels := []string{p.Group, number, protocol, b.Addr.String()}
				up(flag(b.Up), labels...)
				open(float64(b.Open), labels...)
				total(float64(b.Total), labels...)
			}
		}
		all(float64(len(p.Backends)), p.Group, number, protocol)
		allUp(fit, p.Group, number, protocol)
	}
}

func (s *series) targets(out page) {
	var (
		queued  = out.gauge("vipd_notify_queued", "Events that wait on this host for an entry of notify.", "entry")
		sent    = out.counter("vipd_notify_sent_total", "Events that this host delivered.", "entry")
		failed  = out.counter("vipd_notify_failures_total", "Tries to deliver that failed.", "entry")
		dropped = out.counter("vipd_notify_dropped_total", "Events that this host gave up.", "entry")
	)
	for i, t := range s.Targets {
		entry := strconv.Itoa(i + 1)
		queued(float64(t.Queued), entry)
		sent(float64(t.Sent), entry)
		failed(float64(t.Failed), entry)
		dropped(float64(t.Dropped), entry)
	}
}

func flag(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
