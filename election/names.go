package election

import (
	"net/netip"

	"vipd/election/internal/claims"
	"vipd/election/internal/knocks"
	"vipd/election/internal/lease"
	"vipd/election/internal/peers"
	"vipd/election/internal/quorum"
	"vipd/election/internal/record"
	"vipd/election/internal/routed"
	"vipd/election/internal/segment"
	"vipd/election/internal/settings"
	"vipd/election/internal/standing"
	"vipd/election/internal/timing"
)

// This file exports the parts' types and values. Each is described where it is defined.

// What hosts say to each other.
type (
	HostID      = record.HostID
	MAC         = record.MAC
	Message     = record.Message
	Hint        = record.Hint
	Transfer    = record.Transfer
	Tombstone   = record.Tombstone
	Search      = record.Search
	Sighting    = record.Sighting
	Record      = record.Record
	Pace        = record.Pace
	Outbox      = record.Outbox
	LinkRecord  = record.LinkRecord
	VirtualMAC  = record.VirtualMAC
	GroupRecord = record.GroupRecord
	Offer       = record.Offer
	Claim       = record.Claim
	Set         = record.Set
	Reason      = record.Reason
	Code        = record.Code
	Cause       = record.Cause
	Phase       = record.Phase
	Mode        = record.Mode
	Tier        = record.Tier
	Health      = record.Health
	ClaimState  = record.ClaimState
)

// The file, as the election needs it.
type (
	Settings = settings.Settings
	Group    = settings.Group
	Address  = settings.Address
	Backends = settings.Backends
)

// Members.
type (
	Envelope    = peers.Envelope
	MemberState = peers.MemberState
)

// The states of a group's checks, in a record.
const (
	HealthPending = record.HealthPending
	HealthPassing = record.HealthPassing
	HealthFailing = record.HealthFailing
)

// Watching backends, and the holders of routed addresses.
type (
	Knock   = knocks.Knock
	Contact = knocks.Contact
)

// What a host finds of a backend whose daemon does not answer.
const (
	NoFinding     = knocks.NoFinding
	KernelAnswers = knocks.KernelAnswers
	OnlyKernel    = knocks.OnlyKernel
	Unreachable   = knocks.Unreachable
	HostLost      = knocks.HostLost
)

// This host's health, and what it stores.
type (
	Verdict = standing.Verdict
	Penalty = standing.Penalty
	Service = standing.Service
	Memory  = standing.Memory
)

// Changes of holder.
type (
	Move     = claims.Move
	MoveKind = claims.MoveKind
)

// Links, ARP and NDP.
type (
	Link        = segment.Link
	OnLinkRoute = segment.OnLinkRoute
	LinkView    = segment.LinkView
	Neighbour   = segment.Neighbour
	Echo        = segment.Echo
	Frame       = segment.Frame
	FrameKind   = segment.FrameKind
	Intruder    = segment.Intruder
)

// Routed addresses.
type (
	Route        = routed.Route
	Question     = routed.Question
	Sessions     = routed.Sessions
	SessionState = routed.SessionState
)

// The values of SessionState.
const (
	SessionsUnknown = routed.SessionsUnknown
	SessionsUp      = routed.SessionsUp
	SessionsDown    = routed.SessionsDown
)

// Groups with a quorum.
type (
	Ballot     = record.Ballot
	Vote       = record.Vote
	Voting     = record.Voting
	GateOrder  = quorum.Order
	GateStep   = quorum.Step
	Gate       = quorum.Gate
	Ledger     = quorum.Ledger
	Promise    = quorum.Promise
	QuorumView = quorum.View
	VoterView  = quorum.VoterView
	VoterState = quorum.VoterState
	Unfenced   = quorum.Unfenced
	Flaw       = quorum.Flaw
)

// LongestFence is the most that Settings.Fence may be.
const LongestFence = timing.LongestFence

// The values of GateStep.
const (
	StartTickets = quorum.Start
	OpenGates    = quorum.Open
	CloseGates   = quorum.Close
	DropGates    = quorum.Drop
)

