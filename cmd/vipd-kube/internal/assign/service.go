// Package assign decides which Service gets which address. It is pure, and knows neither
// the API server nor the daemon: Services and pools come in, and statuses go out.
//
// A Service's status is the only record of what it has. So a Service never loses an address
// for a request that cannot be met: it keeps what it has, and is told the cause.
package assign

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/prose"
)

// Service is what matters here of a Service. It is never changed.
type Service struct {
	Name    string // NAMESPACE/NAME
	Created time.Time
	// Ours says that it is a LoadBalancer of our class, and is not being deleted. The
	// others only keep their addresses from being given out.
	Ours bool
	Request
	External []netip.Addr // spec.externalIPs
	Status   Status
}

// Open reports whether a write may give the Service an address. That follows from the stored
// Service alone, so all leaders agree on it. Any other Service is first made Undecided.
func (s *Service) Open() bool {
	return s.Status.Reason != Assigned || s.Status.OnHosts || len(s.Status.Addresses) < len(s.Families)
}

// Request is what a Service asks for.
type Request struct {
	Families []Family
	// AnyFamily says that an address of one of its two families is enough.
	AnyFamily bool
	Ports     []Port // sorted
	Local     bool   // externalTrafficPolicy
	// Pods is equal for two Services that select the same pods.
	Pods string

	Group    string
	Fixed    []netip.Addr // at most one of each family
	ShareKey string
	// Unreadable says what is wrong with an annotation.
	Unreadable string
}

// Family is an IP version.
type Family string

// The families, as the API writes them.
const (
	IPv4 Family = "IPv4"
	IPv6 Family = "IPv6"
)

func (f Family) has(a netip.Addr) bool { return a.Is4() == (f == IPv4) }

// among finds the first address of this family.
func (f Family) among(addrs []netip.Addr) (a netip.Addr, found bool) {
	if i := slices.IndexFunc(addrs, f.has); i >= 0 {
		return addrs[i], true
	}
	return a, false
}

func (r Request) hasFamilyOf(a netip.Addr) bool {
	return slices.ContainsFunc(r.Families, func(f Family) bool { return f.has(a) })
}

// Port is one port of a Service.
type Port struct {
	Number   int32
	Protocol string
}

func (p Port) String() string { return fmt.Sprintf("%d/%s", p.Number, p.Protocol) }

// Status is what a Service has, and why it has not more.
type Status struct {
	Addresses []netip.Addr
	// Ports are those that the Service had when its status was written. So it shows which of
	// two Services on one address has changed its ports since.
	Ports []Port
	// OnHosts says that it has its ports on the hosts of a pool of mode host, even while it lists none.
	OnHosts bool
	Reason  Reason
	Message string
}

// Equal reports whether writing s in place of o would change nothing.
func (s Status) Equal(o Status) bool {
	sameWords := s.Reason == o.Reason && s.Message == o.Message && s.OnHosts == o.OnHosts
	return sameWords && slices.Equal(s.Addresses, o.Addresses) && slices.Equal(s.Ports, o.Ports)
}

// Reason is the reason of a Service's condition, and of its Events. The names never change.
type Reason string

// The reasons that need nothing from the user.
const (
	Assigning Reason = "Assigning"
	Assigned  Reason = "Assigned"
)

// The reasons for a Service to lack what it asks for.
const (
	PoolFull        Reason = "PoolFull"
	AddressTaken    Reason = "AddressTaken"
	AddressInNoPool Reason = "AddressInNoPool"
	NoHost          Reason = "NoHost"
	NoSuchGroup     Reason = "NoSuchGroup"
	BadRequest      Reason = "BadRequest"
)

// Served reports whether the Service has what it asks for.
func (r Reason) Served() bool { return r == Assigned }

// Troubled reports whether the Service needs the user's help.
func (r Reason) Troubled() bool { return r != "" && r != Assigning && !r.Served() }

// Undecided is the status of a Service that must wait a moment.
func Undecided() Status {
	return Status{Reason: Assigning, Message: "vipd-kube is choosing its address."}
}

// describe is the message of a Service that has what it asks for.
func describe(addrs []netip.Addr, where string) string {
	return fmt.Sprintf("It has %s, %s.", prose.Addresses(election.NewSet(addrs...)), where)
}

// trouble is a status with only a cause, and its cure.
func trouble(reason Reason, format string, args ...any) Status {
	return Status{Reason: reason, Message: fmt.Sprintf(format, args...)}
}
