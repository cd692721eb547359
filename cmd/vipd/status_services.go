package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"vipd/internal/control"
	"vipd/internal/kube"
)

// showServices has a row for each Kubernetes Service and holder, or set of anycast holders.
// The warnings say why one is pending.
func showServices(w io.Writer, st control.Status) {
	holders := map[netip.Addr]string{}
	for _, m := range st.Members {
		holders[m.Address] = m.Name
	}
	for _, g := range st.Groups {
		for _, a := range g.Addresses {
			holders[a.Address] = hostsCell(w, holdersOf(a.Holder, a.Holders))
		}
	}
	serviceTable(w, st.Services, newTable("SERVICE", "POLICY", "HOLDER", "ADDRESSES"), func(t *table, s kube.Service) {
		held := map[string][]netip.Addr{}
		for _, a := range s.Addresses {
			holder := cmp.Or(holders[a], "-")
			held[holder] = append(held[holder], a)
		}
		for _, holder := range slices.Sorted(maps.Keys(held)) {
			t.addAddresses(held[holder], s.Name, policyOf(s), holder)
		}
		if len(held) == 0 {
			t.add(s.Name, policyOf(s), "-", addressesOf(s))
		}
	})
}

// serviceTable prints a blank line and a table, which a terminal gets cut short.
func serviceTable(w io.Writer, services []kube.Service, t *table, add func(*table, kube.Service)) {
	const mostOnATerminal = 20
	if len(services) == 0 {
		return
	}
	shown := services
	if width, _ := terminalSize(w); width > 0 {
		shown = services[:min(len(services), mostOnATerminal)]
	}
	for _, s := range shown {
		add(t, s)
	}
	fmt.Fprintln(w)
	t.print(w)
	if more := len(services) - len(shown); more > 0 {
		fmt.Fprintf(w, "and %d more\n", more)
	}
}

func policyOf(s kube.Service) string {
	if s.Local {
		return "Local"
	}
	return "Cluster"
}

func addressesOf(s kube.Service) string {
	items, _ := ranges(s.Addresses)
	return cmp.Or(strings.Join(items, " "), "pending")
}
