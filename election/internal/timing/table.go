package timing

import "time"

// Table has every duration of the election. Those that depend on nothing are the
// constants beside its methods.
type Table struct {
	failover, lease time.Duration
	others          int
}

// Configure takes cluster.failover and cluster.lease.
func (t *Table) Configure(failover, lease time.Duration) { t.failover, t.lease = failover, lease }

// Resize takes the number of other members that this host knows.
func (t *Table) Resize(others int) { t.others = others }

// Size

const (
	// crowd is the size from which a cluster's records come faster than it is worth
	// acting on each.
	crowd = 16
	// ManyAddresses is the count above which frames for each address are sent sparingly.
	ManyAddresses = 32
)

// Crowded reports whether the cluster is so large that its own precautions could overload it.
func (t *Table) Crowded() bool { return t.others >= crowd }

// bySize stretches d by itself for each crowd of members.
func (t *Table) bySize(d time.Duration) time.Duration { return d * time.Duration(1+t.others/crowd) }

// Steps

const (
	// MaxSleep keeps the loop turning, which is what systemd's watchdog looks for.
	MaxSleep = 500 * time.Millisecond
	// NextTick is how soon a part that runs early in a step sees what a later part did.
	NextTick = time.Millisecond
	// TimerError is how late a timer may fire on a machine that is not busy.
	TimerError = 2 * time.Millisecond
)

// Stall is how late a step must be to count as a stall of this process. It is half
// the patience with a watched member, so a shorter delay silences nobody.
func (t *Table) Stall() time.Duration { return t.failover / 8 }

// longStall is long enough for a watcher to finish a round of probes.
func (t *Table) longStall() time.Duration { return t.Round() }

// catchUp gives the members time to tell what this process missed in a long stall.
func (t *Table) catchUp() time.Duration { return t.grace() }

// StallLosesTurn is long enough for the other candidates to pass this host over.
func (t *Table) StallLosesTurn() time.Duration { return t.UrgentTurn() }

// StallSpoilsProbes is long enough for another host to probe for an address and take it.
func (t *Table) StallSpoilsProbes() time.Duration { return t.ProbeWindow() }

// grace is how long another daemon gets to act. It has a floor because, unlike a
// kernel's answer, that depends on a process being scheduled.
func (t *Table) grace() time.Duration { return max(t.failover, 100*time.Millisecond) }

// Starting and stopping

const (
	// SettleMin is how long a starting host that is not alone leaves new addresses
	// free, so that hosts started together share evenly.
	SettleMin = time.Second
	// SettleMax is how long it waits for listed peers that are absent.
	SettleMax = 3 * time.Second
	// GoodbyeWait bounds the wait for members to acknowledge that this host left.
	GoodbyeWait = 200 * time.Millisecond
	// RestartWait bounds the wait for handovers to end before a restart.
	RestartWait = time.Second
)

// SettleLimit is the longest that anyone waits for starting hosts.
func (t *Table) SettleLimit() time.Duration { return t.bySize(SettleMax) }

// Members

const (
	// HandshakeWithin is how recent a message of ours a first message must echo. That
	// allows for a slow start, and still makes a recorded message useless.
	HandshakeWithin = 5 * time.Second
	// PatrolEvery is how often a host pings one member in turn, whatever the cluster's
	// size. That finds lost standbys, and holders whose watchers were lost with them.
	PatrolEvery = 900 * time.Millisecond
	// PatrolSkip spares a member the patrol's ping if it has answered within this.
	PatrolSkip = PatrolEvery / 2
	// OnWireFor is how long an answer from a member's kernel counts as current. It
	// spans several rests between rounds, so that status does not flicker.
	OnWireFor = 5 * time.Second
	// ForgetAfter is how long a member that is gone is remembered: for status, and so
	// that its per-node address is given away last.
	ForgetAfter = time.Hour
)

// AwayPing is the time between pings to a member that is away. It is short, so that
// a heal is noticed quickly, and grows with the number of such members.
func (t *Table) AwayPing(away int) time.Duration {
	return 250 * time.Millisecond * time.Duration(1+away/8)
}

