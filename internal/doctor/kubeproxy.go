package doctor

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"vipd/internal/config"
)

// kubeLink exists where kube-proxy runs in IPVS mode. It has every service's address.
const kubeLink = "kube-ipvs0"

func (e *exam) checkKubeProxy() {
	kube, ok := e.linkNamed(kubeLink)
	if !ok {
		return
	}
	for _, l := range e.usedLinks() {
		if ignore := effective4(l.Name, "arp_ignore").value; ignore == 1 || ignore == 2 || ignore == 8 {
			continue
		}
		if copies := copiesOn(kube, l); copies != nil {
			e.add(Broken, KubeProxy,
				fmt.Sprintf("kube-proxy has put %s on %s, so this host answers ARP for it even while another host holds it.", someAddresses(copies), kubeLink),
				"Set ipvs.strictARP: true in kube-proxy's configuration (or --ipvs-strict-arp), and restart it on every node.")
		}
	}
	if e.engine() != config.EngineIPVS {
		return
	}
	excluded := e.kubeExclusions()
	var exposed []netip.Addr
	for _, g := range e.ownGroups() {
		for _, a := range e.fronts(g) {
			if len(g.Ports) > 0 && !slices.ContainsFunc(excluded, func(p netip.Prefix) bool { return p.Contains(a) }) {
				exposed = append(exposed, a)
			}
		}
	}
	if exposed != nil {
		e.add(Warning, KubeProxy,
			fmt.Sprintf("kube-proxy runs in IPVS mode, and may keep deleting vipd's services on %s.", someAddresses(exposed)),
			fmt.Sprintf("Set balancer.engine: nftables, or list the addresses in kube-proxy's ipvs.excludeCIDRs (or --ipvs-exclude-cidrs), as in %s.",
				netip.PrefixFrom(exposed[0], exposed[0].BitLen())))
	}
}

var (
	// The flag's value, or the YAML key's list in either style.
	exclusions = regexp.MustCompile(`(?:ipvs-exclude-cidrs|excludeCIDRs)"?[=:\x00]((?:[\s,\[\]"'-]|[0-9a-fA-F:.]+/\d+)+)`)
	cidr       = regexp.MustCompile(`[0-9a-fA-F:.]+/\d+`)
	configFlag = regexp.MustCompile(`--config[=\x00]([^\x00]+)`)
)

// kubeExclusions reads what kube-proxy has been told to leave alone. k3s has it built in.
func (e *exam) kubeExclusions() []netip.Prefix {
	var texts []string
	for _, comm := range e.glob("proc/[0-9]*/comm") {
		if name := read(comm); name != "kube-proxy" && !strings.HasPrefix(name, "k3s") {
			continue
		}
		process := filepath.Dir(comm)
		line := read(filepath.Join(process, "cmdline"))
		texts = append(texts, line, read(e.path("etc/rancher/k3s/config.yaml")))
		if m := configFlag.FindStringSubmatch(line); m != nil {
			texts = append(texts, read(filepath.Join(process, "root", m[1])))
		}
	}
	var out []netip.Prefix
	for _, list := range exclusions.FindAllStringSubmatch(strings.Join(texts, "\x00"), -1) {
		for _, text := range cidr.FindAllString(list[1], -1) {
			if p, err := netip.ParsePrefix(text); err == nil {
				out = append(out, p)
			}
		}
	}
	return out
}

// fronts are the addresses on which a group's ports are.
func (e *exam) fronts(g config.Group) []netip.Addr {
	out := g.PortAddrs()
	if g.Mode == config.Host && e.Gossip.IsValid() {
		out = append(out, e.Gossip.Addr())
	}
	return out
}
