package balance

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
	"vipd/internal/order"
)

// succeed fits new rules to those that the kernel has, so that a change of the file disturbs no
// client. taking is the addresses that this host is about to add. It returns the UDP ports
// that are no longer balanced, whose flows must move.
func (w *worker) succeed(next *rules.Set, taking map[netip.Addr]bool) (leftUDP []netip.AddrPort) {
	awaitVerdicts(next.Services, w.past, taking)
	now := actsOn(*next)
	here := sync.OnceValue(func() map[netip.Addr]bool { return stillHere(w.cfg) })

	retired := slices.DeleteFunc(slices.Clone(w.past.Retired), w.retirer.hasEnded)
	for front, former := range w.past.Fronts {
		switch _, stays := now.Fronts[front]; {
		case stays || !here()[front.Addr.Addr()]:
		case front.Protocol == config.UDP:
			leftUDP = append(leftUDP, front.Addr)
		default:
			retired = append(retired, rules.Retired{Addr: front.Addr, Former: former})
		}
	}
	for front := range w.past.Landings {
		if front.Protocol == config.TCP && !now.Landings[front] {
			retired = append(retired, rules.Retired{Addr: front.Addr, Landing: true})
		}
	}
	retired = slices.DeleteFunc(retired, func(r rules.Retired) bool {
		front := rules.Front{Addr: r.Addr, Protocol: config.TCP}
		if r.Landing {
			return now.Landings[front]
		}
		_, isBack := now.Fronts[front]
		return isBack || !here()[r.Addr.Addr()]
	})
	order.Stable(retired, func(a, b rules.Retired) int { return a.Addr.Compare(b.Addr) })

	next.Retired, now.Retired = retired, retired
	next.Taking = maps.Clone(taking)
	for front := range w.past.Fronts { // an address counts as being added until it has been announced
		delete(next.Taking, front.Addr.Addr())
	}
	w.past = now
	return leftUDP
}

// awaitVerdicts leaves a port that is new on an address to the local server, until some
// backend has a verdict. Its clients would be refused meanwhile. An address that comes from
// another host has its rules at once: the local server has never stood for it.
func awaitVerdicts(services []rules.Service, past rules.Past, taking map[netip.Addr]bool) {
	for i, s := range services {
		if s.Undecided {
			services[i].Active = slices.DeleteFunc(slices.Clone(s.Active), func(a netip.Addr) bool {
				_, balanced := past.Fronts[s.Front(a)]
				return !balanced && !taking[a]
			})
		}
	}
}

func actsOn(set rules.Set) rules.Past {
	past := rules.Past{Fronts: map[rules.Front]rules.Former{}, Landings: map[rules.Front]bool{}}
	for _, s := range set.Services {
		former := rules.Former{Name: s.Name, Mark: s.Mark, Direct: s.Direct, SeesClients: s.SeesClients()}
		for _, a := range s.Active {
			past.Fronts[s.Front(a)] = former
		}
	}
	for _, l := range set.Landings {
		past.Landings[rules.Front{Addr: l.Front, Protocol: l.Protocol}] = true
	}
	return past
}

// stillHere returns the addresses on which open connections can go on: those that vipd
// has added, and the host's own. One of the file's that vipd has not added is another program's.
func stillHere(cfg *config.Config) map[netip.Addr]bool {
	found := listOwners(cfg)
	for _, g := range cfg.Groups {
		for _, a := range g.Addresses {
			delete(found.others, a.Addr)
		}
	}
	here := map[netip.Addr]bool{}
	maps.Copy(here, found.ours)
	maps.Copy(here, found.others)
	return here
}

// followRenames lets the backends of a port stay in or out as they were, when the port
// passes to a group of another name.
func (w *worker) followRenames(next []rules.Service) {
	before := map[rules.Front]*rules.Service{}
	for i, s := range w.last.plan.rules.Services {
		for _, a := range s.Addrs {
			before[s.Front(a)] = &w.last.plan.rules.Services[i]
		}
	}
	for _, s := range next {
		var was *rules.Service
		for _, a := range s.Addrs {
			was = cmp.Or(was, before[s.Front(a)])
		}
		if was == nil || was.ID == s.ID {
			continue
		}
		for _, b := range was.Live() {
			target := rules.Target{Service: s.ID, Backend: b.Addr}
			w.wasLive[target] = true
			if slices.Contains(w.legacy.Live, rules.Target{Service: was.ID, Backend: b.Addr}) {
				w.legacy.Live = append(w.legacy.Live, target)
			}
		}
	}
}
