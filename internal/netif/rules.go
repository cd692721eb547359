package netif

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/config"
)

// setRules makes the kernel's rules that carry the mark those of want. It returns the
// ones that it had to add.
func setRules(mark Mark, want []config.Rule) (added []config.Rule, failure error) {
	all, err := dump(func() ([]netlink.Rule, error) { return netlink.RuleList(netlink.FAMILY_ALL) })
	if errors.Is(err, unix.EOPNOTSUPP) && len(want) == 0 {
		return nil, nil // a kernel with no policy routing
	}
	if err != nil {
		return nil, fmt.Errorf("list rules: %w", err)
	}
	missing := slices.Clone(want)
	for _, listed := range all {
		if listed.Protocol != mark.protocol() {
			continue
		}
		have := ruleFrom(listed)
		if i := slices.IndexFunc(missing, func(r config.Rule) bool { return meets(have, r) }); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else if err := netlink.RuleDel(ruleFor(have, mark)); err != nil && !errors.Is(err, unix.ENOENT) {
			failure = cmp.Or(failure, fmt.Errorf("remove the rule %s: %w", have, err))
		}
	}
	for _, r := range missing {
		if err := netlink.RuleAdd(ruleFor(r, mark)); err != nil {
			failure = cmp.Or(failure, fmt.Errorf("add the rule %s: %w", r, err))
		} else {
			added = append(added, r)
		}
	}
	return added, failure
}

// meets reports whether a rule in the kernel is one of the file, which may leave the priority open.
func meets(have, want config.Rule) bool {
	want.Priority = cmp.Or(want.Priority, have.Priority)
	return have == want
}

func ruleFor(r config.Rule, mark Mark) *netlink.Rule {
	network := func(p netip.Prefix) *net.IPNet {
		if p.Bits() == 0 {
			return nil
		}
		return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
	}
	rule := netlink.NewRule()
	rule.Family, rule.Src, rule.Dst = netlink.FAMILY_V6, network(r.From), network(r.To)
	if r.From.Addr().Is4() {
		rule.Family = netlink.FAMILY_V4
	}
	rule.Table, rule.Protocol = int(r.Table), mark.protocol()
	if r.Priority != 0 {
		rule.Priority = int(r.Priority)
	}
	return rule
}

func ruleFrom(r netlink.Rule) config.Rule {
	network := func(n *net.IPNet) netip.Prefix {
		switch {
		case n != nil:
			addr, _ := netip.AddrFromSlice(n.IP)
			bits, _ := n.Mask.Size()
			return netip.PrefixFrom(addr, bits)
		case r.Family == netlink.FAMILY_V4:
			return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
		}
		return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	}
	return config.Rule{From: network(r.Src), To: network(r.Dst), Table: uint32(r.Table), Priority: uint32(max(r.Priority, 0))}
}
