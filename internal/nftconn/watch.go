package nftconn

import (
	"errors"
	"sync/atomic"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"vipd/internal/nlwatch"
)

// Watch hears of others' changes to a table. The library's monitor will not
// do: it cannot tell which table an element is in, and it decodes every rule of
// every firewall.
type Watch struct {
	conn    *netlink.Conn
	changed atomic.Bool
	closing atomic.Bool
	done    chan struct{}
}

// StartWatch calls notify, from another goroutine, when a table of that name and of such
// a family may have changed. It does so again only after TakeChange.
func StartWatch(table string, isOurFamily func(byte) bool, notify func()) (*Watch, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err != nil {
		return nil, err
	}
	_ = conn.SetReadBuffer(4 << 20) // a smaller one only costs a needless rewrite
	w := &Watch{conn: conn, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		for {
			messages, err := conn.Receive()
			if w.closing.Load() {
				return
			}
			// After an overflow, anything may have happened.
			ours := err != nil
			for _, m := range messages {
				ours = ours || aboutTable(m, table, isOurFamily)
			}
			if ours && !w.changed.Swap(true) {
				notify()
			}
		}
	}()
	return w, nil
}

// aboutTable relies on attribute 1 being the table's name in the messages of
// tables, chains, rules, sets, elements and objects alike.
func aboutTable(m netlink.Message, table string, isOurFamily func(byte) bool) bool {
	if len(m.Data) < 4 || !isOurFamily(m.Data[0]) || m.Header.Type&0xff == unix.NFT_MSG_NEWGEN {
		return false
	}
	attrs, err := netlink.NewAttributeDecoder(m.Data[4:])
	if err != nil {
		return false
	}
	for attrs.Next() {
		if attrs.Type() == unix.NFTA_TABLE_NAME {
			return attrs.String() == table
		}
	}
	return false
}

// TakeChange reports whether there was a change since the last call.
func (w *Watch) TakeChange() bool { return w.changed.Swap(false) }

// Ignore has the kernel drop the news of what writer does. Dropping it later
// would let a large change of our own overflow the socket, and start a repair.
func (w *Watch) Ignore(writer *netlink.Conn) error {
	raw, err := writer.SyscallConn()
	if err != nil {
		return err
	}
	var name unix.Sockaddr
	var nameErr error
	if err := errors.Join(raw.Control(func(fd uintptr) { name, nameErr = unix.Getsockname(int(fd)) }), nameErr); err != nil {
		return err
	}
	port, ok := name.(*unix.SockaddrNetlink)
	if !ok {
		return unix.EAFNOSUPPORT
	}
	const senderOffset = 12 // of nlmsg_pid
	return nlwatch.Filter(w.conn, []bpf.Instruction{
		bpf.LoadAbsolute{Off: senderOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: nlwatch.Loaded32(port.Pid), SkipTrue: 1},
		bpf.RetConstant{Val: ^uint32(0)},
		bpf.RetConstant{Val: 0},
	})
}

// Stop returns when notify will not be called again.
func (w *Watch) Stop() {
	w.closing.Store(true)
	w.conn.Close()
	<-w.done
}
