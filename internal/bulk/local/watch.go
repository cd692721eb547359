package local

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"vipd/internal/nlwatch"
)

// WatchRemovals calls removed, from another goroutine, when a route is removed, until the
// result is closed. The kernel tells nobody of IPv4 routes that go with the lease's address.
func WatchRemovals(removed func()) (io.Closer, error) {
	ours := []bpf.Instruction{
		bpf.LoadAbsolute{Off: 4, Size: 2}, // the message's type
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: nlwatch.Loaded16(unix.RTM_DELROUTE), SkipFalse: 3},
		bpf.LoadAbsolute{Off: unix.SizeofNlMsghdr + 5, Size: 1}, // the route's protocol
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: Protocol, SkipFalse: 1},
		bpf.RetConstant{Val: math.MaxUint32},
		bpf.RetConstant{},
	}
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE})
	if err != nil {
		return nil, fmt.Errorf("watch routes: %w", err)
	}
	if err := nlwatch.Filter(conn, ours); err != nil {
		return nil, errors.Join(fmt.Errorf("watch routes: %w", err), conn.Close())
	}
	_ = conn.SetReadBuffer(0) // one message says as much as thousands
	go nlwatch.Listen(conn, removed)
	return conn, nil
}
