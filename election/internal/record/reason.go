package record

// Code names why a host cannot, or would rather not, hold an address.
type Code string

// The codes. They appear in records, JSON and metrics, and never change.
const (
	NotSelected    Code = "not-selected"
	NotConfigured  Code = "not-configured"
	NoLinkOnSubnet Code = "no-link-on-subnet"
	NoSuchLink     Code = "no-such-link"
	LinkDown       Code = "link-down"
	Connecting     Code = "connecting"
	Disconnected   Code = "disconnected"
	IsDrained      Code = "drained"
	IsStopping     Code = "stopping"
	Unhealthy      Code = "unhealthy"
	ChecksPending  Code = "checks-pending"
	HeldBack       Code = "held-back"
	CannotAdd      Code = "cannot-add"
	NoEndpoint     Code = "no-endpoint"
	BackingOff     Code = "backing-off"
	NotPrimary     Code = "not-primary"
	NoSession      Code = "no-session"
	NoQuorum       Code = "no-quorum"
	UnfencedHost   Code = "unfenced-host"

	// These three rule an address out for every host.
	OwnAddress   Code = "own-address"
	OtherProgram Code = "other-program"
	Reserved     Code = "reserved"
)

// Reason is a code and its details: the label, link or check concerned.
type Reason struct {
	Code   Code   `cbor:"1,keyasint"`
	Detail string `cbor:"2,keyasint,omitempty"`
	// Partly goes with Disconnected: some machine answers, but another host reaches an anchor
	// that this one does not.
	Partly bool `cbor:"3,keyasint,omitempty"`
}

// IsZero reports whether there is no reason.
func (r Reason) IsZero() bool { return r.Code == "" }

// String is a phrase whose subject is the host.
func (r Reason) String() string {
	switch r.Code {
	case "":
		return "eligible"
	case NotSelected:
		return "not selected: " + r.Detail
	case NotConfigured:
		return "not in its file"
	case NoLinkOnSubnet:
		return "no link on the subnet of " + r.Detail
	case NoSuchLink:
		return "no Ethernet link named " + r.Detail
	case LinkDown:
		return "link " + r.Detail + " is down"
	case Connecting:
		return "waiting for an answer on " + r.Detail
	case Disconnected:
		if r.Partly {
			return "disconnected: another host reaches more machines on " + r.Detail
		}
		return "disconnected: nobody answers on " + r.Detail
	case NoSession:
		return "no BGP session: " + r.Detail
	case NoQuorum:
		return "no quorum: " + r.Detail
	case UnfencedHost:
		return "refuses to serve beside " + r.Detail
	case Unhealthy:
		return "unhealthy: " + r.Detail
	case NotPrimary:
		return "not the primary: " + r.Detail
	case ChecksPending:
		return "its checks have no verdict yet"
	case HeldBack:
		return "held back for " + r.Detail
	case BackingOff:
		return "backing off for " + r.Detail
	case CannotAdd:
		return "cannot add the address: " + r.Detail
	case NoEndpoint:
		return "it has no ready endpoint of the Service"
	case OwnAddress:
		return "its own address, on " + r.Detail
	case OtherProgram:
		return "another program has put it on " + r.Detail
	case Reserved:
		return "the network or broadcast address of " + r.Detail
	}
	if r.Detail != "" {
		return string(r.Code) + ": " + r.Detail
	}
	return string(r.Code)
}

// BarsEveryone reports whether c rules an address out for every host.
func BarsEveryone(c Code) bool { return c == OwnAddress || c == OtherProgram || c == Reserved }

// FailsChecks reports whether c says that a check has failed.
func FailsChecks(c Code) bool { return c == Unhealthy || c == BackingOff }

// OutOfReach reports whether c says that the host cannot reach the address's
// network. Connecting does not, since it says only that the host is not sure yet.
func OutOfReach(c Code) bool {
	switch c {
	case NoLinkOnSubnet, NoSuchLink, LinkDown, Disconnected, NoSession:
		return true
	}
	return false
}

// Cause names why an address moved. Where a holder gave it up because it was no
// longer eligible, the cause is that reason's Code.
type Cause string

// The other causes. They appear in logs, hooks, JSON and metrics.
const (
	Unheld       Cause = "unheld"
	HolderLost   Cause = "holder-lost"
	LeaseEnded   Cause = "lease-ended"
	StrangerLeft Cause = "stranger-left"
	Conflict     Cause = "conflict"
	Moved        Cause = "move"
	Rebalanced   Cause = "rebalance"
	Preempted    Cause = "preempt"
	Regrouped    Cause = "regroup"
	Adopted      Cause = "restart"
	Vanished     Cause = "vanished"
	Outranked    Cause = "outranked"
	Shared       Cause = "anycast"
)

// These causes move nothing. Only hooks and the log get them.
const (
	Standby  Cause = "standby"
	Restored Cause = "restored"
	Retried  Cause = "retry"
)