// The values of VoterState.
const (
	VoterReady     = quorum.Ready
	VoterWaiting   = quorum.Waiting
	VoterAbsent    = quorum.Absent
	VoterUnknown   = quorum.Unknown
	VoterAmbiguous = quorum.Ambiguous
	VoterNotVoting = quorum.NotVoting
	VoterOtherList = quorum.OtherList
)

// The values of Flaw.
const (
	OldRelease  = quorum.OldRelease
	NoQuorumKey = quorum.NoQuorumKey
	OtherVoters = quorum.OtherVoters
)

// Addresses in the kernel.
type (
	Binding = lease.Binding
	Lease   = lease.Lease
)

// The values of Phase.
const (
	Running  = record.Running
	Starting = record.Starting
	Stopping = record.Stopping
	Left     = record.Left
)

// The values of Mode.
const (
	Together = record.Together
	Spread   = record.Spread
	PerNode  = record.PerNode
	OwnHost  = record.OwnHost
	Anycast  = record.Anycast
)

// The values of Tier.
const (
	Fit      = record.Fit
	Flapped  = record.Flapped
	Unsure   = record.Unsure
	Unfit    = record.Unfit
	Crippled = record.Crippled
	Barred   = record.Barred
)

// The values of ClaimState.
const (
	Probing  = record.Probing
	Blocked  = record.Blocked
	Asking   = record.Asking
	Adding   = record.Adding
	Held     = record.Held
	Leaving  = record.Leaving
	Removing = record.Removing
)

// The values of Code.
const (
	NotSelected    = record.NotSelected
	NotConfigured  = record.NotConfigured
	NoLinkOnSubnet = record.NoLinkOnSubnet
	NoSuchLink     = record.NoSuchLink
	LinkDown       = record.LinkDown
	Connecting     = record.Connecting
	Disconnected   = record.Disconnected
	IsDrained      = record.IsDrained
	IsStopping     = record.IsStopping
	Unhealthy      = record.Unhealthy
	ChecksPending  = record.ChecksPending
	HeldBack       = record.HeldBack
	CannotAdd      = record.CannotAdd
	NoEndpoint     = record.NoEndpoint
	BackingOff     = record.BackingOff
	NotPrimary     = record.NotPrimary
	NoSession      = record.NoSession
	NoQuorum       = record.NoQuorum
	UnfencedHost   = record.UnfencedHost
	OwnAddress     = record.OwnAddress
	OtherProgram   = record.OtherProgram
	Reserved       = record.Reserved
)

// The values of Cause, beside those of Code.
const (
	Unheld       = record.Unheld
	HolderLost   = record.HolderLost
	LeaseEnded   = record.LeaseEnded
	StrangerLeft = record.StrangerLeft
	Conflict     = record.Conflict
	Moved        = record.Moved
	Rebalanced   = record.Rebalanced
	Preempted    = record.Preempted
	Regrouped    = record.Regrouped
	Adopted      = record.Adopted
	Vanished     = record.Vanished
	Standby      = record.Standby
	Restored     = record.Restored
	Retried      = record.Retried
	Outranked    = record.Outranked
	Shared       = record.Shared
)

// The values of MemberState.
const (
	Alive    = peers.Alive
	Silent   = peers.Silent
	Dead     = peers.Dead
	Departed = peers.Departed
)

// The values of Verdict.
const (
	Pending = standing.Pending
	Passing = standing.Passing
	Failing = standing.Failing
)

// The values of MoveKind.
const (
	Acquired   = claims.Acquired
	Released   = claims.Released
	Reasserted = claims.Reasserted
	Observed   = claims.Observed
	Repeated   = claims.Repeated
	StoodBy    = claims.StoodBy
)

// The values of FrameKind.
const (
	Probe             = segment.Probe
	Query             = segment.Query
	Answer            = segment.Answer
	Defence           = segment.Defence
	Announcement      = segment.Announcement
	AnnouncementReply = segment.AnnouncementReply
	Reminder          = segment.Reminder
)

// UnknownPort is the Port of a frame whose sender the bridge has not placed.
const UnknownPort = segment.UnknownPort

// NewSet makes a set of addresses given in any order.
func NewSet(addrs ...netip.Addr) Set { return record.NewSet(addrs...) }
