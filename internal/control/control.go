// Package control is the daemon's socket: its server, its client, and the types
// that pass between them. A request is one line of JSON, and so is each reply.
package control

import (
	"time"

	"vipd/internal/bgp"
	"vipd/internal/kube"
)

// DefaultSocket is where the daemon listens unless told otherwise.
const DefaultSocket = "/run/vipd/vipd.sock"

// peerTimeout is how long one end waits for the other to read or to write.
const peerTimeout = 10 * time.Second

// Command names an operation.
type Command string

// The commands, and what each returns.
const (
	GetStatus  Command = "status"      // Status
	Explain    Command = "why"         // Why
	Events     Command = "events"      // []Event; with Follow or Since, each Event as an update
	Reload     Command = "reload"      // Reloaded
	Drain      Command = "drain"       // Moved, after Progress updates
	Resume     Command = "resume"      // Moved
	MoveTo     Command = "move"        // Moved, after Progress updates
	Rebalance  Command = "rebalance"   // Moved, after Progress updates
	Forget     Command = "forget"      // Forgotten
	Kubernetes Command = "kubernetes"  // kube.Reply
	BGP        Command = "bgp"         // bgp.Reply
	NotifyTest Command = "notify-test" // []Delivery
)

// Request is a command and its arguments.
type Request struct {
	Command Command `json:"command"`
	Target  string  `json:"target,omitempty"` // an address, a group, a Service or a host
	To      string  `json:"to,omitempty"`
	Force   bool    `json:"force,omitempty"`
	DryRun  bool    `json:"dry_run,omitempty"`
	Follow  bool    `json:"follow,omitempty"`

	// Since asks for events of every kind, from that time on. After is the last Cursor that a follower has had.
	Since time.Time `json:"since,omitzero"`
	After uint64    `json:"after,omitempty"`

	Report *kube.Report `json:"report,omitempty"`
	BGP    *bgp.Report  `json:"bgp,omitempty"`
}

// Update is news from a command that is still running.
type Update struct {
	Progress *Progress `json:"progress,omitempty"`
	Event    *Event    `json:"event,omitempty"`
	// Cursor is how far a follower of events has come.
	Cursor uint64 `json:"cursor,omitempty"`
}

type reply[T any] struct {
	Update
	Result *T     `json:"result,omitempty"`
	Error  string `json:"error,omitempty"`
	// Refused says that Error is about who asks.
	Refused bool `json:"refused,omitempty"`
}
