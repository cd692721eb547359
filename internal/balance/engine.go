package balance

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"vipd/internal/balance/ipvs"
	"vipd/internal/balance/nft"
	"vipd/internal/balance/rules"
	"vipd/internal/config"
	"vipd/internal/flows"
	"vipd/internal/problem"
)

// An engine forwards connections in the kernel.
type engine interface {
	name() config.Engine
	// admit returns why this kernel cannot forward the port in this way.
	admit(config.Port) error
	// apply makes the kernel match the rules. Running it twice is harmless.
	apply(rules.Set) (outcome, error)
	// count may run at the same time as the other methods.
	count(rules.Set) (map[rules.Target]rules.Count, error)
}

type outcome struct {
	rewritten bool              // rules were missing, so flows may have begun without them
	problems  []problem.Problem // about ports that could not be set up as asked
}

// kernel is the state that the engines share.
type kernel struct {
	table    *nft.Table
	services *ipvs.Services
}

// engine picks the engine that the settings ask for. It changes nothing.
func (k kernel) engine(choice config.Engine) (engine, error) {
	if err := nft.Available(); err != nil {
		return nil, fmt.Errorf("ports need nftables, which cannot be used here: %w", err)
	}
	if choice == config.EngineNftables {
		return nftEngine{k, "balancer.engine is nftables"}, nil
	}
	err := ipvs.Available()
	switch {
	case err == nil:
		return ipvsEngine{k}, nil
	case choice == config.EngineIPVS:
		return nil, fmt.Errorf("balancer.engine is ipvs, but this kernel has no IPVS (module ip_vs): %w", err)
	}
	return nftEngine{k, "this kernel has no IPVS (module ip_vs)"}, nil
}

func (k kernel) remove() error { return errors.Join(k.services.Remove(), k.table.Remove()) }

// past reads what an earlier process's rules act on.
func (kernel) past() rules.Past {
	past := nft.Past()
	retired := map[netip.AddrPort]bool{}
	for _, r := range past.Retired {
		retired[r.Addr] = retired[r.Addr] || !r.Landing
	}
	for _, front := range ipvs.Fronts() {
		_, known := past.Fronts[front]
		if draining := front.Protocol == config.TCP && retired[front.Addr]; !known && !draining {
			past.Fronts[front] = rules.Former{}
		}
	}
	return past
}

// Fronts returns the addresses for which the kernel has vipd's rules for ports, of any process.
func Fronts() (addrs []netip.Addr) {
	for front := range (kernel{}).past().Fronts {
		addrs = append(addrs, front.Addr.Addr())
	}
	return addrs
}

// FrontsInIPVS returns those of Fronts that IPVS has. Unlike the table, it balances a local client
// even if the host does not have the address.
func FrontsInIPVS() (addrs []netip.Addr) {
	for _, front := range ipvs.Fronts() {
		addrs = append(addrs, front.Addr.Addr())
	}
	return addrs
}

func (k kernel) inherit(services []rules.Service) rules.Legacy {
	legacy := nft.Inherit(services)
	legacy.Live = append(legacy.Live, ipvs.Inherit(services)...)
	return legacy
}

type nftEngine struct {
	kernel
	because string // why it is not IPVS
}

func (nftEngine) name() config.Engine { return config.EngineNftables }

func (e nftEngine) admit(p config.Port) error {
	var errs []error
	if !slices.Contains(nft.Schedulers, p.Scheduler) {
		errs = append(errs, fmt.Errorf("scheduler %s needs IPVS and its module ip_vs_%s, but %s; the nftables engine does %s",
			p.Scheduler, p.Scheduler, e.because, strings.Join(nft.Schedulers, ", ")))
	}
	if p.Forward == config.Direct {
		errs = append(errs, fmt.Errorf("forward: direct needs IPVS, but %s", e.because))
	}
	return errors.Join(errs...)
}

