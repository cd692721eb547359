package control

import (
	"net/netip"
	"time"

	"vipd/election"
	"vipd/internal/problem"
)

// EventKind says what an event is about.
type EventKind string

// The kinds of event. A daemon of the first release sends only moves, with no kind.
const (
	MoveEvent    EventKind = "move"
	CheckEvent   EventKind = "check"
	MemberEvent  EventKind = "member"
	ReloadEvent  EventKind = "reload"
	CommandEvent EventKind = "command"
	ProblemEvent EventKind = "problem"
	TestEvent    EventKind = "test" // only for notify
)

// EventState is what an event says of its check, member, reload or command. A member may
// also have any election.MemberState.
type EventState string

// The states.
const (
	Passing    EventState = "passing"
	Failing    EventState = "failing"
	Started    EventState = "started"
	Restarting EventState = "restarting"
	Stopping   EventState = "stopping"
	Failed     EventState = "failed"
)

// Event is one thing that happened in the cluster.
type Event struct {
	Time time.Time `json:"time"`
	Kind EventKind `json:"kind"`
	// Node is the host that it happened on, or to.
	Node string `json:"node"`
	// Text says it all in one line, for people.
	Text  string     `json:"text"`
	Group string     `json:"group"`
	State EventState `json:"state,omitempty"`

	// These are for a move. From or To is null where there was no such host.
	Addresses []netip.Addr   `json:"addresses"`
	From      *string        `json:"from"`
	To        *string        `json:"to"`
	Cause     election.Cause `json:"cause"`
	Seconds   float64        `json:"seconds"`
	// Anycast says that To has joined the holders, or that From has left them.
	Anycast bool `json:"anycast,omitempty"`

	Problem *problem.Problem `json:"problem,omitempty"`

	// Only notify sets these. A retry has the same ID.
	ID      string `json:"id,omitempty"`
	Cluster string `json:"cluster,omitempty"`
}
