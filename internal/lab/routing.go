package lab

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Suite names a routing daemon.
type Suite string

// The suites, from Debian's packages bird2 and frr. FRR needs real root.
const (
	BIRD Suite = "BIRD"
	FRR  Suite = "FRR"
)

// Routing is BIRD or FRR, running on a host.
type Routing struct {
	Suite Suite

	host *Host
	dir  string // has its sockets
}

// StartRouting starts a routing daemon on the host, and returns once that has accepted every
// line of config. For FRR, config is a whole frr.conf, and bfdd runs only if it mentions BFD.
func (h *Host) StartRouting(suite Suite, config string) *Routing {
	l := h.lab
	l.t.Helper()
	// FRR runs as its own user, who cannot enter the lab's folder.
	dir, err := os.MkdirTemp("", "routing")
	l.must(err, "make a folder for %s", suite)
	l.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	l.must(os.Chmod(dir, 0o777), "open the folder of %s", suite)

	r := &Routing{Suite: suite, host: h, dir: dir}
	file := h.WriteFile(strings.ToLower(string(suite))+".conf", config)
	if suite == BIRD {
		r.start("bird.ctl", "/usr/sbin/bird", "-d", "-c", file, "-s", r.path("bird.ctl"))
	} else {
		r.startFRR(file, strings.Contains(config, "bfd"))
	}
	l.Notef("%s: started %s", h, suite)
	return r
}

func (r *Routing) path(name string) string { return filepath.Join(r.dir, name) }

func (r *Routing) startFRR(file string, bfd bool) {
	l := r.host.lab
	l.t.Helper()
	l.must(os.WriteFile(r.path("vtysh.conf"), nil, 0o644), "write vtysh.conf")
	daemons := []string{"zebra", "bgpd"}
	if bfd {
		daemons = append(daemons, "bfdd")
	}
	for _, name := range daemons {
		args := []string{
			"-f", os.DevNull, "-i", r.path(name + ".pid"), "-z", r.path("zserv.api"),
			"--vty_socket", r.dir, "-P", "0", "--log", "stdout", "--log-level", "info", "--limit-fds", "1024",
		}
		switch name {
		case "zebra":
			args = append(args, "-s", "90000000", "--v6-rr-semantics") // the package's buffer, and the recipe's flag
		case "bfdd":
			args = append(args, "--bfdctl", r.path("bfdd.sock"))
		}
		r.start(name+".vty", "/usr/lib/frr/"+name, args...)
	}
	r.control("-f", file)
}

// start runs one daemon, and waits until it listens on its control socket.
func (r *Routing) start(socket, program string, args ...string) {
	l := r.host.lab
	l.t.Helper()
	cmd := exec.Command(program, args...)
	p := r.host.spawn(cmd, func() error {
		if r.Suite == FRR {
			if err := hideVarTmp(); err != nil {
				return err
			}
		}
		return cmd.Start()
	})
	if !poll(Patience, 5*time.Millisecond, func() bool {
		if !p.Running() {
			l.t.Fatalf("%s did not start: %v", p, p.Wait())
		}
		conn, err := net.Dial("unix", r.path(socket))
		return err == nil && conn.Close() == nil
	}) {
		l.t.Fatalf("waited %v for %s to open its socket", Patience, p)
	}
}

// hideVarTmp gives the calling thread a /var/tmp of its own. FRR keeps files there
// that are named by its process id, which is not unique among labs.
func hideVarTmp() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", "/var/tmp", "tmpfs", 0, "mode=1777"); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// Command gives lines to birdc, or to one vtysh, and returns what that printed.
func (r *Routing) Command(lines ...string) string {
	r.host.lab.t.Helper()
	if r.Suite == FRR {
		var args []string
		for _, line := range lines {
			args = append(args, "-c", line)
		}
		return r.control(args...)
	}
	var out strings.Builder
	for _, line := range lines {
		out.WriteString(r.control(line))
	}
	return out.String()
}

func (r *Routing) control(args ...string) string {
	t := r.host.lab.t
	t.Helper()
	client := r.client()
	result := r.host.Run(client[0], append(client[1:], args...)...)
	if result.Code != 0 {
		t.Fatalf("%s %q on %s: %v", client[0], args, r.host, result)
	}
	return result.Stdout
}

// client returns the start of a command line that reaches this daemon.
func (r *Routing) client() []string {
	if r.Suite == BIRD {
		return []string{"/usr/sbin/birdc", "-s", r.path("bird.ctl")}
	}
	return []string{"/usr/bin/vtysh", "--vty_socket", r.dir, "--config_dir", r.dir}
}

// PutClientOnPath makes a plain birdc or vtysh reach this daemon, in programs that the host starts from now on.
func (r *Routing) PutClientOnPath() {
	h, client := r.host, r.client()
	h.lab.t.Helper()
	script := h.WriteFile("bin/"+filepath.Base(client[0]), "#!/bin/sh\nexec "+strings.Join(client, " ")+` "$@"`+"\n")
	h.lab.must(os.Chmod(script, 0o755), "make %s executable", script)
	h.Env = append(h.Env, "PATH="+filepath.Dir(script)+":"+os.Getenv("PATH"))
}

// Established counts the BGP sessions that are up.
func (r *Routing) Established() int {
	r.host.lab.t.Helper()
	if r.Suite == BIRD {
		return strings.Count(r.Command("show protocols"), "Established")
	}
	return strings.Count(r.Command("show bgp neighbors"), "state = Established")
}
