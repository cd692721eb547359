package gossip

import (
	"sync"
	"time"

	"vipd/election"
	"vipd/internal/gossip/parts"
)

// maxRuns bounds the daemons of which a codec knows that they join parts.
const maxRuns = 4096

// Codec turns one daemon's messages into datagrams of at most maxPacket bytes, and
// back. It has no I/O, so the simulator runs it too. The zero value is ready for use.
// Encode is for one goroutine. The other methods are safe for concurrent use.
type Codec struct {
	record  *election.Record // the one that was sent last
	encoded []byte
	split   []parts.Part // of encoded, once it has been too large

	mu      sync.Mutex
	self    election.Message // only who sent the last message
	joiners map[run]bool     // the daemons that join parts
	copies  map[run]*recordCopy
	due     []*recordCopy
	joiner  parts.Joiner[source]
}

// run is one run of a host's daemon. The next may be of another release.
type run struct {
	host     election.HostID
	instance uint64
}

// source keeps a daemon's record apart from the long lists that pass it.
type source struct {
	run
	record bool
}

// recordCopy is our record on its way to one daemon.
type recordCopy struct {
	*parts.Sender
	to   election.HostID
	head election.Message // of the newest message that had the record
	due  bool
}

// Outgoing is how a message travels.
type Outgoing struct {
	// Datagrams go at once, in order.
	Datagrams [][]byte
	// Stream goes by TCP. It is a large record for a daemon that does not join parts.
	Stream []byte
	// Burst says that NextBurst has something.
	Burst bool
}

// Encode leaves a record that does not fit out of its message, to follow later, so
// that the heartbeat does not wait for it.
func (c *Codec) Encode(e election.Envelope) (out Outgoing) {
	msg, to := e.Message, run{e.To, e.Message.EchoOf}
	record := c.encodeRecord(msg.Record)
	c.mu.Lock()
	c.self = election.Message{From: msg.From, Instance: msg.Instance, Stamp: msg.Stamp}
	joins := c.joiners[to]
	c.mu.Unlock()

	if len(record) < maxPacket {
		if b := encode(msg, record); len(b) <= maxPacket {
			return Outgoing{Datagrams: [][]byte{b}}
		}
	}
	switch {
	case record == nil:
	case joins:
		c.queueRecord(to, headOf(msg))
		out.Burst = true
	default:
		out.Stream = encode(msg, record)
	}
	rest := encode(msg, nil)
	if len(rest) <= maxPacket || !joins {
		out.Datagrams = [][]byte{rest} // to a daemon that does not join parts, perhaps as IP fragments
		return out
	}
	// Hints and transfers count only in the newest message, so they cannot follow later.
	for _, p := range parts.Split(encodeLists(msg)) {
		out.Datagrams = append(out.Datagrams, pack(headOf(msg), nil, carriage{ListsPart: &p}))
	}
	return out
}

// encodeRecord encodes a record once, however many members it goes to.
func (c *Codec) encodeRecord(r *election.Record) []byte {
	if r == nil {
		return nil
	}
	if r != c.record {
		c.record, c.split = r, nil
		c.encoded, _ = recordEncoder.Marshal(r) // it holds nothing that cannot be encoded
		c.mu.Lock()
		c.copies, c.due = nil, nil
		c.mu.Unlock()
	}
	return c.encoded
}

// headOf is a message less all that can be large.
func headOf(msg election.Message) election.Message {
	msg.Record, msg.Suspects, msg.Vouches, msg.Transfers = nil, nil, nil, nil
	msg.Search, msg.Sighting = election.Search{}, election.Sighting{}
	msg.Ballot, msg.Vote = nil, nil
	return msg
}

// encodeLists encodes a message's hints, transfers, searches and votes under a head that never changes.
// So if they are repeated, the parts of all sendings add up.
func encodeLists(msg election.Message) []byte {
	return pack(election.Message{
		From: msg.From, Instance: msg.Instance, Stamp: 1,
		Suspects: msg.Suspects, Vouches: msg.Vouches, Transfers: msg.Transfers, Search: msg.Search, Sighting: msg.Sighting,
		Ballot: msg.Ballot, Vote: msg.Vote,
	}, nil, carriage{})
}

