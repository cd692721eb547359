package main

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"vipd/internal/control"
	"vipd/internal/kube"
)

// showServices has a row for each Kubernetes Service. The warnings say why one is pending.
func showServices(w io.Writer, st control.Status) {
	holders := map[netip.Addr]string{}
	for _, m := range st.Members {
		holders[m.Address] = m.Name
	}
	for _, g := range st.Groups {
		for _, a := range g.Addresses {
			holders[a.Address] = hostOr(a.Holder, "(nobody)")
		}
	}
	serviceTable(w, st.Services, []string{"SERVICE", "POLICY", "HOLDER", "ADDRESSES"}, func(s kube.Service) []string {
		var names []string
		for _, a := range s.Addresses {
			if name := holders[a]; name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		return []string{s.Name, policyOf(s), cmp.Or(strings.Join(names, ","), "-"), addressesOf(s)}
	})
}

// serviceTable prints a blank line and a table, which a terminal gets cut short.
func serviceTable(w io.Writer, services []kube.Service, headings []string, cells func(kube.Service) []string) {
	const mostOnATerminal = 20
	if len(services) == 0 {
		return
	}
	shown := services
	if width, _ := terminalSize(w); width > 0 {
		shown = services[:min(len(services), mostOnATerminal)]
	}
	t := newTable(headings...)
	for _, s := range shown {
		t.add(cells(s)...)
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
