package bulk

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
)

// strongHost looks for a firewall rule that asks whether a packet's destination is an address
// of the link that it came by. For a route the answer is no, so such a rule would drop all its clients.
type strongHost struct {
	chain  atomic.Pointer[string] // that has such a rule, or nil
	looked atomic.Bool

	mu     sync.Mutex
	nextAt time.Time
}

// look reads the firewall if that is due, and reports whether the finding has changed. A large
// ruleset is read less often, so that this takes at most a thousandth of the time.
func (s *strongHost) look() (changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.looked.Store(true)
	began := time.Now()
	if began.Before(s.nextAt) {
		return false
	}
	chain, err := findStrongHostRule()
	s.nextAt = began.Add(min(1000*time.Since(began), time.Minute))
	if err != nil {
		return false // the kernel has no nftables, or the rules are changing
	}
	return (s.chain.Swap(chain) == nil) != (chain == nil)
}

// obstacle waits only for the first look, as when a reload has just turned bulk on.
func (s *strongHost) obstacle() error {
	if !s.looked.Load() {
		s.look()
	}
	if chain := s.chain.Load(); chain != nil {
		return fmt.Errorf("a rule in the firewall's chain %q asks whether an address is on the link that a packet came by", *chain)
	}
	return nil
}

// findStrongHostRule reads only the chains that are hooked on a packet's way in.
func findStrongHostRule() (*string, error) {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.CloseLasting() }()
	chains, err := conn.ListChains()
	if err != nil {
		return nil, err
	}
	for _, c := range slices.DeleteFunc(chains, func(c *nftables.Chain) bool { return !seesArrivals(c) }) {
		rules, err := conn.GetRules(c.Table, c)
		if err != nil {
			continue // the library cannot read every rule
		}
		if slices.ContainsFunc(rules, func(r *nftables.Rule) bool { return slices.ContainsFunc(r.Exprs, asksForLink) }) {
			return new(c.Table.Name + " " + c.Name), nil
		}
	}
	return nil, nil
}

func seesArrivals(c *nftables.Chain) bool {
	ip := []nftables.TableFamily{nftables.TableFamilyINet, nftables.TableFamilyIPv4, nftables.TableFamilyIPv6}
	hooks := []nftables.ChainHook{*nftables.ChainHookPrerouting, *nftables.ChainHookInput}
	return c.Hooknum != nil && slices.Contains(ip, c.Table.Family) && slices.Contains(hooks, *c.Hooknum)
}

// asksForLink knows `fib daddr . iif type`, and iptables' `addrtype --limit-iface-in`.
func asksForLink(x expr.Any) bool {
	const limitIfaceIn = 1 << 2
	switch x := x.(type) {
	case *expr.Fib:
		return x.ResultADDRTYPE && x.FlagDADDR && x.FlagIIF
	case *expr.Match:
		info, isAddrType := x.Info.(*xt.AddrTypeV1)
		return isAddrType && info.Dest != 0 && info.Flags&limitIfaceIn != 0
	}
	return false
}
