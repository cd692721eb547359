package nft

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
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
		elements := func(set string) []nftables.SetElement {
			found, _ := conn.GetSetElements(&nftables.Set{Table: table, Name: set + f.suffix})
			return found
		}
		for _, e := range elements(setBalancers) {
			if addr, ok := netip.AddrFromSlice(e.Key); ok {
				legacy.Balancers = append(legacy.Balancers, addr)
			}
		}
		for _, e := range elements(setLandings) {
			size := int(f.addr.Bytes)
			if len(e.Key) != int(f.portType().Bytes) || len(e.Val) != size {
				continue
			}
			front, _ := netip.AddrFromSlice(e.Key[:size])
			landing := rules.Landing{Front: netip.AddrPortFrom(front, binary.BigEndian.Uint16(e.Key[size+4:])), Protocol: config.TCP}
			if e.Key[size] == unix.IPPROTO_UDP {
				landing.Protocol = config.UDP
			}
			landing.To, _ = netip.AddrFromSlice(e.Val)
			legacy.Landings = append(legacy.Landings, landing)
		}
	}
	return legacy
}
