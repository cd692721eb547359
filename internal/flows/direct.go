package flows

import (
	"bufio"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ipvsConnections has a line for each connection of IPVS. Netlink has no such list.
const ipvsConnections = "/proc/self/net/ip_vs_conn"

// awaitingServer are the states of IPVS in which a client may wait for data. A direct connection
// that its client has half closed is in FIN_WAIT, but so is each that has ended in the last 2 minutes.
var awaitingServer = []string{"ESTABLISHED", "CLOSE_WAIT"}

// EachOfIPVS calls visit with the Client, Front and Server of every TCP connection of IPVS whose
// client may wait for data. Connection tracking does not follow those that are forwarded direct.
func EachOfIPVS(visit func(Flow)) error {
	return listIPVS(func(state string) bool { return slices.Contains(awaitingServer, state) }, visit)
}

// EachForwardedByIPVS is EachOfIPVS for every TCP connection on which IPVS would still pass data on.
func EachForwardedByIPVS(visit func(Flow)) error {
	return listIPVS(func(string) bool { return true }, func(f Flow) {
		if f.Client.Port() != 0 { // otherwise it only remembers a persistent client
			visit(f)
		}
	})
}

func listIPVS(wanted func(state string) bool, visit func(Flow)) error {
	file, err := os.Open(ipvsConnections)
	if errors.Is(err, os.ErrNotExist) {
		return nil // IPVS is not loaded
	} else if err != nil {
		return fmt.Errorf("list the connections of IPVS: %w", err)
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		if f, ok := parseIPVS(lines.Text(), wanted); ok {
			visit(f)
		}
	}
	return lines.Err()
}

// parseIPVS reads the columns protocol, client, port, front, port, backend, port and state.
func parseIPVS(line string, wanted func(state string) bool) (Flow, bool) {
	fields := strings.Fields(line)
	if len(fields) < 8 || fields[0] != "TCP" || !wanted(fields[7]) {
		return Flow{}, false
	}
	f := Flow{Protocol: unix.IPPROTO_TCP, Client: parseEnd(fields[1], fields[2]), Front: parseEnd(fields[3], fields[4])}
	f.Server = parseEnd(fields[5], fields[6])
	return f, f.Client.IsValid() && f.Front.IsValid()
}

// parseEnd reads a port and an IPv4 address in hexadecimal, or an IPv6 address in its usual form.
func parseEnd(addrText, portText string) netip.AddrPort {
	addr, _ := netip.ParseAddr(addrText)
	if raw, err := hex.DecodeString(addrText); err == nil {
		addr, _ = netip.AddrFromSlice(raw)
	}
	port, err := strconv.ParseUint(portText, 16, 16)
	if err != nil {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(addr, uint16(port))
}
