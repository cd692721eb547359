package history

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net"
	"slices"
	"time"
)

// In an exchange, each end asks once and answers once; the one that dialled asks first. A
// question is the asker's tally. An answer is a preface, and the entries that the asker
// lacks. Each is a line of JSON.

type question struct {
	Have tally `json:"have"`
}

type preface struct {
	Now     time.Time `json:"now"`
	Entries int       `json:"entries"`
}

const (
	// maxExchange is well above all that a host stores.
	maxExchange = 64 << 20
	// stalled is how long an exchange may go without progress.
	stalled = 10 * time.Second
	// clockSlack is how far a member's clock may be from ours, before its times are corrected.
	clockSlack = time.Second
)

type exchange struct {
	history *History
	conn    net.Conn
	in      *json.Decoder
	out     *bufio.Writer
}

func newExchange(h *History, conn net.Conn) *exchange {
	return &exchange{history: h, conn: conn, in: json.NewDecoder(io.LimitReader(conn, maxExchange)), out: bufio.NewWriter(conn)}
}

func send[T question | preface | entry](x *exchange, message T) error {
	_ = x.conn.SetDeadline(time.Now().Add(stalled))
	return json.NewEncoder(x.out).Encode(message)
}

func receive[T question | preface | json.RawMessage](x *exchange) (message T, err error) {
	_ = x.conn.SetDeadline(time.Now().Add(stalled))
	err = x.in.Decode(&message)
	return message, err
}

func (x *exchange) ask(ctx context.Context) error {
	asked := time.Now()
	if err := send(x, question{x.history.tally()}); err != nil {
		return err
	}
	if err := x.out.Flush(); err != nil {
		return err
	}
	p, err := receive[preface](x)
	if err != nil {
		return err
	}
	shift := clockShift(asked, p.Now, time.Now())
	for i := 1; i <= p.Entries && ctx.Err() == nil; i++ {
		line, err := receive[json.RawMessage](x)
		if err != nil {
			return err
		}
		if e, err := parseEntry(line); err == nil {
			e.Time = e.Time.Add(shift)
			x.history.accept(e)
		}
		if i%keptInMemory == 0 {
			x.history.write() // memory has no room for a whole history
		}
	}
	return ctx.Err()
}

// clockShift turns a member's times into ours. It read theirs between the other two.
func clockShift(before, theirs, after time.Time) time.Duration {
	if theirs.After(before.Add(-clockSlack)) && theirs.Before(after.Add(clockSlack)) {
		return 0
	}
	return after.Sub(theirs)
}

func (x *exchange) answer() error {
	q, err := receive[question](x)
	if err != nil {
		return err
	}
	entries := x.history.missingFrom(q.Have)
	if err := send(x, preface{Now: time.Now(), Entries: len(entries)}); err != nil {
		return err
	}
	for _, e := range entries {
		if err := send(x, e); err != nil {
			return err
		}
	}
	return x.out.Flush()
}

func (h *History) tally() tally {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.have)
}

// accept keeps a member's entry, unless this host has it, or has had to drop later ones.
func (h *History) accept(e entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.have.lacks(e) {
		return
	}
	h.have.count(e)
	oldest := h.oldest[e.shelf()]
	if clockWasSetBack := oldest.After(time.Now()); clockWasSetBack || !e.Time.Before(oldest) {
		h.add(e)
	}
}

// missingFrom returns the shared entries that a host with that tally lacks, in order.
func (h *History) missingFrom(theirs tally) []entry {
	known := func(e entry) bool { return !theirs.lacks(e) }
	h.mu.Lock()
	entries, needsDisk := slices.Clone(h.recent), h.onDisk.exceeds(theirs)
	h.mu.Unlock()
	if needsDisk {
		entries, _ = h.after(0, shelves, theirs.needsNot)
	}
	return slices.DeleteFunc(entries, known)
}

// waitForClose returns once the other end has read the last answer.
func (x *exchange) waitForClose() error {
	_, err := io.Copy(io.Discard, io.LimitReader(x.conn, maxExchange))
	return err
}
