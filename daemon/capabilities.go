package daemon

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

func checkCapabilities() error {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return fmt.Errorf("read this process's capabilities: %w", err)
	}
	var missing []string
	if sets[0].Effective&(1<<unix.CAP_NET_ADMIN) == 0 {
		missing = append(missing, "CAP_NET_ADMIN (to add addresses)")
	}
	if sets[0].Effective&(1<<unix.CAP_NET_RAW) == 0 {
		missing = append(missing, "CAP_NET_RAW (for ARP and NDP)")
	}
	if missing != nil {
		return fmt.Errorf("missing %s\n  Run vipd as root, or start it with systemctl.", strings.Join(missing, " and ")) //nolint:staticcheck // the hint is a sentence
	}
	return nil
}
