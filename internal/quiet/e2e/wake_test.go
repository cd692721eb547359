package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// question is a frame that asks who has target.
func question(from *lab.Host, to net.HardwareAddr, target netip.Addr) []byte {
	if target.Is4() {
		arpRequest := []byte{0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, 1}
		return slices.Concat(to, from.MAC(), arpRequest, from.MAC(), from.Addr().AsSlice(), make([]byte, 6), target.AsSlice())
	}
	ipv6, solicitation := []byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, 24, syscall.IPPROTO_ICMPV6, 255}, []byte{135, 0, 0, 0, 0, 0, 0, 0}
	return slices.Concat(to, from.MAC(), ipv6, from.Addr().AsSlice(), target.AsSlice(), solicitation, target.AsSlice())
}

// queued is the memory of the frames that wait in the ARP and NDP sockets of a host.
func queued(t *testing.T, h *lab.Host) (bytes int) {
	t.Helper()
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/packet", h.Daemon().PID()))
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(table)) {
		const protocol, memory = 3, 6
		if columns := strings.Fields(line); columns[protocol] == "0806" || columns[protocol] == "86dd" {
			n, _ := strconv.Atoi(columns[memory])
			bytes += n
		}
	}
	return bytes
}

func stopped(h *lab.Host) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", h.Daemon().PID()))
	return !slices.ContainsFunc(threads, func(path string) bool {
		stat, _ := os.ReadFile(path)
		return !strings.Contains(string(stat), ") T ")
	})
}

// Each frame that would wake a frozen daemon stays in its sockets, where it can be counted.
func TestOthersQuestionsDoNotReachTheDaemon(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		hosts, client := l.Hosts("a"), l.Client()
		host, first, added, unrelated := hosts[0], l.Addr(10), l.Addr(30), l.Addr(20)
		hosts.Configure(lab.Config{Body: lab.Group("web", first)})
		hosts.Start()
		l.WaitHolder(first)
		hosts.Configure(lab.Config{Body: lab.Group("web", first, added)})
		host.MustVipd("reload")
		l.WaitHolder(added)
		host.Freeze()
		defer host.Thaw()
		lab.Eventually(t, "every thread to stop", func() bool { return stopped(host) })

		for _, to := range []net.HardwareAddr{{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, host.MAC()} {
			growth := func(frames ...[]byte) int {
				before := queued(t, host)
				client.Link(0).Inject(frames...)
				lab.Eventually(t, "the question for a virtual address to arrive", func() bool { return queued(t, host) > before })
				return queued(t, host) - before
			}
			one := growth(question(client, to, first))
			noise := slices.Repeat([][]byte{question(client, to, unrelated)}, 200)
			// A few real frames may arrive too.
			if frames := growth(append(noise, question(client, to, added))...) / one; frames > 10 {
				t.Errorf("%d of %d frames to %v reached the daemon, and one concerns it", frames, len(noise)+1, to)
			}
		}
	})
}
