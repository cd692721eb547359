package main

import (
	"fmt"
	"maps"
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
	bulk     bool
}

func (v vipd) name() string {
	if v.bulk {
		return "vipd with bulk"
	}
	return "vipd"
}

func (v vipd) deploy(_ lab.T, hosts lab.Hosts, vips []netip.Addr) deployment {
	body := lab.Group("bench", vips...)
	if v.spread {
		body += "    mode: spread\n"
	}
	if v.bulk {
		body += "    bulk: true\n"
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

// config has an instance for each link that has addresses. Several form a sync group.
func (k keepalived) config(h *lab.Host, peers lab.Hosts, priority int, vips []netip.Addr) string {
	text := fmt.Sprintf(`global_defs {
  vrrp_version 3
  vrrp_netlink_monitor_rcv_bufs 8388608
  vrrp_netlink_monitor_rcv_bufs_force %t
}
`, realRoot())
	byLink := map[string][]netip.Addr{}
	for _, vip := range vips {
		link := h.LinkFor(vip).Name
		byLink[link] = append(byLink[link], vip)
	}
	links := slices.Sorted(maps.Keys(byLink))
	if len(links) > 1 {
		text += "vrrp_sync_group bench {\n" + block("group", links...) + "}\n"
	}
	for _, link := range links {
		text += k.instance(h, peers, priority, byLink[link])
	}
	return text
}

// instance is named after the link of its addresses.
func (k keepalived) instance(h *lab.Host, peers lab.Hosts, priority int, vips []netip.Addr) string {
	link := h.LinkFor(vips[0])
	advertsOn, tracked := link, ""
	// A bridge with a guest keeps its carrier, so its uplink is tracked. The adverts go
	// where vipd's gossip does: over a cluster link, a master can say that it gives up.
	if link.Uplink != "" {
		advertsOn, tracked = h.Link(0), block("track_interface", link.Uplink)
	}
	var unicast []netip.Addr
	for _, peer := range peers {
		unicast = append(unicast, peer.LinkFor(advertsOn.Addr()).Addr())
	}
	var addrs []string
	for _, vip := range vips {
		addrs = append(addrs, fmt.Sprint(vip, " dev ", link.Name))
	}
	// Only the first address goes in the adverts, which keeps them small.
	lists := block("unicast_peer", unicast...) + block("virtual_ipaddress", addrs[0]) + block("virtual_ipaddress_excluded", addrs[1:]...)
	return fmt.Sprintf(`vrrp_instance %s {
  state BACKUP
  interface %s
  virtual_router_id 51
  priority %d
  advert_int %g
  unicast_src_ip %s
%s}
`, link.Name, advertsOn.Name, priority, k.advert.Seconds(), advertsOn.Addr(), lists+tracked)
}

// block is a list in keepalived's file, or nothing if there are no items.
func block[V any](keyword string, items ...V) string {
	if len(items) == 0 {
		return ""
	}
	var lines strings.Builder
	for _, item := range items {
		fmt.Fprintf(&lines, "    %v\n", item)
	}
	return fmt.Sprintf("  %s {\n%s  }\n", keyword, &lines)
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
