package election

import (
	"net/netip"
	"time"
)

// Event is something that happened. The types below are all of them.
type Event interface{ apply(m *Machine) }

type (
	// Configured replaces the settings.
	Configured struct{ Settings Settings }
	// LinksChanged lists all links.
	LinksChanged struct{ Links []Link }
	// NeighboursListed answers Plan.ListNeighbours.
	NeighboursListed struct {
		Link       int
		Neighbours []Neighbour
	}
	// PeersListed gives the file's peers, and how many names do not resolve.
	PeersListed struct {
		Peers      []HostID
		Unresolved int
	}
	// Discovered says that a host may be a member.
	Discovered struct{ Host HostID }
	// Died is memberlist's death notice.
	Died struct{ Host HostID }
	// Received is a message from another host.
	Received struct{ Message Message }
	// Heard is a frame from another machine.
	Heard struct{ Frame Frame }
	// EchoAnswered says that one of Plan.Echoes has been answered.
	EchoAnswered struct {
		From   netip.Addr
		Serial uint32
	}
	// KnockAnswered says that a host's kernel has answered one of Plan.Knocks.
	KnockAnswered struct{ Host HostID }
	// KnockNotSent says that the daemon lacked the means to send one.
	KnockNotSent struct{ Host HostID }
	// Defended says that a daemon has answered one of Plan.Questions: it holds the address.
	Defended struct {
		Host HostID
		Addr netip.Addr
	}
	// SessionsChanged says whether vipd-bgp reaches a router. It counts only with Settings.Speaker.
	SessionsChanged struct{ IPv4, IPv6 Sessions }
	// ChecksBegun comes in the first step. It lets the machine renew what it has adopted
	// before the checks have a verdict, unless too many processes in a row have done so.
	// UnjudgedRuns is how many of those just before this one ended with no verdict.
	ChecksBegun struct{ UnjudgedRuns int }
	// Checked is a new verdict on a group's checks.
	Checked struct {
		Group   string
		Verdict Verdict
		Detail  string
		// FailingFor is the time since the first failed run, of those that led to Failing.
		FailingFor time.Duration
	}
	// Weighed gives the state of a group's checks with a weight. It comes in one step with Checked.
	Weighed struct {
		Group   string
		Penalty Penalty
	}
	// Tried is a verdict on a group's checks with when: holding, in one of Plan.Trials.
	Tried struct {
		Group   string
		Service Service
	}
	// EndpointsListed gives the addresses of pools that work only on a host with an endpoint:
	// those for which this host has one, and those for which it has none.
	EndpointsListed struct{ Ready, Lacking Set }
	// OutboxesChanged gives what the host's record is to say of its notifications.
	OutboxesChanged struct{ Outboxes []Outbox }

	// Added says that the kernel has these addresses of Plan.Add.
	Added struct{ Addrs []netip.Addr }
	// Refused says that the kernel would not add these addresses.
	Refused struct {
		Addrs []netip.Addr
		Error string
	}
	// Removed says that the kernel no longer has these addresses of Plan.Remove.
	Removed struct{ Addrs []netip.Addr }
	// NotRemoved says that the kernel would not remove these addresses. Whoever
	// sends it tries again, until it can send Removed.
	NotRemoved struct{ Addrs []netip.Addr }
	// Missing says that these addresses left the kernel without an order.
	Missing struct{ Addrs []netip.Addr }
	// NotRenewed says that the kernel would not renew these addresses. Renewed follows.
	NotRenewed struct {
		Addrs []netip.Addr
		Error string
	}
	// Renewed says that Plan.Renew is done, and how long the kernel worked on it.
	Renewed struct{ Took time.Duration }
	// Progressed says that the kernel is still at work. Orders that go for two seconds
	// with neither this nor an answer make it count as stuck.
	Progressed struct{}

	// GatesDone says that one of Plan.Gates is done or, with an Error, has failed and changed nothing.
	GatesDone struct {
		Order GateOrder
		Error string
	}

	// Drain drains or resumes this host.
	Drain struct{ On, Force bool }
	// Requested asks holders for planned moves. Repeat it until they are done.
	Requested struct{ Transfers []Transfer }
	// Sought asks all members for signs of life from a host. Repeat it while the search lasts.
	// The answers are in MemberView.Sighting.
	Sought struct{ Search Search }
	// Forget removes a host from every member, unless it answers.
	Forget struct{ Host HostID }
	// Stop hands everything over and leaves the cluster.
	Stop struct{}
	// Restart renews the leases for the next process.
	Restart struct{}
)

