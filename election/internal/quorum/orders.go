package quorum

import (
	"net/netip"
	"time"

	"vipd/election/internal/record"
)

// Step is a kind of order for the kernel's gates.
type Step uint8

// The steps. An address goes through Start and Open again and again, then Close, then Drop.
const (
	// Start starts a ticket for each address: a timer in the kernel that nothing can extend.
	Start Step = iota + 1
	// Open points each address's gate at its ticket of that Serial, and makes the gate if there is none.
	// Packets pass while that ticket runs. It fails for a gate whose last ticket has run out.
	Open
	// Close shuts the gates for good. An address may have none.
	Close
	// Drop ends the addresses' connections, and then removes their gates. The kernel no longer has the addresses.
	Drop
)

// Order is for the kernel's gates. Orders are carried out in turn, and each is reported once.
// Only Start and Open may fail. The others are tried until they work.
type Order struct {
	Step   Step
	Addrs  []netip.Addr
	Serial uint64        // for Start and Open
	For    time.Duration // for Start
	// Served is for Drop. It says that the kernel has had the addresses, so one with no gate has connections too.
	Served bool
}

// Gate is one that an earlier process left in the kernel.
type Gate struct {
	Addr netip.Addr
	Left time.Duration // of its ticket; zero if it is shut
}

// Ledger is what a voter leaves to its next process, which can then vote at once.
// It must be used only once, and the durations count from that process's start.
type Ledger struct {
	// Name and Host say as whom it voted.
	Name     string
	Host     record.HostID
	Wait     time.Duration // that is left of its own wait
	Promises []Promise
}

// Promise is a voter's word that it grants some addresses to no other host.
type Promise struct {
	To    record.HostID
	Addrs []netip.Addr
	For   time.Duration
}
