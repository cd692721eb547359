// Package nftconn writes an nftables table in transactions, and hears of others' changes to it.
//
// The library google/nftables encodes expressions, but does not send. It has every
// rule echoed back, which costs megabytes with a thousand rules.
package nftconn

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// ElementsPerMessage keeps a message's elements within an attribute of 64 KiB.
	ElementsPerMessage = 256
	// maxTransaction is a limit and not an allocation. A transaction is one datagram.
	maxTransaction = 256 << 20
)

// Dial opens a socket for transactions. Closing it can wait for the kernel for many milliseconds.
func Dial() (*netlink.Conn, error) { return dial(nil) }

func dial(config *netlink.Config) (*netlink.Conn, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, config)
	if err != nil {
		return nil, err
	}
	// The second keeps the kernel from quoting a failed message back in full.
	if err := errors.Join(conn.SetWriteBuffer(maxTransaction), conn.SetOption(netlink.CapAcknowledge, true)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// Batch is one transaction.
type Batch struct {
	Table    *nftables.Table // of the messages that are queued next
	messages []netlink.Message
	err      error
}

// Attrs takes the attributes of a message.
type Attrs = *netlink.AttributeEncoder

// Nest adds an attribute that holds others.
func Nest(a Attrs, kind uint16, fill func(Attrs)) {
	a.Nested(kind, func(inner Attrs) error {
		fill(inner)
		return nil
	})
}

// Add queues a message. Attribute 1 names the table in every kind of message.
func (b *Batch) Add(kind int, flags netlink.HeaderFlags, fill func(Attrs)) {
	a := netlink.NewAttributeEncoder()
	a.ByteOrder = binary.BigEndian
	a.String(unix.NFTA_TABLE_NAME, b.Table.Name)
	if fill != nil {
		fill(a)
	}
	data, err := a.Encode()
	b.err = errors.Join(b.err, err)
	b.messages = append(b.messages, netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | kind), Flags: netlink.Request | flags},
		Data:   append([]byte{byte(b.Table.Family), unix.NFNETLINK_V0, 0, 0}, data...),
	})
}

// Fail keeps the batch from being sent, unless err is nil.
func (b *Batch) Fail(err error) { b.err = errors.Join(b.err, err) }

// Len is the number of messages so far.
func (b *Batch) Len() int { return len(b.messages) }

// Send commits the batch. After an error, conn may hold unread answers.
func (b *Batch) Send(conn *netlink.Conn) error { return b.transmit(conn, true) }

// Try has the kernel check the batch and then undo it, as `nft --check` does.
func (b *Batch) Try(conn *netlink.Conn) error { return b.transmit(conn, false) }

func (b *Batch) transmit(conn *netlink.Conn, commit bool) error {
	if b.err != nil || len(b.messages) == 0 {
		return b.err
	}
	bracket := func(kind netlink.HeaderType) []netlink.Message {
		return []netlink.Message{{Header: netlink.Header{Type: kind, Flags: netlink.Request}, Data: []byte{0, 0, 0, unix.NFNL_SUBSYS_NFTABLES}}}
	}
	// Errors come unasked, and ahead of this one acknowledgement.
	b.messages[len(b.messages)-1].Header.Flags |= netlink.Acknowledge
	all := slices.Concat(bracket(unix.NFNL_MSG_BATCH_BEGIN), b.messages)
	if commit {
		all = append(all, bracket(unix.NFNL_MSG_BATCH_END)...)
	}
	_, err := conn.SendMessages(all)
	if err == nil {
		err = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
	}
	if err == nil {
		_, err = conn.Receive()
	}
	return err
}

// AddTable also wakes a table that someone has made dormant.
func (b *Batch) AddTable() {
	b.Add(unix.NFT_MSG_NEWTABLE, netlink.Create, func(a Attrs) { a.Uint32(unix.NFTA_TABLE_FLAGS, 0) })
}

// DeleteTable fails the batch if there is no such table.
func (b *Batch) DeleteTable() { b.Add(unix.NFT_MSG_DELTABLE, 0, nil) }
