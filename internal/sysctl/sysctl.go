// Package sysctl reads and changes the kernel's network settings. A path is relative to
// /proc/sys/net, such as ipv4/ip_forward.
package sysctl

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
)

// Root is the folder of the settings.
const Root = "/proc/sys/net/"

// Read returns "" for a setting that cannot be read.
func Read(path string) string {
	value, _ := os.ReadFile(Root + path)
	return strings.TrimSpace(string(value))
}

// Set changes a setting, and logs that, unless it has the value already.
func Set(log *slog.Logger, path, value string) error {
	was := Read(path)
	if was == value {
		return nil
	}
	if err := os.WriteFile(Root+path, []byte(value), 0); err != nil {
		return fmt.Errorf("set %s to %s: %w", Name(path), value, err)
	}
	log.Info("changed a sysctl", "name", Name(path), "from", was, "to", value)
	return nil
}

// Name is what the sysctl program calls a setting. It swaps dots and slashes, as in
// net.ipv6.conf.eth0/10.accept_ra.
func Name(path string) string { return "net." + strings.NewReplacer("/", ".", ".", "/").Replace(path) }
