//go:build tools

package migration

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

// A site is a pair of hosts, a and b, that run either keepalived or vipd from the
// same keepalived files.
type site struct {
	t      *testing.T
	lab    *lab.Lab
	a, b   *lab.Host
	client *lab.Host
	vips   []netip.Addr // the client asks the first

	dir        string // the scripts and their log, which every user can reach
	files      map[*lab.Host]string
	runsVipd   bool
	notes      string
	keepalived map[*lab.Host]*lab.Process
	dead       *lab.Host
	toldBefore int
	mayRepeat  bool // a script can be told the same twice in a row
}

// The scripts of every story. `probe NAME` fails on a host after fail(host, NAME).
var scripts = map[string]string{
	"tell":  `echo "$(hostname) $*" >>"${0%/*}/told"`,
	"whoIs": `echo "$(hostname) $* as $(id -un)" >>"${0%/*}/told"`,
	"probe": `test ! -e "${0%/*}/$(hostname).$1"`,
}

func newSite(t *testing.T, family lab.Family, runsVipd bool) *site {
	s := &site{t: t, lab: lab.New(t, family), runsVipd: runsVipd, files: map[*lab.Host]string{}, keepalived: map[*lab.Host]*lab.Process{}}
	dir, err := os.MkdirTemp("/run", "scripts") // t.TempDir is closed to other users
	s.must(err)
	s.dir = dir
	t.Cleanup(func() { s.must(os.RemoveAll(dir)) })
	s.must(os.Chmod(dir, 0o755))
	for name, text := range scripts {
		s.write(name, "#!/bin/sh\n"+text+"\n", 0o755)
	}
	s.write("told", "", 0o666)
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) write(name, text string, mode os.FileMode) {
	path := filepath.Join(s.dir, name)
	s.must(os.WriteFile(path, []byte(text), mode))
	s.must(os.Chmod(path, mode)) // whatever the umask
}

// configure gives each host the file, with its own priority and addresses filled in.
func (s *site) configure(text string) {
	for _, pair := range []struct {
		h, peer  *lab.Host
		priority string
	}{{s.a, s.b, "150"}, {s.b, s.a, "100"}} {
		fill := strings.NewReplacer("DIR", s.dir, "PRIORITY", pair.priority, "SELF", pair.h.Addr().String(), "PEER", pair.peer.Addr().String())
		s.files[pair.h] = pair.h.WriteFile("keepalived.conf", "global_defs {\nvrrp_version 3\nscript_user root\n}\n"+fill.Replace(text))
	}
	if s.runsVipd {
		s.notes = strings.Join(strings.Fields(importConfig(s.t, s.a, s.b)), " ")
	}
}

func (s *site) start(h *lab.Host) {
	if s.runsVipd {
		h.Start()
	} else {
		s.keepalived[h] = startKeepalived(h, s.files[h])
	}
}

func (s *site) stop(h *lab.Host) {
	if s.runsVipd {
		h.Stop()
	} else {
		stop(s.keepalived[h])
	}
}

func (s *site) powerOff(h *lab.Host) {
	h.PowerOff()
	s.dead = h
}

func (s *site) fail(h *lab.Host, probe string) { s.write(h.Name+"."+probe, "", 0o644) }

func (s *site) pass(h *lab.Host, probe string) {
	s.must(os.Remove(filepath.Join(s.dir, h.Name+"."+probe)))
}

// told returns what the scripts were told in this step. It is sorted, since
// keepalived runs scripts side by side.
func (s *site) told() []string {
	data, err := os.ReadFile(filepath.Join(s.dir, "told"))
	s.must(err)
	lines := strings.Split(string(data), "\n")
	if lines = lines[:len(lines)-1]; s.mayRepeat {
		lines = withoutRepeats(lines)
	}
	return slices.Sorted(slices.Values(lines[s.toldBefore:]))
}

// withoutRepeats drops each line that is what its script was last told on its host.
func withoutRepeats(lines []string) []string {
	type script struct {
		host  string
		whoIs bool
	}
	last := map[script]string{}
	return slices.DeleteFunc(lines, func(line string) bool {
		key := script{strings.Fields(line)[0], strings.Contains(line, " as ")}
		repeated := last[key] == line
		last[key] = line
		return repeated
	})
}

// requireNote fails unless the importer said so.
func (s *site) requireNote(words string) {
	if !strings.Contains(s.notes, words) {
		s.t.Errorf("the notes lack %q:\n%s", words, s.notes)
	}
}

const inPart = " in part"

// holders names the hosts that have some address, and marks those that lack another.
func (s *site) holders() string {
	var names []string
	for _, h := range (lab.Hosts{s.a, s.b}).Without(s.dead) {
		if missing := slices.DeleteFunc(slices.Clone(s.vips), h.Holds); len(missing) == 0 {
			names = append(names, h.Name)
		} else if len(missing) < len(s.vips) {
			names = append(names, h.Name+inPart)
		}
	}
	return strings.Join(names, ", ")
}

// facts returns the routes and rules that a daemon added, and what the client sees.
// The holder is called that, so that facts can be compared where holders differ.
func (s *site) facts(holder string, hosts lab.Hosts) (facts []string) {
	for _, h := range hosts {
		role := "standby"
		if h.Name == holder {
			role = "holder"
			facts = append(facts, s.clientView(h))
		}
		for _, line := range append(s.routes(h), s.rules(h)...) {
			facts = append(facts, role+" has "+line)
		}
	}
	slices.Sort(facts)
	return facts
}

// clientView does not clear the client's cache, so it shows what failover left there.
func (s *site) clientView(holder *lab.Host) string {
	vip := s.vips[0]
	lab.Eventually(s.t, "the holder to answer the client", func() bool { return s.client.Ask(vip) == holder.Name })
	if mac := s.client.Neighbours()[vip]; mac.String() != holder.MAC().String() {
		return "the client sees " + mac.String()
	}
	return "the client sees the holder's own MAC"
}

func (s *site) routes(h *lab.Host) (lines []string) {
	routes, err := h.Netlink().RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	s.must(err)
	for _, r := range routes {
		if r.Protocol != unix.RTPROT_KERNEL {
			link, err := h.Netlink().LinkByIndex(r.LinkIndex)
			name := "no link"
			if err == nil {
				name = link.Attrs().Name
			}
			lines = append(lines, fmt.Sprintf("route %s via %s on %s, type %d, table %d, metric %d", r.Dst, r.Gw, name, r.Type, r.Table, r.Priority))
		}
	}
	return lines
}

func (s *site) rules(h *lab.Host) (lines []string) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		rules, err := h.Netlink().RuleList(family)
		s.must(err)
		for _, r := range rules {
			if r.Table < unix.RT_TABLE_DEFAULT {
				lines = append(lines, fmt.Sprintf("rule %d from %s to %s, mark %d, table %d", r.Priority, r.Src, r.Dst, r.Mark, r.Table))
			}
		}
	}
	return lines
}
