package sessions

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"vipd/internal/control"
	"vipd/internal/lab"
	"vipd/internal/problem"
)

// forbidRawIPv4 has the kernel refuse this thread, and what it starts, raw IPv4 sockets, as a sandbox may.
func forbidRawIPv4() error {
	const (
		load, ifEqual = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		// In struct seccomp_data, on a little-endian machine.
		callAt, domainAt, typeAt = 0, 16, 24
	)
	filter := []unix.SockFilter{
		{Code: load, K: callAt},
		{Code: ifEqual, K: unix.SYS_SOCKET, Jf: 6},
		{Code: load, K: domainAt},
		{Code: ifEqual, K: unix.AF_INET, Jf: 4},
		{Code: load, K: typeAt},
		{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: ^uint32(unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC)},
		{Code: ifEqual, K: unix.SOCK_RAW, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return fmt.Errorf("install a seccomp filter: %w", errno)
	}
	return nil
}

func TestADaemonThatCannotHearQuestionsSaysSoWhileAGroupIsRouted(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	h := l.Host("a")
	h.Configure(lab.Config{Body: routed})
	h.LaunchAfter(forbidRawIPv4)
	lab.Eventually(t, "the daemon to hold the address all the same", func() bool { return h.Holds(vip) })
	waitProblem(t, h, problem.NotDefended, "")
	wantText(t, doctor(t, h), `(?m)^warning .*closed gossip port.*cannot listen for ICMP.*not permitted.* raw sockets`)

	h.Configure(lab.Config{Body: lab.Group("web", l.Addr(10))})
	h.MustVipd("reload")
	h.WaitStatus("the problem to be over", func(s lab.Status) bool {
		return !slices.ContainsFunc(decode[control.Status](t, s.JSON).Problems, func(p problem.Problem) bool { return p.Kind == problem.NotDefended })
	})
}

func TestAReloadThatChangesRoutedIsARegrouping(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	h, addr := l.Host("a"), l.Addr(10)
	h.Configure(lab.Config{Body: lab.Group("web", addr)})
	h.Start()
	lab.Eventually(t, "the address", func() bool { return h.Holds(addr) })
	for i, isRouted := range []bool{true, false} {
		h.Configure(lab.Config{Body: lab.Group("web", addr) + fmt.Sprintf("    routed: %t\n", isRouted)})
		h.MustVipd("reload")
		lab.Eventually(t, "the address to be acquired again", func() bool { return len(h.LogLines("acquired")) == i+2 })
		if _, hasRoute := h.HostRoutes(198)[addr]; hasRoute != isRouted || !h.Holds(addr) {
			t.Errorf("with routed: %t, it holds the address: %t, and has a route: %t", isRouted, h.Holds(addr), hasRoute)
		}
	}
	if log := h.Log(); len(h.LogLines("released", "regroup")) != 2 || strings.Contains(log, "vanished") {
		t.Errorf("the log gives another cause:\n%s", log)
	}
}
