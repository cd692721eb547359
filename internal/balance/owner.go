package balance

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// An abstract socket belongs to the network namespace, as the rules do, and ends
// with its process.
const ownerSocket = "@vipd/balancer"

// owner tells an earlier process's rules from those of another vipd that runs on
// this host now, for another cluster. Any user can take the name, so it holds
// back only the removal of rules that this process did not write.
type owner struct {
	conn  net.PacketConn
	wrote bool // this process has rules in the kernel
}

// claim reports whether no other process has the rules.
func (o *owner) claim() bool {
	if o.conn != nil {
		return true
	}
	conn, err := net.ListenPacket("unixgram", ownerSocket)
	if err == nil {
		o.conn = conn
	}
	return !errors.Is(err, unix.EADDRINUSE)
}

func (o *owner) release() {
	if o.conn != nil {
		o.conn.Close()
		o.conn = nil
	}
}
