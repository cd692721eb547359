package fence

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"vipd/internal/config"
	"vipd/internal/flows"
	"vipd/internal/nftconn"
	"vipd/internal/sockets"
)

// trialName is that of tables that are never committed.
const trialName = "vipd-fence-trial"

// Admit returns why this kernel cannot fence the groups of cfg that select this host. It may
// have the kernel load modules, and changes nothing else.
func Admit(cfg *config.Config) error {
	i := slices.IndexFunc(cfg.Groups, func(g config.Group) bool { return g.Quorum && g.FileHosts().Match(cfg.Node) })
	if i < 0 {
		return nil
	}
	if err := errors.Join(tryTables(), tryEnding()); err != nil {
		return fmt.Errorf("group %s has a quorum, and this kernel cannot fence it: %w\n  Install the kernel's extra modules, or use another kernel", cfg.Groups[i].Name, err)
	}
	return nil
}

func tryTables() error {
	conn, err := nftconn.Dial()
	if err == nil {
		defer conn.Close()
		addrs, one := []netip.Addr{netip.IPv4Unspecified()}, func(netip.Addr) uint32 { return 1 }
		b := batch{name: trialName}
		b.addTables(false)
		b.layOut()
		if flows.Tracked() {
			b.refusePickups()
		}
		b.addTickets(addrs, one, time.Second)
		b.addGates(addrs)
		b.pointGates(addrs, one)
		err = b.Try(conn)
	}
	if err != nil {
		return fmt.Errorf("write nftables tables (kernel options NF_TABLES_INET and NF_TABLES_ARP, modules nft_numgen, nft_ct and nft_reject_inet): %w", err)
	}
	return nil
}

func tryEnding() error {
	if err := sockets.TryList(); err != nil {
		return err
	}
	if flows.Tracked() {
		if err := flows.Available(); err != nil {
			return fmt.Errorf("reach connection tracking (module nf_conntrack_netlink): %w", err)
		}
	}
	return sockets.TryDestroy()
}
