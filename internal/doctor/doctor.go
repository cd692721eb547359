// Package doctor finds what is wrong with a host and its network. It reads, and
// sends probes that change no cache; it changes nothing.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/order"
)

// Options say where to look.
type Options struct {
	Config, Socket string
	// Root is where the host's files are: those of network managers, kernel modules
	// and processes. Empty is /.
	Root string
	// Inspect works out what a daemon would make of this host.
	Inspect func(context.Context, *config.Config) (Host, error)
}

// Host is what a daemon would make of this host, if it started now.
type Host struct {
	Capabilities error
	// Gossip is the address that it would use, unless NoGossip says why it has none.
	Gossip   election.HostID
	NoGossip error
	Peers    []election.HostID // the listed ones, less this host
	// Unresolved are the peers' names that have no address.
	Unresolved []string
	Links      []election.Link
	Leases     []election.Lease
	// Groups say on which link each address would go, or why on none.
	Groups []election.GroupRecord
}

// daemonTimeout is how long the daemon may take to give its status.
const daemonTimeout = 5 * time.Second

// exam is one run.
type exam struct {
	Options
	Host
	Report
	cfg    *config.Config
	status *control.Status // nil with no daemon
	absent bool            // nothing listens on the control socket

	// What has been reported, so that the daemon's word for it can be left out.
	failedPeers     []netip.Addr
	wronglyAnswered []netip.Addr // by a machine that is not their one holder
	fileWarnings    []string

	workingPeers []netip.Addr      // those that answered doctor
	others       []election.HostID // each peer and member, once
}

// Run examines the host. An error means that it could not even begin.
func Run(ctx context.Context, opts Options) (Report, error) {
	e := &exam{Options: opts, Report: Report{Findings: []Finding{}, Unchecked: []string{}}}
	e.askDaemon(ctx)
	if e.loadFile() {
		var err error
		if e.Host, err = opts.Inspect(ctx, e.cfg); err != nil {
			return Report{}, err
		}
		e.checkHost()
		e.checkUsers(ctx)
		e.checkNetwork(ctx)
		e.checkLinks()
		e.checkSysctls()
		e.checkVirtualMACs()
		e.checkBulk()
		e.checkRoutes()
		e.checkRouted(ctx)
		e.checkManagers()
		e.checkKubeProxy()
		e.checkModules()
		e.checkNeeds(ctx)
		e.checkFirewall()
		e.checkFence()
		e.checkUDPServers()
		if e.status != nil {
			e.askDaemon(ctx) // one that had just started has settled by now
		}
		e.checkSpeaker()
	}
	e.checkCluster()
	order.Stable(e.Findings, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	return e.Report, ctx.Err()
}

func (e *exam) askDaemon(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, daemonTimeout)
	defer cancel()
	st, err := control.Call[control.Status](ctx, e.Socket, control.Request{Command: control.GetStatus}, nil)
	e.status, e.absent = nil, errors.Is(err, control.ErrNotRunning)
	switch {
	case err == nil:
		e.status, e.Node = &st, st.Node
	case e.absent:
		e.add(Warning, NotRunning, fmt.Sprintf("vipd is not running here: nothing listens on %s.", e.Socket),
			"Run systemctl start vipd. If it fails, journalctl -u vipd says why.")
	case errors.Is(err, context.DeadlineExceeded):
		e.add(Broken, Daemon, fmt.Sprintf("The daemon has not answered for %v. It may be frozen.", daemonTimeout),
			"Run systemctl restart vipd.")
	default:
		e.add(Broken, Daemon, fmt.Sprintf("The daemon gives no status: %v.", err),
			"Run vipd doctor as root. If that is no better, see journalctl -u vipd.")
	}
}

func (e *exam) loadFile() bool {
	cfg, err := config.Load(e.Config)
	if err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		e.add(Broken, BadFile, "The file cannot be used: "+strings.TrimSuffix(first, ".")+".",
			"Run vipd check as root. It lists every problem, with a hint for each.")
		e.skip("This host and its network: that needs a valid file.")
		return false
	}
	e.cfg, e.Node = cfg, cmp.Or(e.Node, cfg.Node.Name)
	warnings, refusal := cfg.Permissions()
	if refusal != nil {
		e.add(Broken, BadFile, strings.Join(strings.Fields(refusal.Error()), " "), "Let only root write the file, its drop-ins and its key file.")
	}
	e.fileWarnings = slices.Concat(warnings, cfg.Warnings)
	for _, w := range e.fileWarnings {
		e.add(Warning, BadFile, w, "Change the file, and see that vipd check no longer warns.")
	}
	return true
}

func (e *exam) checkHost() {
	if e.Capabilities != nil {
		first, _, _ := strings.Cut(e.Capabilities.Error(), "\n")
		e.add(Broken, Capabilities, fmt.Sprintf("Neither vipd nor all of doctor's checks can run like this: %s.", first),
			"Run as root. In a container, add NET_ADMIN and NET_RAW, and use the host's network.")
	}
	if e.NoGossip != nil {
		fix := "Bring up the link to the peers, or correct cluster.bind and cluster.peers."
		if len(e.cfg.Cluster.Peers) == 0 {
			fix = "Bring up the link to the other hosts and give this host an address there, or correct cluster.bind."
		}
		e.add(Broken, GossipAddress, fmt.Sprintf("There is no address to gossip from: %v.", e.NoGossip), fix)
	}
	for _, name := range e.Unresolved {
		e.add(Broken, PeerName, fmt.Sprintf("The peer %s does not resolve.", name),
			"Correct the name, or list the peer by address so that the cluster does not depend on DNS.")
	}
}

// ownGroups are the groups that select this host.
func (e *exam) ownGroups() []config.Group {
	return slices.DeleteFunc(slices.Clone(e.cfg.Groups), func(g config.Group) bool { return !g.FileHosts().Match(e.cfg.Node) })
}

func (e *exam) link(match func(election.Link) bool) (election.Link, bool) {
	if i := slices.IndexFunc(e.Links, match); i >= 0 {
		return e.Links[i], true
	}
	return election.Link{}, false
}

func (e *exam) linkNamed(name string) (election.Link, bool) {
	return e.link(func(l election.Link) bool { return l.Name == name })
}

func covers(l election.Link, a netip.Addr) bool {
	return slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool { return p.Contains(a) })
}

func has(l election.Link, a netip.Addr) bool {
	return slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool { return p.Addr() == a })
}

// path finds one of the host's files.
func (e *exam) path(parts ...string) string {
	return filepath.Join(cmp.Or(e.Root, "/"), filepath.Join(parts...))
}

// glob lists the host's files that match.
func (e *exam) glob(parts ...string) []string {
	paths, _ := filepath.Glob(e.path(parts...)) // a bad pattern matches nothing
	return paths
}

// read returns "" for a file that cannot be read: most of them exist only where
// some program does.
func read(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}
