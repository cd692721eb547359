package nft

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"vipd/internal/balance/rules"
	"vipd/internal/nftconn"
)

const (
	tableName = "vipd"
	trialName = "vipd-trial" // of a table that is never committed
)

// The table is of the family inet. That has NAT only since Linux 5.2, so on an older kernel
// the table is split into one for each address family.
var (
	inet      = &nftables.Table{Name: tableName, Family: nftables.TableFamilyINet}
	ip        = &nftables.Table{Name: tableName, Family: nftables.TableFamilyIPv4}
	ip6       = &nftables.Table{Name: tableName, Family: nftables.TableFamilyIPv6}
	allTables = []*nftables.Table{inet, ip, ip6}
)

func isOurFamily(family byte) bool {
	return slices.ContainsFunc(allTables, func(t *nftables.Table) bool { return byte(t.Family) == family })
}

func exists(conn *nftables.Conn, table *nftables.Table) bool {
	_, err := conn.ListTableOfFamily(table.Name, table.Family)
	return err == nil
}

func existing(conn *nftables.Conn) []*nftables.Table {
	return slices.DeleteFunc(slices.Clone(allTables), func(t *nftables.Table) bool { return !exists(conn, t) })
}

func layAll(want rules.Set, schedule, split bool) []layout {
	if !split {
		return []layout{lay(inet, want, schedule)}
	}
	half := func(table *nftables.Table) layout {
		part := ofFamily(want, table == ip6)
		if part.Empty() { // with no chains, it works on a host that has the family turned off
			l := emptyLayout()
			l.table = table
			return l
		}
		return lay(table, part, schedule)
	}
	return []layout{half(ip), half(ip6)}
}

func ofFamily(s rules.Set, is6 bool) rules.Set {
	s.Services = slices.DeleteFunc(slices.Clone(s.Services), func(s rules.Service) bool { return s.IPv6 != is6 })
	s.Landings = slices.DeleteFunc(slices.Clone(s.Landings), func(l rules.Landing) bool { return l.To.Is6() != is6 })
	s.Retired = slices.DeleteFunc(slices.Clone(s.Retired), func(r rules.Retired) bool { return r.Addr.Addr().Is6() != is6 })
	s.Balancers = slices.DeleteFunc(slices.Clone(s.Balancers), func(a netip.Addr) bool { return a.Is6() != is6 })
	return s
}

// withoutFamilyMatch undoes family.match, which nft accepts only in an inet table.
func withoutFamilyMatch(rule clause) clause {
	i := slices.IndexFunc(rule, func(e expr.Any) bool {
		load, ok := e.(*expr.Meta)
		return ok && load.Key == expr.MetaKeyNFPROTO
	})
	if i < 0 {
		return rule
	}
	return join(rule[:i], rule[i+len(ipv4.match()):])
}

// needsSplit reports whether the kernel has NAT, but not in an inet table.
func needsSplit() bool {
	hasNAT := func(table *nftables.Table) bool {
		l := emptyLayout()
		l.table = table
		l.chains["nat"] = chain{hook: &hook{nftables.ChainTypeNAT, nftables.ChainHookPrerouting, 0}, rules: func() []clause { return nil }}
		return try([]layout{l}) == nil
	}
	return !hasNAT(inet) && hasNAT(ip)
}

// Try returns the error that Apply would, and changes nothing.
func Try(want rules.Set, schedule bool) error {
	err := try(layAll(want, schedule, false))
	if err != nil && needsSplit() {
		err = try(layAll(want, schedule, true))
	}
	if err != nil {
		return fmt.Errorf("this kernel refuses vipd's nftables table: %w", err)
	}
	return nil
}

func try(layouts []layout) error {
	conn, err := nftconn.Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	var b batch
	for _, l := range layouts {
		b.Table = &nftables.Table{Name: trialName, Family: l.table.Family}
		b.AddTable()
		b.change(emptyLayout(), l)
	}
	return b.Try(conn)
}
