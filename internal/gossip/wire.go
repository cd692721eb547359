package gossip

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode"

	"github.com/fxamacker/cbor/v2"

	"vipd/election"
	"vipd/internal/gossip/parts"
	"vipd/internal/order"
)

// A message is one byte of format, then CBOR: a map with small integer keys.
// Later releases add keys, which earlier ones ignore. The format changes only if
// that cannot be done.
const (
	wireFormat = 1
	maxMessage = parts.MaxWhole
	maxText    = 512
	// maxAddresses bounds the work that one record, or one message's transfers, can cause.
	maxAddresses = 1 << 17
)

var errFormat = errors.New("unknown message format")

var decoder = func() cbor.DecMode {
	// A check's output need not be UTF-8, and must not cost its host the record.
	mode, err := cbor.DecOptions{MaxNestedLevels: 16, MaxArrayElements: 1 << 14, MaxMapPairs: 1 << 10, UTF8: cbor.UTF8DecodeInvalid}.DecMode()
	if err != nil {
		panic(err) // the options are constant
	}
	return mode
}()

// carriage is what this package adds to the election's message. Its keys are
// negative, so that they never meet the election's.
type carriage struct {
	// JoinsParts says that the sender reads the keys below. The first release does not.
	JoinsParts bool `cbor:"-1,keyasint,omitempty"`
	// With one of these, the message is only a head that says who sent it.
	RecordPart *parts.Part    `cbor:"-2,keyasint,omitempty"`
	ListsPart  *parts.Part    `cbor:"-3,keyasint,omitempty"` // of its hints and transfers
	Receipt    *parts.Receipt `cbor:"-4,keyasint,omitempty"`
	Exchange   *exchangePart  `cbor:"-5,keyasint,omitempty"`
}

// frame is all that one datagram or stream carries.
type frame struct {
	election.Message
	carriage
}

// packed is a frame whose record is encoded already, so that sending one
// record to every member encodes it once.
type packed struct {
	election.Message
	Record cbor.RawMessage `cbor:"9,keyasint,omitempty"`
	carriage
}

func encode(msg election.Message, record []byte) []byte {
	return pack(msg, record, carriage{JoinsParts: true})
}

func pack(msg election.Message, record []byte, c carriage) []byte {
	body, _ := cbor.Marshal(packed{msg, record, c}) // it holds nothing that cannot be encoded
	return append([]byte{wireFormat}, body...)
}

func unpack(b []byte) (*frame, error) {
	if len(b) == 0 || b[0] != wireFormat {
		return nil, errFormat
	}
	f := new(frame)
	if err := decoder.Unmarshal(b[1:], f); err != nil {
		return nil, fmt.Errorf("decode a message: %w", err)
	}
	return f, vetMessage(&f.Message)
}

func decodeRecord(b []byte) (*election.Record, error) {
	r := new(election.Record)
	if err := decoder.Unmarshal(b, r); err != nil {
		return nil, fmt.Errorf("decode a record: %w", err)
	}
	return r, vet(r)
}

// vetMessage makes a message safe to use and to print.
func vetMessage(msg *election.Message) error {
	validFrom := msg.From.IsValid() && msg.From.Addr().Zone() == ""
	if !validFrom || msg.Instance == 0 || msg.Stamp <= 0 {
		return errors.New("a message has no sender")
	}
	for _, hints := range [][]election.Hint{msg.Suspects, msg.Vouches} {
		for i := range hints {
			hints[i].Host, hints[i].Addr = unzoned(hints[i].Host), hints[i].Addr.WithZone("")
		}
	}
	msg.Search.Host, msg.Sighting.Search.Host = unzoned(msg.Search.Host), unzoned(msg.Sighting.Search.Host)
	addresses := 0
	for i := range msg.Transfers {
		t := &msg.Transfers[i]
		clean(&t.Cause)
		t.From, t.To = unzoned(t.From), unzoned(t.To)
		addresses += t.Addrs.Len()
	}
	if addresses > maxAddresses {
		return errors.New("a message transfers too many addresses")
	}
	if msg.Record != nil {
		return vet(msg.Record)
	}
	return nil
}

// vet makes a record safe to use and to print.
func vet(r *election.Record) error {
	clean(&r.Name)
	clean(&r.Release)
	clean(&r.Pace.To)
	for i := range r.Roles {
		clean(&r.Roles[i])
	}
	r.Labels = cleanMap(r.Labels)
	for i := range r.Tombstones {
		t := &r.Tombstones[i]
		clean(&t.Name)
		t.Host = unzoned(t.Host)
	}
	if v := r.Voting; v != nil {
		for _, names := range [][]string{v.Voters, v.Backers} {
			for i := range names {
				clean(&names[i])
			}
		}
	}
	addresses := 0
	for i := range r.Links {
		l := &r.Links[i]
		clean(&l.Name)
		for j := range l.Neighbours {
			l.Neighbours[j].Addr = l.Neighbours[j].Addr.WithZone("")
		}
		for _, v := range l.Virtual {
			addresses += v.Addrs.Len()
		}
	}
	for i := range r.Groups {
		g := &r.Groups[i]
		clean(&g.Name)
		clean(&g.Mode)
		cleanReason(&g.Reason)
		clean(&g.LoweredFor)
		g.Terms, g.Last = cleanMap(g.Terms), g.Last.WithZone("")
		for j := range g.Offers {
			clean(&g.Offers[j].Link)
			cleanReason(&g.Offers[j].Reason)
			addresses += g.Offers[j].Addrs.Len()
		}
	}
	for i := range r.Claims {
		c := &r.Claims[i]
		clean(&c.Link)
		clean(&c.From)
		clean(&c.Cause)
		clean(&c.Why)
		c.To, c.DefendedBy = unzoned(c.To), unzoned(c.DefendedBy)
		addresses += c.Addrs.Len()
	}
	order.Stable(r.Groups, func(a, b election.GroupRecord) int { return strings.Compare(a.Name, b.Name) })
	if r.Name == "" || r.Lease <= 0 || addresses > maxAddresses {
		return errors.New("a record has no name or lease, or too many addresses")
	}
	return nil
}

// clean shortens text from another host, and replaces whatever a terminal or a
// log could take for a command.
func clean[T ~string](s *T) {
	text := string(*s)
	*s = T(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, strings.ToValidUTF8(text[:min(len(text), maxText)], "")))
}

// unzoned drops an address's zone, which is free text and means nothing here.
func unzoned(id election.HostID) election.HostID {
	return netip.AddrPortFrom(id.Addr().WithZone(""), id.Port())
}

func cleanReason(r *election.Reason) {
	clean(&r.Code)
	clean(&r.Detail)
}

func cleanMap(m map[string]string) map[string]string {
	if len(m) == 0 {
		return nil
	}
	out := make(map[string]string, len(m))
	for k, v := range m {
		clean(&k)
		clean(&v)
		out[k] = v
	}
	return out
}
