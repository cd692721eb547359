package doctor

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"strings"
)

// isBound says whether a socket is in the way of one on id. It reads the kernel's
// lists, because trying the port could keep a daemon from starting.
func isBound(id netip.AddrPort) bool {
	const listening = "0A"
	port := fmt.Sprintf(":%04X", id.Port())
	for _, list := range []string{"tcp", "tcp6", "udp", "udp6"} {
		for line := range strings.Lines(read("/proc/self/net/" + list)) {
			f := strings.Fields(line) // number, local address, remote address, state
			onPort := len(f) >= 4 && strings.HasSuffix(f[1], port)
			if !onPort || strings.HasPrefix(list, "tcp") && f[3] != listening {
				continue
			}
			a := kernelAddress(strings.TrimSuffix(f[1], port))
			wildcard := a.IsUnspecified() && (a.Is6() || id.Addr().Is4())
			if a == id.Addr() || wildcard {
				return true
			}
		}
	}
	return false
}

// kernelAddress reads an address that is written as 32-bit words in the host's byte order.
func kernelAddress(text string) netip.Addr {
	raw, _ := hex.DecodeString(text) // bad text gives no address
	for i := 0; i+4 <= len(raw); i += 4 {
		binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	a, _ := netip.AddrFromSlice(raw)
	return a.Unmap()
}