// FirstResend is the wait for a member to acknowledge our record. In a large
// cluster it may have a record from every member to read first.
func (t *Table) FirstResend() time.Duration {
	return max(t.failover/16, time.Duration(4+t.others)*2*time.Millisecond)
}

// NextResend backs off, so that a member that is slow is not made slower.
func (t *Table) NextResend(last time.Duration) time.Duration { return min(last*3/2, time.Second) }

// Heartbeat is the schedule of pings to one member.
type Heartbeat struct {
	// Patience is how long the member may take to answer. Then it is silent. A
	// watched member is also pinged this often.
	Patience time.Duration
}

// Heartbeat gives the schedule for a member. No failover waits on one that we do not
// watch, and in a large cluster it may have many to answer at once.
func (t *Table) Heartbeat(watched bool) Heartbeat {
	if watched {
		return Heartbeat{t.failover / 4}
	}
	return Heartbeat{max(t.failover/4, time.Duration(t.others)*5*time.Millisecond)}
}

// FirstRetry and Retry repeat an unanswered ping twice within our patience. Lost
// packets are made up for here, where no switch limits them.
func (h Heartbeat) FirstRetry() time.Duration { return h.Patience / 2 }

// Retry is the time between later repeats.
func (h Heartbeat) Retry() time.Duration { return h.Patience / 4 }

// CrowdRetry repeats it only once. In a crowd the member is more likely busy than deaf.
func (h Heartbeat) CrowdRetry() time.Duration { return h.Patience * 3 / 4 }

// SilentPing is quick, because an answer calls off a failover.
func (h Heartbeat) SilentPing() time.Duration { return h.Patience / 2 }

// SlowPing is for a silent member on which no failover waits.
func (h Heartbeat) SlowPing() time.Duration { return max(h.Patience, 25*time.Millisecond) }

// TellAfter is the silence that all members are told of. Shorter ones are common.
func (h Heartbeat) TellAfter() time.Duration { return max(4*h.Patience, 250*time.Millisecond) }

// AwayAfter is the silence that takes a member out of placement. By then all have been told.
func (h Heartbeat) AwayAfter() time.Duration { return max(8*h.Patience, time.Second) }

// This host's standing

// FlapMemory is how long a failure, or a refusal by the kernel, counts against this host.
const FlapMemory = 10 * time.Minute

// HoldBack is how long a host that flaps ranks below fit ones. It doubles with each
// failure beyond the limit, so that a host that keeps failing moves addresses ever less often.
func HoldBack(beyondLimit int) time.Duration {
	return min(5*time.Second<<min(beyondLimit, 10), 5*time.Minute)
}

// StandAside is how long this host leaves an address to others after its kernel has
// refused it. It doubles with each refusal, since the cause is likely to last.
func StandAside(last time.Duration) time.Duration {
	return min(max(2*last, 2*time.Second), 30*time.Second)
}

// Placing

// GatherNews is how long after one decision a crowd's records wait for the next. Deciding
// on each record would make a cold start cost the square of the cluster's size.
func (t *Table) GatherNews() time.Duration {
	return t.failover * time.Duration(min(t.others, 100)) / 400
}

// Calm is how long the candidates must have been the same before all hosts are
// trusted to compute the same placement.
func (t *Table) Calm() time.Duration { return t.failover }

// Turn is how long the first in rank gets to claim a free address when no client
// waits for it. A crowd that starts at once is slow.
func (t *Table) Turn() time.Duration { return t.bySize(t.grace()) }

// UrgentTurn is the same when clients are waiting.
func (t *Table) UrgentTurn() time.Duration { return t.grace() }

// Handing over

const (
	// Linger lets packets that were on their way to the old holder be answered.
	Linger = 10 * time.Millisecond
	// PreemptPause follows a planned move that failed, so that it is not tried in a loop.
	PreemptPause = time.Second
	// RetrySuccessors is when a holder that may wait tries again those that it passed
	// over. What kept them from acting, such as a restart, may be over by then.
	RetrySuccessors = 5 * time.Second
	// AddingMax is how long a holder that must let go waits for a successor that is
	// adding. Thousands of IPv6 addresses take the kernel many seconds.
	AddingMax = 25 * time.Second
)

