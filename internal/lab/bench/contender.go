package main

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

// contender is a daemon with its settings.
type contender interface {
	name() string
	// deploy runs the daemon on the hosts, with all the addresses in one group.
	deploy(t lab.T, hosts lab.Hosts, vips []netip.Addr) deployment
}

// deployment is a contender at work.
type deployment interface {
	stop(h *lab.Host)
	restart(h *lab.Host)
	pids(h *lab.Host) []int
}

// vipd's zero value has the default settings.
type vipd struct {
	failover time.Duration
	spread   bool
}

func (vipd) name() string { return "vipd" }

func (v vipd) deploy(_ lab.T, hosts lab.Hosts, vips []netip.Addr) deployment {
	body := lab.Group("bench", vips...)
	if v.spread {
		body += "    mode: spread"
	}
	hosts.Configure(lab.Config{Peers: hosts[:min(3, len(hosts))], Failover: v.failover, Body: body})
	hosts.Start()
	hosts.WaitJoined()
	return v
}

func (vipd) stop(h *lab.Host)       { h.Stop() }
func (vipd) restart(h *lab.Host)    { h.Restart() }
func (vipd) pids(h *lab.Host) []int { return []int{h.Daemon().PID()} }

// keepalived runs VRRPv3 over unicast, on up to three hosts.
type keepalived struct{ advert time.Duration }

func (keepalived) name() string { return "keepalived" }

// A backup waits (256 - priority)/256 of an interval longer, so the first has
// the highest priority that it can have. The second keeps clear of it: two that
// time out together would both take the address, which would make keepalived's result worse.
var priorities = []int{254, 253, 128}

func (k keepalived) deploy(t lab.T, hosts lab.Hosts, vips []netip.Addr) deployment {
	d := &keepalivedDeployment{t: t, running: map[*lab.Host]*lab.Process{}}
	for i, h := range hosts {
		h.WriteFile("keepalived.conf", k.config(h, hosts.Without(h), priorities[i], vips))
		d.start(h)
		if i == 0 { // the backups start once there is a master, so that none competes with it
			h.Lab().WaitPlacement(vips...)
		}
	}
	for _, h := range hosts[1:] {
		lab.Eventually(t, "keepalived to stand by", func() bool {
			return strings.Contains(d.running[h].Stderr(), "Entering BACKUP STATE")
		})
	}
	return d
}

func (k keepalived) config(h *lab.Host, peers lab.Hosts, priority int, vips []netip.Addr) string {
	var unicast, excluded strings.Builder
	for _, peer := range peers {
		fmt.Fprintf(&unicast, "    %s\n", peer.Addr())
	}
	// Only the first address goes in the adverts, which keeps them small.
	if len(vips) > 1 {
		excluded.WriteString("  virtual_ipaddress_excluded {\n")
		for _, vip := range vips[1:] {
			fmt.Fprintf(&excluded, "    %s\n", vip)
		}
		excluded.WriteString("  }\n")
	}
	return fmt.Sprintf(`global_defs {
  vrrp_version 3
  vrrp_netlink_monitor_rcv_bufs 8388608
  vrrp_netlink_monitor_rcv_bufs_force %t
}
vrrp_instance bench {
  state BACKUP
  interface eth0
  virtual_router_id 51
  priority %d
  advert_int %g
  unicast_src_ip %s
  unicast_peer {
%s  }
  virtual_ipaddress {
    %s
  }
%s}
`, realRoot(), priority, k.advert.Seconds(), h.Addr(), &unicast, vips[0], &excluded)
}

// realRoot is false in a user namespace, where buffer limits cannot be overridden.
func realRoot() bool {
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	return slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "4294967295"})
}

type keepalivedDeployment struct {
	t       lab.T
	running map[*lab.Host]*lab.Process
}

func (d *keepalivedDeployment) start(h *lab.Host) {
	d.running[h] = h.Spawn("keepalived", "--dont-fork", "--vrrp", "--log-console", "--no-syslog",
		"--use-file", filepath.Join(h.Dir, "keepalived.conf"),
		"--pid", filepath.Join(h.Dir, "keepalived.pid"), "--vrrp_pid", filepath.Join(h.Dir, "vrrp.pid"))
}

func (d *keepalivedDeployment) stop(h *lab.Host) {
	d.running[h].Signal(unix.SIGTERM)
	d.running[h].Wait()
}

func (d *keepalivedDeployment) restart(h *lab.Host) {
	d.stop(h)
	d.start(h)
}

func (d *keepalivedDeployment) pids(h *lab.Host) []int {
	text, _ := os.ReadFile(filepath.Join(h.Dir, "vrrp.pid"))
	child, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		d.t.Fatalf("find keepalived's VRRP process on %s: %v", h, err)
	}
	return []int{d.running[h].PID(), child}
}