func (e nftEngine) apply(want rules.Set) (outcome, error) {
	for _, s := range want.Services {
		if s.Direct || !slices.Contains(nft.Schedulers, s.Scheduler) {
			return outcome{}, fmt.Errorf("port %d/%s of group %s needs IPVS, but %s", s.Port, s.Protocol, s.Group, e.because)
		}
	}
	rewritten, err := e.table.Apply(want, true)
	if err == nil && !e.services.Idle() {
		err = e.services.Remove() // what the other engine left
	}
	return outcome{rewritten: rewritten}, err
}

func (nftEngine) count(have rules.Set) (map[rules.Target]rules.Count, error) {
	counts, err := nft.Totals(have.Services)
	if err != nil {
		return nil, err
	}
	fronts := byFront(have.Services)
	// What another balancer sends to a shared port is counted there.
	forwarded := func(f flows.Flow) bool {
		return f.Server == f.Front && f.Client.Addr() != f.Front.Addr() && slices.Contains(have.Balancers, f.Client.Addr())
	}
	return counts, flows.EachTo(fronts.targets(), func(f flows.Flow) {
		if s := fronts.of(f); s != nil && f.Open && !forwarded(f) {
			target := rules.Target{Service: s.ID, Backend: f.Server}
			c := counts[target]
			c.Open++
			counts[target] = c
		}
	})
}

type ipvsEngine struct{ kernel }

func (ipvsEngine) name() config.Engine { return config.EngineIPVS }

func (ipvsEngine) admit(p config.Port) error { return ipvs.Load(p.Scheduler) }

func (e ipvsEngine) apply(want rules.Set) (outcome, error) {
	// The table first: a backend needs its masquerade before its first connection.
	passing := want
	passing.Passage = e.services.PassageTo(want)
	rewritten, tableErr := e.table.Apply(passing, false)
	problems, restored, err := e.services.Apply(want)
	if err != nil {
		// It may have worked from an old reading, and now takes a new one.
		rewritten = rewritten || restored
		problems, restored, err = e.services.Apply(want)
	}
	if passing.Passage.Needed() {
		if err != nil { // they may still get connections, until a later round succeeds
			want.Passage.Leftovers = passing.Passage.Leftovers
		}
		again, againErr := e.table.Apply(want, false)
		rewritten, tableErr = rewritten || again, cmp.Or(tableErr, againErr)
	}
	for _, s := range want.Services {
		otherPort := slices.ContainsFunc(s.Backends, func(b rules.Backend) bool { return b.Addr.Port() != s.Port })
		if s.Shared && s.Persistence > 0 && otherPort {
			problems = append(problems, problem.New(problem.PersistenceUnsupported, problem.OfPort(s.Group, s.Port, string(s.Protocol)),
				"Port %d/%s of group %s is also a backend and has persistence, so IPVS cannot send it to backends on other ports: use the nftables engine.", s.Port, s.Protocol, s.Group))
		}
	}
	return outcome{rewritten || restored, problems}, errors.Join(tableErr, err)
}

func (ipvsEngine) count(have rules.Set) (map[rules.Target]rules.Count, error) {
	return ipvs.Counts(have.Services)
}

// frontIndex finds the service that a flow was addressed to.
type frontIndex map[front]*rules.Service

type front struct {
	addr     netip.AddrPort
	protocol uint8
}

func byFront(services []rules.Service) frontIndex {
	index := frontIndex{}
	for i, s := range services {
		for _, a := range s.Active {
			index[front{netip.AddrPortFrom(a, s.Port), rules.Number(s.Protocol)}] = &services[i]
		}
	}
	return index
}

func (index frontIndex) of(f flows.Flow) *rules.Service { return index[front{f.Front, f.Protocol}] }

func (index frontIndex) targets() (all []flows.Target) {
	for f := range index {
		all = append(all, flows.Target{Protocol: f.protocol, Addr: f.addr.Addr(), Port: f.addr.Port()})
	}
	return all
}

func tcpTo(front netip.AddrPort) flows.Target {
	return flows.Target{Protocol: rules.Number(config.TCP), Addr: front.Addr(), Port: front.Port()}
}