func (c *Codec) queueRecord(to run, head election.Message) {
	if c.split == nil {
		c.split = parts.Split(deflate(c.encoded))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.copies == nil {
		c.copies = map[run]*recordCopy{}
	}
	if c.copies[to] == nil {
		c.copies[to] = &recordCopy{Sender: parts.NewSender(c.split), to: to.host}
	}
	c.copies[to].head = head
	c.makeDue(c.copies[to])
}

func (c *Codec) makeDue(r *recordCopy) {
	if !r.due {
		r.due, c.due = true, append(c.due, r)
	}
}

// NextBurst returns some parts of our record for one host, or none. The hosts take turns.
func (c *Codec) NextBurst() (to election.HostID, datagrams [][]byte) {
	c.mu.Lock()
	if len(c.due) == 0 {
		c.mu.Unlock()
		return to, nil
	}
	r := c.due[0]
	r.due, c.due = false, c.due[1:]
	head, burst := r.head, r.Burst()
	c.mu.Unlock()
	for _, p := range burst {
		datagrams = append(datagrams, pack(head, nil, carriage{RecordPart: &p}))
	}
	return r.to, datagrams
}

// Incoming is what came of a datagram or a stream. Often that is nothing yet.
type Incoming struct {
	From election.HostID
	// Message is for the election, if it is not nil.
	Message *election.Message
	// Joined is a message whose record has come in parts.
	Joined *Joined
	// Reply is a datagram to send back.
	Reply []byte
	// Burst says that NextBurst has something.
	Burst bool

	exchange *exchangePart
}

// Joined is not decoded yet, so that the caller can keep pings from waiting for that.
type Joined struct {
	head   election.Message
	record []byte
}

// Decode returns the message with its record.
func (j *Joined) Decode() (msg election.Message, err error) {
	msg = j.head
	record, err := inflate(j.record)
	if err != nil {
		return msg, err
	}
	msg.Record, err = decodeRecord(record)
	return msg, err
}

// Decode takes what has arrived. now is a reading of any clock that does not go back.
func (c *Codec) Decode(now time.Duration, b []byte) (Incoming, error) {
	f, err := unpack(b)
	if err != nil {
		return Incoming{}, err
	}
	if f.Exchange != nil {
		return Incoming{From: f.From, exchange: f.Exchange}, nil
	}
	in, encodedLists, err := c.take(now, f)
	if encodedLists == nil {
		return in, err
	}
	lists, err := unpack(encodedLists)
	if err != nil {
		return Incoming{}, err
	}
	f.Suspects, f.Vouches, f.Transfers = lists.Suspects, lists.Vouches, lists.Transfers
	f.Search, f.Sighting, f.Ballot, f.Vote = lists.Search, lists.Sighting, lists.Ballot, lists.Vote
	in.Message = &f.Message
	return in, nil
}

// take also returns what encodeLists made, if a part completes that.
func (c *Codec) take(now time.Duration, f *frame) (in Incoming, lists []byte, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	from := run{f.From, f.Instance}
	in.From = f.From
	c.joiner.Expire(now)
	if f.JoinsParts {
		c.noteJoiner(from)
	}
	switch {
	case f.Receipt != nil:
		if r := c.copies[from]; r != nil && r.Confirm(*f.Receipt) {
			c.makeDue(r)
			in.Burst = true
		}
	case f.RecordPart == nil && f.ListsPart == nil:
		in.Message = &f.Message
		// Or a late receipt would start the record anew.
		if r := c.copies[from]; r != nil && f.EchoOf == r.head.Instance && f.Have >= r.head.Version {
			delete(c.copies, from)
		}
	case f.EchoOf != c.self.Instance:
		// The part was for another daemon, so it is late or replayed.
	case f.ListsPart != nil:
		lists, err = c.joiner.Add(now, source{run: from}, uint64(f.Stamp), *f.ListsPart)
	default:
		var record []byte
		if record, err = c.joiner.Add(now, source{from, true}, uint64(f.Stamp), *f.RecordPart); record != nil {
			in.Joined = &Joined{f.Message, record}
		}
		if receipt, ok := c.joiner.Receipt(source{from, true}, *f.RecordPart); ok {
			in.Reply = pack(c.self, nil, carriage{Receipt: &receipt})
		}
	}
	return in, lists, err
}

func (c *Codec) noteJoiner(r run) {
	if c.joiners[r] {
		return
	}
	if c.joiners == nil || len(c.joiners) >= maxRuns {
		c.joiners = map[run]bool{} // those that still run say it again in each message
	}
	c.joiners[r] = true
}
