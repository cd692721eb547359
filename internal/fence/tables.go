package fence

import (
	"errors"
	"fmt"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/nftconn"
)

// tables is the way to the cluster's two tables. It has no socket until they are claimed.
type tables struct {
	name string
	// tampered is called, from another goroutine, when another program has changed them.
	tampered func()
	// cannotOwn lets tests stand in for a kernel before Linux 6.9.
	cannotOwn bool

	conn  *netlink.Conn
	owned bool           // by conn, so no other program can change them
	watch *nftconn.Watch // if they are not owned
}

// claim owns the tables, and makes empty ones for that if there are none. Where it cannot, it watches them.
func (t *tables) claim() (err error) {
	if t.owned || t.watch != nil {
		return nil
	}
	if t.conn == nil {
		if t.conn, err = nftconn.DialOwner(); err != nil {
			return fmt.Errorf("open nftables: %w", err)
		}
	}
	if !t.cannotOwn {
		err := t.commit(func(b *batch) { b.addTables(true) })
		// The kernel does not know the flags, or the tables were made without them.
		if refused := errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL); !refused {
			t.owned = err == nil
			return err
		}
	}
	return t.startWatch()
}

func (t *tables) startWatch() error {
	isOurs := func(kind byte) bool {
		return slices.ContainsFunc(layers, func(l layer) bool { return byte(l.kind) == kind })
	}
	watch, err := nftconn.StartWatch(t.name, isOurs, t.tampered)
	if err == nil {
		if err = watch.Ignore(t.conn); err != nil {
			watch.Stop()
		}
	}
	if err != nil {
		return fmt.Errorf("watch the nftables tables %s: %w", t.name, err)
	}
	t.watch = watch
	return nil
}

// takeChange reports whether another program has changed the tables since the last call.
func (t *tables) takeChange() bool { return t.watch != nil && t.watch.TakeChange() }

// commit returns once the kernel has answered. The tables must have been claimed.
func (t *tables) commit(queue func(*batch)) error {
	b := batch{name: t.name}
	queue(&b)
	if err := b.Send(t.conn); err != nil {
		nftconn.Drain(t.conn) // hanging up would give the tables away
		return fmt.Errorf("write the nftables tables %s: %w", t.name, err)
	}
	return nil
}

// release returns a function that closes the sockets, which can take many milliseconds.
// After that, the next owner can claim the tables.
func (t *tables) release() (hangUp func()) {
	conn, watch := t.conn, t.watch
	t.conn, t.watch, t.owned = nil, nil, false
	return func() {
		if conn != nil {
			conn.Close()
		}
		if watch != nil {
			watch.Stop()
		}
	}
}
