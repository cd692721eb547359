package problem

// Kind names a problem, for scripts and for doctor. A kind's name, its meaning and
// the form of its subject never change. A later release may add kinds.
type Kind string

// Kinds about the answering host. They have no subject.
const (
	NoGossipAddress   Kind = "no-gossip-address"
	LinksNotListed    Kind = "links-not-listed"
	LinkNotHeard      Kind = "link-not-heard"
	KernelStuck       Kind = "kernel-stuck"
	RemovalFailed     Kind = "removal-failed"
	RenewalFailed     Kind = "renewal-failed"
	FenceFailed       Kind = "fence-failed"
	ReloadFailed      Kind = "reload-failed"
	RestartNeeded     Kind = "restart-needed"
	StateNotRead      Kind = "state-not-read"
	StateTooNew       Kind = "state-too-new"
	StateWasCorrupt   Kind = "state-was-corrupt"
	StateNotWritten   Kind = "state-not-written"
	HistoryNotWritten Kind = "history-not-written"
	EgressFailed      Kind = "egress-failed"
	ChecksHeldUp      Kind = "checks-held-up"
	NotDefended       Kind = "not-defended"
	RouteFailed       Kind = "route-failed"
	RoutesLost        Kind = "routes-lost"
	VirtualMACFailed  Kind = "virtual-mac-failed"
	BulkNotAnswered   Kind = "bulk-not-answered"
	BulkNotPrepared   Kind = "bulk-not-prepared"
	BulkNotUsed       Kind = "bulk-not-used"
	ControlNotShared  Kind = "control-not-shared"
	MetricsNotServed  Kind = "metrics-not-served"
	DNSNotServed      Kind = "dns-not-served"
	FileWarning       Kind = "file-warning"
	PeersUnresolved   Kind = "peers-unresolved"
	DiscoveryFailed   Kind = "discovery-failed"

	CompanionMissing    Kind = "companion-missing"
	CompanionTrouble    Kind = "companion-trouble"
	KubernetesNotStored Kind = "kubernetes-not-stored"
)

// NotifyFailed is about an entry of the answering host's notify. The subject is its number, from 1.
const NotifyFailed Kind = "notify-failed"

// Kinds about the answering host's vipd-bgp.
const (
	SpeakerMissing Kind = "speaker-missing"
	SpeakerTrouble Kind = "speaker-trouble"
	SessionDown    Kind = "session-down"   // the subject is the router's address, or the link of an unnumbered one
	NotAdvertised  Kind = "not-advertised" // the subject is the addresses
)

// Kinds about a member or a listed peer. The subject is its gossip address.
const (
	PeerWrongKey     Kind = "peer-wrong-key"
	PeerOtherCluster Kind = "peer-other-cluster"
	PeerRefuses      Kind = "peer-refuses"
	PeerSilent       Kind = "peer-silent"
	PeerUnreachable  Kind = "peer-unreachable"
	PeerForgotten    Kind = "peer-forgotten"
)

// Kinds about gossip from other hosts than those. The subject is their addresses.
const (
	GossipWrongKey     Kind = "gossip-wrong-key"
	GossipOtherCluster Kind = "gossip-other-cluster"
)

// Kinds about members that are alive. The subject is their names.
const (
	SameName       Kind = "same-name"
	FilesDiffer    Kind = "files-differ"
	SameMAC        Kind = "same-mac"
	RecordStale    Kind = "record-stale"
	FailoverSlower Kind = "failover-slower" // about those that measured the cause
)

// Kinds about virtual addresses, which are the subject.
const (
	OwnAddress        Kind = "own-address"
	OtherProgram      Kind = "other-program"
	ReservedAddress   Kind = "reserved-address"
	OtherVipdHolds    Kind = "other-vipd-holds"
	MemberAnswers     Kind = "member-answers"
	StrangerAnswers   Kind = "stranger-answers"
	StrangerAnnounces Kind = "stranger-announces"
	NoHolder          Kind = "no-holder"
	KeepsMoving       Kind = "keeps-moving"
)

// Kinds about a group, which is the subject.
const (
	NoHostSelected    Kind = "no-host-selected"
	NoHostEligible    Kind = "no-host-eligible"
	NoHostHealthy     Kind = "no-host-healthy"
	NoPrimary         Kind = "no-primary"
	SeveralPrimaries  Kind = "several-primaries"
	TooFewAddresses   Kind = "too-few-addresses"
	HookFailed        Kind = "hook-failed"
	ChecksDiffer      Kind = "checks-differ"
	PriorityUnmatched Kind = "priority-unmatched"
	PortsInVRF        Kind = "ports-in-vrf"
)

// Kinds about a group on one host, with the subject GROUP/HOST. They have the
// names of the reasons that vipd why gives.
const (
	NoLinkOnSubnet  Kind = "no-link-on-subnet"
	NoSuchLink      Kind = "no-such-link"
	LinkDown        Kind = "link-down"
	Disconnected    Kind = "disconnected"
	NoSession       Kind = "no-session"
	Unhealthy       Kind = "unhealthy"
	HeldBack        Kind = "held-back"
	CannotAdd       Kind = "cannot-add"
	BackingOff      Kind = "backing-off"
	PriorityLowered Kind = "priority-lowered"
)

// Kinds about groups with a quorum.
const (
	NoQuorum       Kind = "no-quorum"
	NoSpareVote    Kind = "no-spare-vote"    // the subject is the voters that are missing
	TooFewVotes    Kind = "too-few-votes"    // the subject is GROUP/HOST
	UnfencedHost   Kind = "unfenced-host"    // the subject is the group
	VoterUnknown   Kind = "voter-unknown"    // the subject is the entry of cluster.voters
	VoterAmbiguous Kind = "voter-ambiguous"  // the same
	VoterNotVoting Kind = "voter-not-voting" // the same
	VotersDiffer   Kind = "voters-differ"    // the subject is the names of the members with another list
)

// Kinds about Kubernetes Services. The subject is their names, as NAMESPACE/NAME.
const (
	ServicePending Kind = "service-pending"
	NoEndpoint     Kind = "no-endpoint"
)

// Kinds about a port, with the subject GROUP/PORT/PROTOCOL.
const (
	NoLiveBackend          Kind = "no-live-backend" // with no subject where it counts further ports
	BackupInUse            Kind = "backup-in-use"
	IPVSServiceTaken       Kind = "ipvs-service-taken"
	PersistenceUnsupported Kind = "persistence-unsupported"
)

// Kinds about the answering host's balancer. They have no subject.
const (
	ForwardingFailed   Kind = "forwarding-failed"
	SysctlNotSet       Kind = "sysctl-not-set"
	PortChecksHeldUp   Kind = "port-checks-held-up"
	ModulesUnused      Kind = "modules-unused"
	CountersIncomplete Kind = "counters-incomplete"
)

// Kinds about open connections.
const (
	BackendNotMovable    Kind = "backend-not-movable"    // the subject is the group
	ConnectionsNotCopied Kind = "connections-not-copied" // the subject is the standbys' names
	GatewayMasquerades   Kind = "gateway-masquerades"
	TooManyConnections   Kind = "too-many-connections"
	ConnectionsFailed    Kind = "connections-failed"
)

// Unknown is a problem that this release has no kind for. It has no fixed subject.
const Unknown Kind = "unknown"