func (e Configured) apply(m *Machine) {
	m.clock.Configure(e.Settings.Failover, e.Settings.Lease)
	m.catalog.Configure(e.Settings)
	m.peers.Configured(e.Settings.Name)
	m.peers.SetDiscovering(e.Settings.Discover)
	m.patience.Configured()
	m.claims.Configured()
	m.standing.Configured()
	m.quorum.Configured()
	m.segment.Configured()
}

func (e LinksChanged) apply(m *Machine) {
	m.segment.SetLinks(e.Links)
	addrs := map[string][]netip.Prefix{}
	for _, l := range e.Links {
		addrs[l.Name] = l.Addrs
	}
	m.routed.SetLinks(addrs)
}

func (e NeighboursListed) apply(m *Machine) { m.segment.AddNeighbours(e.Link, e.Neighbours) }
func (e Heard) apply(m *Machine)            { m.segment.Heard(e.Frame) }
func (e EchoAnswered) apply(m *Machine)     { m.segment.EchoAnswered(e.From, e.Serial) }

func (e KnockAnswered) apply(m *Machine) { m.knocks.Answered(e.Host) }
func (e KnockNotSent) apply(m *Machine)  { m.knocks.NotSent(e.Host) }

func (e Defended) apply(m *Machine)        { m.routed.Defended(e.Host, e.Addr) }
func (e SessionsChanged) apply(m *Machine) { m.routed.SetSessions(e.IPv4, e.IPv6) }

func (e PeersListed) apply(m *Machine) { m.peers.List(e.Peers, e.Unresolved) }
func (e Discovered) apply(m *Machine)  { m.peers.Discover(e.Host) }
func (e Died) apply(m *Machine)        { m.peers.GiveUp(e.Host) }

func (e Received) apply(m *Machine) {
	if current := m.peers.Receive(&e.Message); current {
		m.claims.Requested(e.Message.Transfers)
	}
}

func (e ChecksBegun) apply(m *Machine) { m.leases.ChecksBegun(e.UnjudgedRuns) }

func (e Checked) apply(m *Machine) {
	if first := m.standing.Checked(e.Group, e.Verdict, e.Detail, e.FailingFor); first {
		m.leases.RenewNow() // adopted addresses have been waiting for this
	}
}

func (e Weighed) apply(m *Machine) { m.standing.Weighed(e.Group, e.Penalty) }
func (e Tried) apply(m *Machine)   { m.standing.Tried(e.Group, e.Service) }

func (e EndpointsListed) apply(m *Machine) { m.standing.Endpoints(e.Ready, e.Lacking) }

func (e OutboxesChanged) apply(m *Machine) {
	m.outboxes = e.Outboxes
	m.claims.Reconsider() // to publish them
}

func (e Added) apply(m *Machine)   { m.claims.Added(e.Addrs) }
func (e Refused) apply(m *Machine) { m.claims.Refused(e.Addrs, e.Error) }
func (e Missing) apply(m *Machine) { m.claims.Missing(e.Addrs) }

func (e NotRemoved) apply(m *Machine) { m.claims.NotRemoved(e.Addrs) }
func (e NotRenewed) apply(m *Machine) { m.claims.NotRenewed(e.Addrs, e.Error) }
func (Progressed) apply(m *Machine)   { m.leases.Progressed() }

func (e Removed) apply(m *Machine) {
	m.claims.Removed(e.Addrs)
	m.quorum.Removed(e.Addrs)
}

func (e GatesDone) apply(m *Machine) { m.quorum.Done(e.Order, e.Error) }

func (e Renewed) apply(m *Machine) {
	if leaseChanged := m.leases.Renewed(e.Took); leaseChanged {
		m.claims.Reconsider() // to publish it
	}
}

func (e Drain) apply(m *Machine)     { m.standing.Drain(e.On, e.Force) }
func (e Requested) apply(m *Machine) { m.claims.Request(e.Transfers) }

func (e Sought) apply(m *Machine) { m.peers.Search(e.Search) }
func (e Forget) apply(m *Machine) { m.peers.Forget(e.Host) }

func (Stop) apply(m *Machine) {
	if m.life.Stop() {
		m.standing.Reassess()
	}
}

func (Restart) apply(m *Machine) {
	if m.life.Restart() {
		m.claims.Reconsider()
	}
}
