package netif

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"

	rtnetlink "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/config"
)

// syncRules makes the kernel's rules that carry the mark those of want, which may have
// repeats. It returns the ones that it had to add.
func (s *Routing) syncRules(want []config.Rule) (added []config.Rule, failure error) {
	all, err := dump(func() ([]netlink.Rule, error) { return netlink.RuleList(netlink.FAMILY_ALL) })
	if errors.Is(err, unix.EOPNOTSUPP) && len(want) == 0 {
		return nil, nil // a kernel with no policy routing
	}
	if err != nil {
		return nil, fmt.Errorf("list rules: %w", err)
	}
	missing := map[config.Rule]bool{}
	for _, r := range want {
		missing[r] = true
	}
	for _, listed := range all {
		switch have := ruleFrom(listed); {
		case listed.Protocol != s.Monitor.mark.protocol():
		case missing[have]:
			delete(missing, have)
		default:
			if err := s.sendRule(unix.RTM_DELRULE, have); err != nil && !errors.Is(err, unix.ENOENT) {
				failure = cmp.Or(failure, fmt.Errorf("remove the rule %s: %w", have, errno(err)))
			}
		}
	}
	for _, r := range want {
		if !missing[r] {
			continue
		}
		delete(missing, r)
		if err := s.sendRule(unix.RTM_NEWRULE, r); err != nil {
			failure = cmp.Or(failure, fmt.Errorf("add the rule %s: %w", r, errno(err)))
		} else {
			added = append(added, r)
		}
	}
	return added, failure
}

// sendRule adds or deletes r. The netlink library always adds exclusively, and the kernel then
// refuses a rule that differs from another only in leaving a selector out.
func (s *Routing) sendRule(kind rtnetlink.HeaderType, r config.Rule) error {
	defer s.Progress()
	header := []byte{unix.AF_INET6, byte(r.To.Bits()), byte(r.From.Bits()), 0, 0, 0, 0, unix.FR_ACT_TO_TBL, 0, 0, 0, 0}
	if r.From.Addr().Is4() {
		header[0] = unix.AF_INET
	}
	e := rtnetlink.NewAttributeEncoder()
	if r.From.Bits() > 0 {
		e.Bytes(unix.FRA_SRC, r.From.Addr().AsSlice())
	}
	if r.To.Bits() > 0 {
		e.Bytes(unix.FRA_DST, r.To.Addr().AsSlice())
	}
	e.Uint32(unix.FRA_TABLE, r.Table)
	e.Uint32(unix.FRA_PRIORITY, r.Priority)
	e.Uint8(unix.FRA_PROTOCOL, s.Monitor.mark.protocol())
	attrs, err := e.Encode()
	if err == nil {
		_, err = s.macs.addresses.conn.Execute(rtnetlink.Message{
			Header: rtnetlink.Header{Type: kind, Flags: rtnetlink.Request | rtnetlink.Acknowledge},
			Data:   append(header, attrs...),
		})
	}
	return err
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
