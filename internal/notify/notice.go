package notify

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/journal"
	"vipd/internal/proc"
	"vipd/internal/snapshot"
)

// maxText keeps the text within one line of a mail (RFC 5322, 2.1.1).
const maxText = 900

// key is the same on every host for the same news. How it is made is part of the gossip
// format: hosts of different releases must agree on it.
type key = uint32

func digest(parts ...string) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return binary.BigEndian.Uint64(sum[:])
}

// notice is an event on its way to the targets.
type notice struct {
	event control.Event
	key   key
	id    uint64
	// kept is how long its receipt lasts after the delivery, or after its problem has ended.
	kept time.Duration
	// own says that no other host knows of it.
	own bool
	// inferred says that it comes from what this host can see, which may be too little.
	inferred bool
	// late is how long after the move this host learnt of it.
	late   time.Duration
	queued time.Time
}

func newMoveNotice(e control.Event, identity ...string) notice {
	id := digest(identity...)
	return notice{event: e, key: key(id), id: id, kept: moveKept}
}

func stampText(stamp time.Duration) string { return strconv.FormatInt(int64(stamp), 10) }

// moveNotice leaves out releases. The successor's move tells of one, or else its vacancy does.
func moveNotice(m election.Move, cfg *config.Config, now time.Time) (n notice, ok bool) {
	acquisition := m.Kind == election.Acquired || m.Kind == election.Observed
	switch {
	case acquisition && m.Cause != election.Adopted:
		n = newMoveNotice(journal.EventOf(m, cfg, now), "move", m.Group, m.From, m.To, string(m.Cause), stampText(m.Stamp))
		n.late = m.Ago
	case m.Kind == election.Reasserted:
		n = newMoveNotice(journal.EventOf(m, cfg, now), "conflict", m.Group, m.From, m.To, now.String())
		n.own = true
	default:
		return notice{}, false
	}
	return n, true
}

func anycastNotice(c snapshot.AnycastChange, now time.Time) notice {
	e := journal.EventOfChange(c, now)
	n := newMoveNotice(e, "anycast", c.Name, strconv.FormatBool(c.Back), e.Addresses[0].String(), stampText(c.Joined))
	n.inferred = true
	return n
}

// repeatsTakeover reports whether a conflict was won against the host that the addresses were
// taken from. That follows most repairs of a link, and the takeover has been told.
func repeatsTakeover(snap *snapshot.Snapshot, won control.Event) bool {
	for a := range snap.AllAddresses() {
		if a.Addr == won.Addresses[0] {
			return won.From != nil && a.From == *won.From
		}
	}
	return false
}

func testNotice(host string, now time.Time) notice {
	text := host + " sends this test of notify."
	return notice{id: rand.Uint64(), event: control.Event{Time: now, Kind: control.TestEvent, Node: host, Text: text}}
}

// eventFor is the event as targets get it. A chat shows only the text, so that names the cluster too.
func (n notice) eventFor(cfg *config.Config) control.Event {
	e := n.event
	e.ID, e.Cluster = fmt.Sprintf("%016x", n.id), cfg.Cluster.Name
	if e.Problem != nil {
		p := *e.Problem
		p.Text = withoutQuotes(p.Text)
		e.Problem, e.Text = &p, withoutQuotes(e.Text)
	}
	if e.Cluster != config.DefaultName {
		e.Text = "[" + e.Cluster + "] " + e.Text
	}
	e.Text = proc.Line(e.Text, maxText)
	return e
}

var commandOutcome = regexp.MustCompile(`exit status \d+|timed out after [\d.]+m?s`)

// withoutQuotes hides the commands, output and URLs that a problem quotes, since a chat has more
// readers than the file. It still says how a command ended.
func withoutQuotes(text string) string {
	safe := control.Redact(text)
	if outcome := commandOutcome.FindString(text); !strings.Contains(safe, outcome) {
		return safe + ": " + outcome
	}
	return safe
}
