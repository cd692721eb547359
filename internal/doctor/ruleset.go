package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"vipd/election"
)

var familyNames = map[nftables.TableFamily]string{
	nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6",
}

// ruleset is the kernel's nftables, and so the rules of iptables-nft too. It is
// read as far as packets get.
type ruleset struct {
	conn   *nftables.Conn
	chains []*nftables.Chain
	rules  map[named][]*nftables.Rule
	sets   map[named][]nftables.SetElement
}

// named is a chain or a set.
type named struct {
	family      nftables.TableFamily
	table, name string
}

func readRuleset() (*ruleset, error) {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, fmt.Errorf("open nftables: %w", err)
	}
	s := &ruleset{conn: conn, rules: map[named][]*nftables.Rule{}, sets: map[named][]nftables.SetElement{}}
	tables, err := conn.ListTables()
	if err == nil {
		s.chains, err = conn.ListChains()
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("read nftables: %w", err)
	}
	const dormant = 1 | 1<<24 // the library reads the flags in the host's byte order
	for _, t := range tables {
		if t.Flags&dormant != 0 || isOwnTable(t.Name) {
			s.chains = slices.DeleteFunc(s.chains, func(c *nftables.Chain) bool { return c.Table.Name == t.Name && c.Table.Family == t.Family })
		}
	}
	return s, nil
}

// isOwnTable reports whether a table is the balancer's or a fence's. What they drop is meant to be dropped.
func isOwnTable(name string) bool { return name == "vipd" || strings.HasPrefix(name, "vipd-fence-") }

func (s *ruleset) close() { _ = s.conn.CloseLasting() }

// hooked lists the filters that see a family's packets at a hook.
func (s *ruleset) hooked(hook *nftables.ChainHook, v6 bool) []*nftables.Chain {
	return slices.DeleteFunc(s.ofFamily(v6), func(c *nftables.Chain) bool {
		return c.Hooknum == nil || *c.Hooknum != *hook || c.Type != nftables.ChainTypeFilter
	})
}

// ofFamily lists the chains of the tables that see a family's packets.
func (s *ruleset) ofFamily(v6 bool) []*nftables.Chain {
	family := nftables.TableFamilyIPv4
	if v6 {
		family = nftables.TableFamilyIPv6
	}
	return slices.DeleteFunc(slices.Clone(s.chains), func(c *nftables.Chain) bool {
		return c.Table.Family != family && c.Table.Family != nftables.TableFamilyINet
	})
}

// fates are the things that may become of a packet. More than one means that it
// depends on something unknown.
type fates uint8

const (
	accepted fates = 1 << iota
	dropped
	returned
)

// walk is one packet's way through one table.
type walk struct {
	*ruleset
	table *nftables.Table
	packet
	seen map[string]fates
}

func (s *ruleset) fate(c *nftables.Chain, p packet) fates {
	f := (&walk{s, c.Table, p, map[string]fates{}}).chain(c.Name)
	switch {
	case f&returned == 0:
		return f
	case c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop:
		return f&^returned | dropped
	}
	// Most rules that drop only sometimes are bans and rate limits.
	return accepted
}

func (w *walk) chain(name string) (f fates) {
	if f, ok := w.seen[name]; ok {
		return f
	}
	w.seen[name] = returned // the kernel allows no loop, but the rules may be changing
	defer func() { w.seen[name] = f }()
	rules, ok := w.rulesOf(w.table, name)
	if !ok {
		return accepted | dropped
	}
	for _, r := range rules {
		end, goesOn := w.rule(r.Exprs)
		if f |= end; !goesOn {
			return f
		}
	}
	return f | returned
}

// rulesOf reads a chain. It reports false if it cannot.
func (s *ruleset) rulesOf(table *nftables.Table, chain string) ([]*nftables.Rule, bool) {
	key := named{table.Family, table.Name, chain}
	rules, ok := s.rules[key]
	if !ok {
		var err error
		if rules, err = s.conn.GetRules(table, &nftables.Chain{Name: chain}); err != nil {
			return nil, false
		}
		s.rules[key] = rules
	}
	return rules, true
}

// singlesOut reports whether a rule of c treats l apart from other links, by one of the keys.
func (s *ruleset) singlesOut(c *nftables.Chain, l election.Link, keys ...expr.MetaKey) bool {
	matches := func(load, test expr.Any, l election.Link) truth {
		w, regs := &walk{ruleset: s, table: c.Table, packet: packet{in: l, out: l}}, registers{}
		w.test(load, regs)
		return w.test(test, regs)
	}
	other := election.Link{Name: "?", Index: -2}
	rules, _ := s.rulesOf(c.Table, c.Name)
	for _, r := range rules {
		for i := 1; i < len(r.Exprs); i++ {
			load, isMeta := r.Exprs[i-1].(*expr.Meta)
			if isMeta && slices.Contains(keys, load.Key) && matches(load, r.Exprs[i], l) != matches(load, r.Exprs[i], other) {
				return true
			}
		}
	}
	return false
}

// rule returns how a rule may end the chain, and whether the packet may go on.
func (w *walk) rule(exprs []expr.Any) (end fates, goesOn bool) {
	regs := registers{}
	for _, x := range exprs {
		switch x := x.(type) {
		case *expr.Verdict:
			end, on := w.verdict(x)
			return end, on || goesOn
		case *expr.Reject:
			return dropped, goesOn
		case *expr.Queue:
			return accepted | dropped, goesOn
		case *expr.Target:
			switch x.Name {
			case "REJECT":
				return dropped, goesOn
			case "NFQUEUE":
				return accepted | dropped, goesOn
			}
		case *expr.Lookup:
			if x.IsDestRegSet && x.DestRegister == 0 { // a verdict map
				return accepted, true
			}
		}
		switch w.test(x, regs) {
		case no:
			return 0, true
		case maybe:
			goesOn = true
		}
	}
	return 0, true
}

func (w *walk) verdict(v *expr.Verdict) (end fates, goesOn bool) {
	switch v.Kind {
	case expr.VerdictAccept:
		return accepted, false
	case expr.VerdictDrop:
		return dropped, false
	case expr.VerdictReturn:
		return returned, false
	case expr.VerdictGoto:
		return w.chain(v.Chain), false
	case expr.VerdictJump:
		f := w.chain(v.Chain)
		return f &^ returned, f&returned != 0
	}
	return 0, true
}

// elements reads a set. It reports false if it cannot.
func (w *walk) elements(name string) ([]nftables.SetElement, bool) {
	key := named{w.table.Family, w.table.Name, name}
	elements, ok := w.sets[key]
	if !ok {
		var err error
		if elements, err = w.conn.GetSetElements(&nftables.Set{Table: w.table, Name: name}); err != nil {
			return nil, false
		}
		w.sets[key] = elements
	}
	return elements, true
}
