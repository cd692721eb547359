package netif

import (
	"net/netip"

	"vipd/internal/bulk/local"
)

// Owners lists this host's addresses: those that carry the mark, and the rest.
func Owners(mark Mark) (ours, others map[netip.Addr]bool, err error) {
	conn, err := dial()
	if err != nil {
		return nil, nil, err
	}
	defer conn.Close()
	all, err := listAddresses(conn)
	if err != nil {
		return nil, nil, err
	}
	ours, others = map[netip.Addr]bool{}, map[netip.Addr]bool{}
	for _, a := range all {
		if a.ours(mark) {
			ours[a.Prefix.Addr()] = true
		} else {
			others[a.Prefix.Addr()] = true
		}
	}
	routes, err := (&local.Table{Mark: uint32(mark)}).List(local.Families{V4: true, V6: true})
	for route, left := range routes {
		for a := range route.Addrs() {
			if a.Is4() || left > 0 {
				ours[a] = true
			}
		}
	}
	return ours, others, err
}

// LocalAddrs is LocalPrefixes as a set of addresses, and the bulk addresses.
func LocalAddrs() map[netip.Addr]bool {
	all, bulk := map[netip.Addr]bool{}, local.Families{V6: true}
	for _, prefix := range LocalPrefixes() {
		all[prefix.Addr()] = true
		// To list IPv4's local table, the kernel may walk through the main one too.
		bulk.V4 = bulk.V4 || local.IsLeaseAddr(prefix.Addr())
	}
	for _, a := range local.Addrs(bulk) {
		all[a] = true
	}
	return all
}

// LocalPrefixes returns the addresses on all of this host's links, or none if they cannot be listed.
func LocalPrefixes() []netip.Prefix {
	conn, err := dial()
	if err != nil {
		return nil
	}
	defer conn.Close()
	var all []netip.Prefix
	addrs, _ := listAddresses(conn)
	for _, a := range addrs {
		all = append(all, a.Prefix)
	}
	return all
}