// SuccessorAnswers is how long a successor gets to show that its daemon runs.
func (t *Table) SuccessorAnswers() time.Duration { return t.grace() }

// SuccessorWait is how long one that has answered gets to act. It may be busy, and to
// pass it over would risk two successors.
func (t *Table) SuccessorWait() time.Duration { return max(time.Second, 2*t.failover) }

// DepartureMin is how long a holder that must let go waits for a candidate to appear.
func (t *Table) DepartureMin() time.Duration { return t.grace() }

// DepartureMax is how long it tries one successor after another. That allows for
// several, and still ends a stop soon.
func (t *Table) DepartureMax() time.Duration { return max(5*time.Second, 3*t.grace()) }

// Leases

const (
	// CheapRound is a round of renewals that is not worth avoiding.
	CheapRound = 50 * time.Millisecond
	// AlignWithin is how soon older addresses are renewed after new ones were taken.
	// Takes that follow each other closely then share one round.
	AlignWithin = 100 * time.Millisecond
	// ExpirySlack covers the kernel, which removes an address up to a second after its lease.
	ExpirySlack = 2 * time.Second
)

// RoundCost estimates a round of renewals. The kernel walks all of a link's addresses
// to renew one, so that is about 30 ms for 1,000 in IPv4, and 400 ms in IPv6. A measured
// round counts only up to a limit: a slow round of a few addresses shows a busy machine,
// not a large task.
func RoundCost(v4, v6 int, measured time.Duration) time.Duration {
	estimate := 30*time.Nanosecond*time.Duration(v4*v4) + 400*time.Nanosecond*time.Duration(v6*v6)
	return max(estimate, min(measured, 8*estimate))
}

// LeaseFor is cluster.lease, stretched to at least 15 rounds. That keeps renewal to a
// fifth of one core. It grows in whole steps, so that the record seldom changes.
func (t *Table) LeaseFor(round time.Duration) time.Duration {
	lease := t.lease
	for lease < 15*round {
		lease += t.lease
	}
	return lease
}

// RenewEvery lets a lease outlast one round that is missed.
func RenewEvery(lease time.Duration) time.Duration { return lease / 3 }

// ExpiryMargin is how early the end of a lease may seem to come. The kernel gives
// what is left of an adopted one in whole seconds.
func ExpiryMargin(adopted bool) time.Duration {
	if adopted {
		return time.Second
	}
	return 100 * time.Millisecond
}

// ARP and NDP: is a link connected?

const (
	// AskAfter is how long a link may be without a reply before we ask for one.
	AskAfter = time.Second
	// AskEvery fits ten tries into the second that is left before it counts as disconnected.
	AskEvery = 90 * time.Millisecond
	// AskAloneEvery is for after that, since the asking may then go on for ever.
	AskAloneEvery = 300 * time.Millisecond
	// WitnessGoodFor is how long the machine that replied last is asked alone, where no
	// member can be pinged. That keeps a quiet link to one question a second.
	WitnessGoodFor = 2 * AskAfter
	// ListNeighboursEvery limits listings of the kernel's neighbours, which may be thousands.
	ListNeighboursEvery = time.Second
)

// DisconnectAfter is how long a reply shows that a link is connected.
func (t *Table) DisconnectAfter() time.Duration { return max(2*AskAfter, 2*t.failover) }

// AskNewNeighbourAfter is the silence from which a new neighbour is asked at once:
// a round of probes may be waiting for a reply.
func (t *Table) AskNewNeighbourAfter() time.Duration { return t.failover / 2 }

// ARP and NDP: watching a holder

// ProbeCost keeps rounds that are answered to 8 probes a second, for each link and
// family. Switches limit ARP, often to 15 packets a second.
const ProbeCost = time.Second / 8

// Round is how long a watcher probes a silent holder. With the half of failover that
// it takes to notice the silence, an outage stays under failover.
func (t *Table) Round() time.Duration { return t.failover / 3 }

