package lab

import (
	"encoding/json"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// RunArgs returns the arguments that run the daemon with the host's own paths.
func (h *Host) RunArgs() []string {
	return []string{"run", "--config", h.ConfigPath, "--socket", h.Socket, "--state-dir", h.StateDir}
}

func (h *Host) binary() string {
	h.lab.t.Helper()
	if h.Binary != "" {
		return h.Binary
	}
	return Binary(h.lab.t)
}

// Launch starts vipd and does not wait, for tests in which it may refuse to run.
func (h *Host) Launch() *Process {
	h.lab.t.Helper()
	return h.LaunchAfter(func() error { return nil })
}

// LaunchAfter is Launch from a thread that prepare has changed first. vipd inherits
// the change, such as a seccomp filter, and no other program does.
func (h *Host) LaunchAfter(prepare func() error) *Process {
	h.lab.t.Helper()
	return h.LaunchAfterAllowingPriority(func() error {
		// Daemons share the processors with the clients that time them, so they may not raise their priority.
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_NICE, 0, 0, 0); err != nil {
			return err
		}
		return prepare()
	})
}

// LaunchAfterAllowingPriority is LaunchAfter for a daemon that may raise its priority, as on a real host.
func (h *Host) LaunchAfterAllowingPriority(prepare func() error) *Process {
	h.lab.t.Helper()
	cmd := exec.Command(h.binary(), h.RunArgs()...)
	h.daemon = h.spawn(cmd, func() error {
		if err := prepare(); err != nil {
			return err
		}
		return cmd.Start()
	})
	h.lab.Notef("%s: started", h.daemon)
	return h.daemon
}

// Daemon returns the vipd that was started last, or nil.
func (h *Host) Daemon() *Process { return h.daemon }

// Start starts vipd, and waits until its control socket is open.
func (h *Host) Start() { h.lab.t.Helper(); Hosts{h}.Start() }

// Stop sends vipd SIGTERM, and expects it to exit with 0.
func (h *Host) Stop() { h.lab.t.Helper(); Hosts{h}.Stop() }

// Restart sends vipd SIGUSR2, expects it to exit with 0, and starts it again.
func (h *Host) Restart() { h.lab.t.Helper(); Hosts{h}.Restart() }

// Kill ends vipd with SIGKILL. The host's kernel keeps working.
func (h *Host) Kill() { h.lab.t.Helper(); h.Signal(unix.SIGKILL); h.daemon.Wait() }

// Freeze stalls vipd until Thaw. The host's kernel keeps working.
func (h *Host) Freeze() { h.lab.t.Helper(); h.Signal(unix.SIGSTOP) }

// Thaw lets a frozen vipd continue.
func (h *Host) Thaw() { h.lab.t.Helper(); h.Signal(unix.SIGCONT) }

// Signal sends vipd a signal.
func (h *Host) Signal(sig syscall.Signal) {
	h.lab.t.Helper()
	if h.daemon == nil {
		h.lab.t.Fatalf("lab: vipd was never started on %s", h)
	}
	h.daemon.Signal(sig)
}

// Start starts vipd on all the hosts at once.
func (hs Hosts) Start() {
	for _, h := range hs {
		h.lab.t.Helper()
		h.Launch()
	}
	for _, h := range hs {
		open := func() bool {
			if !h.daemon.Running() {
				h.lab.t.Fatalf("%s did not start: %v", h.daemon, h.daemon.Wait())
			}
			conn, err := net.Dial("unix", h.Socket)
			if err == nil {
				_ = conn.Close()
			}
			return err == nil
		}
		if !poll(Patience, 5*time.Millisecond, open) {
			h.lab.t.Fatalf("waited %v for %s to open its socket", Patience, h.daemon)
		}
	}
}

// Stop stops vipd on all the hosts at once.
func (hs Hosts) Stop() { hs.end(unix.SIGTERM) }

// Restart restarts vipd on all the hosts at once.
func (hs Hosts) Restart() {
	hs.end(unix.SIGUSR2)
	hs.Start()
}

func (hs Hosts) end(sig syscall.Signal) {
	for _, h := range hs {
		h.Signal(sig)
	}
	for _, h := range hs {
		if code := h.daemon.Wait().Code; code != 0 {
			h.lab.t.Fatalf("%s exited with %d after %s", h.daemon, code, unix.SignalName(sig))
		}
	}
}

