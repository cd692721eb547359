package doctor

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"vipd/internal/balance/nft"
	"vipd/internal/config"
)

// engine is the one that this host would balance with.
func (e *exam) engine() config.Engine {
	switch {
	case e.status != nil && e.status.Engine != "":
		return e.status.Engine
	case e.cfg.Balancer.Engine != config.EngineAuto:
		return e.cfg.Balancer.Engine
	case e.hasModule("ip_vs"):
		return config.EngineIPVS
	}
	return config.EngineNftables
}

// hasModule says whether a module is in the kernel or can be loaded. It goes by
// files, because asking the kernel would load it.
func (e *exam) hasModule(name string) bool {
	if _, err := os.Stat(e.path("sys/module", name)); err == nil {
		return true
	}
	if _, err := os.Stat(e.path("proc/self/net", name)); err == nil {
		return true
	}
	var uname unix.Utsname
	_ = unix.Uname(&uname) // it fails only for a bad pointer
	lists := func(file string) bool {
		return strings.Contains(read(e.path("lib/modules", unix.ByteSliceToString(uname.Release[:]), file)), "/"+name+".ko")
	}
	mayLoad := read(e.path("proc/sys/kernel/modules_disabled")) != "1" && !e.banned(name)
	return lists("modules.builtin") || lists("modules.dep") && mayLoad
}

// banned finds the line by which hardening guides disable a module.
func (e *exam) banned(name string) bool {
	for _, path := range e.glob("etc/modprobe.d/*.conf") {
		for line := range strings.Lines(read(path)) {
			f := strings.Fields(line)
			overridden := len(f) == 3 && f[0] == "install" && f[1] == name
			if overridden && (strings.HasSuffix(f[2], "/false") || strings.HasSuffix(f[2], "/true")) {
				return true
			}
		}
	}
	return false
}

func (e *exam) checkModules() {
	const install = "Install the kernel's extra modules, and see that /etc/modprobe.d does not disable it"
	need := func(module, who, otherwise string) bool {

		found := e.hasModule(module)
		if !found {
			e.add(Broken, Module, fmt.Sprintf("%s needs the kernel module %s, which is neither loaded nor loadable.", who, module), install+". Or "+otherwise+".")
		}
		return found
	}
	balances := false
	engine := e.engine()
	for _, g := range e.ownGroups() {
		for _, p := range g.Ports {
			balances = true
			who := fmt.Sprintf("Port %d/%s of group %s", p.Port, p.Protocol, g.Name)
			const plain = "use forward: nat with the scheduler rr, wrr or sh"
			switch {
			case engine == config.EngineIPVS:
				if need("ip_vs", "The IPVS engine", "set balancer.engine: nftables") && !e.runsScheduler(p.Scheduler) {
					need("ip_vs_"+p.Scheduler, "The scheduler "+p.Scheduler, "choose another scheduler")
				}
			case p.Forward == config.NAT && slices.Contains(nft.Schedulers, p.Scheduler):
			case need("ip_vs", who, plain):
				e.add(Broken, Module, who+" needs IPVS, but the engine is nftables.", "Set balancer.engine: ipvs and restart vipd. Or "+plain+".")
			}
		}
	}
	for _, module := range e.cfg.Balancer.Modules {
		if e.hasModule("ip_vs") {
			need(module, "balancer.modules", "take it out of the list")
		}
	}
	if balances && e.Capabilities == nil {
		if err := nft.Available(); err != nil {
			e.add(Broken, Module, fmt.Sprintf("Ports need the kernel module nf_tables, which cannot be used: %v.", err), install+".")
		}
	}
}

// runsScheduler says whether the daemon has shown that the kernel has a scheduler.
func (e *exam) runsScheduler(name string) bool {
	if e.status == nil {
		return false
	}
	for _, p := range e.status.Ports {
		if p.Scheduler == name && len(p.Addresses) > 0 {
			return true
		}
	}
	return false
}