// HintedRound is for a host that a watcher has told. It is shorter, because the watcher
// is three probes into its own round, and both should end at about the same time.
func (t *Table) HintedRound() time.Duration { return t.failover / 4 }

// Rest is the pause after a round that was answered. It is longer where another
// host is the watcher.
func (t *Table) Rest(watcher bool) time.Duration {
	if watcher {
		return max(t.failover/2, ProbeCost)
	}
	return max(t.failover, time.Second)
}

// LossGoodFor is how long after a round its result still shows that the address is free.
// It is less than another host would need to probe for the address and take it.
func (t *Table) LossGoodFor() time.Duration { return t.failover / 4 }

// LossesOverlap is how close two losses are if hosts may have seen them in either order.
func (t *Table) LossesOverlap() time.Duration { return t.failover }

// ARP and NDP: probing for an address

// FreeGoodFor is how long an address that was found free waits for the rest of its batch
// under announce.rate. Without a limit on the rate, the rest are never far behind.
const FreeGoodFor = 3 * time.Second

// ProbeWindow gives hosts that probe for one address at once time to hear each other.
func (t *Table) ProbeWindow() time.Duration { return max(t.failover/3, 30*time.Millisecond) }

// AskWhileProbing is how often a link is asked about while a probe waits for proof
// that the link works. It slows down as the wait grows.
func (t *Table) AskWhileProbing(waited time.Duration) time.Duration {
	return max(t.ProbeWindow()/4, min(waited, AskAloneEvery))
}

// GiveWay is the pause that lets a rival finish its probes.
func (t *Table) GiveWay() time.Duration { return t.grace() / 2 }

// ARP and NDP: conflicts

const (
	// ConflictEvery limits how often we answer one rival's announcements, so that two
	// machines cannot drive each other on.
	ConflictEvery = time.Second
	// ConflictKept is how long a finished conflict is kept, for status.
	ConflictKept = 30 * time.Second
	// DefenceCost and DefenceBurst allow 20,000 defences a second, so that a flood of
	// probes is not doubled.
	DefenceCost, DefenceBurst = time.Second / 20_000, time.Second
)

// ConflictWait gives gossip the first chance to settle a conflict.
func (t *Table) ConflictWait() time.Duration { return t.grace() / 4 }

// ConflictProbeGap spaces the probes to a rival, so that the conflict ends within one grace.
func (t *Table) ConflictProbeGap() time.Duration { return t.grace() / 12 }

// ScanEvery is the time between probes for a second holder. Every host must read each.
func (t *Table) ScanEvery() time.Duration { return t.bySize(time.Second) }

// ARP and NDP: announcing

// RepeatCount is how many Repeats there are.
const RepeatCount = 4

// Repeats follow each announcement, for lost packets and slow switches.
func Repeats() [RepeatCount]time.Duration {
	return [...]time.Duration{0, 100 * time.Millisecond, time.Second, 3 * time.Second}
}

// AnnounceGap is the time between frames under announce.rate.
func AnnounceGap(rate int) time.Duration { return time.Second / time.Duration(rate) }

// ReannounceWait gives members time to say whether they took over while we were apart.
func (t *Table) ReannounceWait() time.Duration { return t.grace() / 2 }

// AnnounceAll is the least time between announcements that all holders make at once,
// as a precaution: 16 addresses a second. Every host must read each frame, so in a
// crowd they could keep members too busy to answer, and that would call for more.
func (t *Table) AnnounceAll(addresses int) time.Duration {
	if !t.Crowded() || addresses <= 2*ManyAddresses {
		return 0
	}
	return time.Duration(addresses) * time.Second / 16
}

// ReannounceGap is shorter, because after a heal clients are known to be waiting.
func (t *Table) ReannounceGap(addresses int) time.Duration { return t.AnnounceAll(addresses) / 4 }

// RefreshWhileApart shortens announce.refresh, unless that is off, while a member is out
// of touch. If it is lost on the far side of a split, nothing will tell us of the heal, and its
// clients need us.
func (t *Table) RefreshWhileApart(held, addresses int) time.Duration {
	return max(4*time.Second*time.Duration(1+held/ManyAddresses), t.AnnounceAll(addresses))
}
