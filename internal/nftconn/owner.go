package nftconn

import (
	"errors"
	"math/rand/v2"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// DialOwner is Dial for a socket that is to own tables. The kernel knows an owner by its port
// number, and disowns that number's tables a moment after a socket has given the number up. So this
// one takes a number that the kernel gives to no other socket.
func DialOwner() (*netlink.Conn, error) {
	return dial(&netlink.Config{PID: 1<<30 | rand.Uint32()>>2})
}

// OwnTable adds a table, or takes over one whose owner has gone. Then no other socket can change
// it, and `nft flush ruleset` skips it, until this socket closes. The table outlasts the socket.
// The batch fails before Linux 6.9, and for a table that was made in another way.
func (b *Batch) OwnTable() {
	const owner, persist = 2, 4 // NFT_TABLE_F_OWNER, NFT_TABLE_F_PERSIST
	b.Add(unix.NFT_MSG_NEWTABLE, netlink.Create, func(a Attrs) { a.Uint32(unix.NFTA_TABLE_FLAGS, owner|persist) })
}

// DeleteTableIfAny deletes a table whatever its flags are.
func (b *Batch) DeleteTableIfAny() {
	b.Add(unix.NFT_MSG_NEWTABLE, netlink.Create, nil)
	b.DeleteTable()
}

// Drain throws away the answers that a failed batch has left, for a socket that must stay open.
func Drain(conn *netlink.Conn) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) { // it fails only for a closed socket
		for {
			_, _, err := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_DONTWAIT)
			if err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
		}
	})
}
