package nft

import (
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"vipd/internal/balance/rules"
)

func readCounters(conn *nftables.Conn) (map[string]uint64, error) {
	objects, err := conn.GetObjects(table)
	counts := map[string]uint64{}
	for _, o := range objects {
		if c, ok := o.(*nftables.CounterObj); ok {
			counts[c.Name] = c.Packets
		}
	}
	return counts, err
}

// Totals returns how many connections the table has sent to each backend. Its
// NAT chains see only a connection's first packet.
func Totals(services []rules.Service) (map[rules.Target]rules.Count, error) {
	counts, err := readCounters(&nftables.Conn{})
	if err != nil {
		return nil, fmt.Errorf("read the nftables counters: %w", err)
	}
	totals := map[rules.Target]rules.Count{}
	for _, s := range services {
		for _, b := range s.Backends {
			totals[rules.Target{Service: s.ID, Backend: b.Addr}] = rules.Count{Total: counts[targetName(s.ID, b.Addr)]}
		}
	}
	return totals, nil
}

// UDPFronts returns the UDP ports that the table has now. What cannot be read is
// left out.
func UDPFronts() []netip.AddrPort {
	conn := &nftables.Conn{}
	if !exists(conn) {
		return nil
	}
	var fronts []netip.AddrPort
	for _, f := range families {
		elements, _ := conn.GetSetElements(&nftables.Set{Table: table, Name: setPorts + f.suffix})
		for _, e := range elements {
			if front, protocol := parsePortKey(e.Key); protocol == unix.IPPROTO_UDP {
				fronts = append(fronts, front)
			}
		}
	}
	return fronts
}

// Inherit reads what an earlier process left in the table for these services.
// What cannot be read is left out.
func Inherit(services []rules.Service) rules.Legacy {
	var legacy rules.Legacy
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return legacy
	}
	defer conn.CloseLasting() //nolint:errcheck // it was only read
	if !exists(conn) {
		return legacy
	}
	for _, s := range services {
		found, _ := conn.GetRules(table, &nftables.Chain{Name: s.String()})
		for _, rule := range found {
			for _, e := range rule.Exprs {
				if counter, ok := e.(*expr.Objref); ok {
					if backend, ok := parseTargetName(counter.Name); ok {
						legacy.Live = append(legacy.Live, rules.Target{Service: s.ID, Backend: backend})
					}
				}
			}
		}
	}
	for _, f := range families {
		elements, _ := conn.GetSetElements(&nftables.Set{Table: table, Name: setBalancers + f.suffix})
		for _, e := range elements {
			if addr, ok := netip.AddrFromSlice(e.Key); ok {
				legacy.Balancers = append(legacy.Balancers, addr)
			}
		}
	}
	return legacy
}