// Log returns all that vipd has logged on the host, across restarts.
func (h *Host) Log() string {
	h.lab.t.Helper()
	var log strings.Builder
	for _, p := range h.spawned() {
		if slices.Equal(p.cmd.Args[1:], h.RunArgs()) {
			log.WriteString(p.Stderr())
		}
	}
	return log.String()
}

// LogLines returns the lines of Log that contain all the given words.
func (h *Host) LogLines(words ...string) []string {
	h.lab.t.Helper()
	return slices.DeleteFunc(slices.Collect(strings.Lines(h.Log())), func(line string) bool {
		return !containsAll(line, words)
	})
}

func containsAll(text string, words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

// Vipd runs a vipd command on the host. It adds the host's --config and
// --socket where the command takes them.
func (h *Host) Vipd(command string, args ...string) Result {
	h.lab.t.Helper()
	line := []string{command}
	switch command {
	case "keygen", "version", "import":
	case "check":
		line = append(line, "--config", h.ConfigPath)
	case "doctor":
		line = append(line, "--config", h.ConfigPath, "--socket", h.Socket)
	default:
		line = append(line, "--socket", h.Socket)
	}
	if command != "status" {
		h.lab.Notef("%s: vipd %s %s", h, command, strings.Join(args, " "))
	}
	return h.Run(h.binary(), append(line, args...)...)
}

// MustVipd is Vipd for a command that must succeed. It returns standard output.
func (h *Host) MustVipd(command string, args ...string) string {
	h.lab.t.Helper()
	result := h.Vipd(command, args...)
	if result.Code != 0 {
		h.lab.t.Fatalf("vipd %s %s on %s: %v", command, strings.Join(args, " "), h, result)
	}
	return result.Stdout
}

// Status is the promised part of vipd status --json. It is declared apart from
// the daemon's own types, so that a change to the format fails the tests.
type Status struct {
	Node    string   `json:"node"`
	Members []Member `json:"members"`
	Groups  []struct {
		Name       string   `json:"name"`
		Mode       string   `json:"mode"`
		Candidates []string `json:"candidates"`
		Addresses  []struct {
			Address netip.Addr `json:"address"`
			Holder  string     `json:"holder"` // empty for null
		} `json:"addresses"`
	} `json:"groups"`
	Warnings []string `json:"warnings"`

	// JSON is the whole output, for tests of other fields.
	JSON string `json:"-"`
}

// Member is a host as Status shows it.
type Member struct {
	Name    string            `json:"name"`
	Address string            `json:"address"`
	State   string            `json:"state"`
	Roles   []string          `json:"roles"`
	Labels  map[string]string `json:"labels"`
	Drained bool              `json:"drained"`
}

// Status runs vipd status --json.
func (h *Host) Status() Status {
	h.lab.t.Helper()
	status := Status{JSON: h.MustVipd("status", "--json")}
	h.lab.must(json.Unmarshal([]byte(status.JSON), &status), "read the status of %s", h)
	return status
}

// Member returns the member with that name, or the zero Member.
func (s Status) Member(name string) Member {
	if i := slices.IndexFunc(s.Members, func(m Member) bool { return m.Name == name }); i >= 0 {
		return s.Members[i]
	}
	return Member{}
}

// Alive counts the members that are alive.
func (s Status) Alive() (n int) {
	for _, m := range s.Members {
		if m.State == "alive" {
			n++
		}
	}
	return n
}

// Holder returns the name of the holder of addr, or "".
func (s Status) Holder(addr netip.Addr) string {
	for _, group := range s.Groups {
		for _, a := range group.Addresses {
			if a.Address == addr {
				return a.Holder
			}
		}
	}
	return ""
}

// Warns reports whether one warning contains all the given words.
func (s Status) Warns(words ...string) bool {
	return slices.ContainsFunc(s.Warnings, func(warning string) bool { return containsAll(warning, words) })
}

// WaitStatus waits until ok accepts the host's status, and returns that status.
func (h *Host) WaitStatus(what string, ok func(Status) bool) Status {
	h.lab.t.Helper()
	var status Status
	// Each look starts a process, so look less often than at the kernel.
	if !poll(Patience, 5*pollEvery, func() bool { status = h.Status(); return ok(status) }) {
		h.lab.t.Fatalf("waited %v for the status of %s to show %s; it shows\n%.4000s", Patience, h, what, status.JSON)
	}
	return status
}

// WaitJoined waits until each of the hosts counts exactly that many alive.
func (hs Hosts) WaitJoined() {
	for _, h := range hs {
		h.lab.t.Helper()
		h.WaitStatus("all members alive", func(s Status) bool { return s.Alive() == len(hs) })
	}
}
