// Package qos marks a socket's packets as network control, so that queues which heed the
// mark let them pass other traffic. Packets go without it too, so nothing here fails.
package qos

import "golang.org/x/sys/unix"

// NetworkControl is DSCP CS6 (RFC 4594, 3.2), in the byte that it shares with ECN.
const NetworkControl = 48 << 2

// Linux's TC_PRIO_CONTROL, and TC_PRIO_INTERACTIVE, which needs no capability.
const priorityControl, priorityInteractive = 7, 6

// MarkIP sets the DSCP and the priority of an IP socket.
func MarkIP(fd int, ipv6 bool) {
	level, option := unix.SOL_IP, unix.IP_TOS
	if ipv6 {
		level, option = unix.SOL_IPV6, unix.IPV6_TCLASS
	}
	_ = unix.SetsockoptInt(fd, level, option, NetworkControl)
	Prioritise(fd) // after IP_TOS, which sets a priority of its own
}

// Prioritise sets only the priority. A queue with bands sends such packets first.
func Prioritise(fd int) {
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PRIORITY, priorityControl) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PRIORITY, priorityInteractive)
	}
}
