package explain

import (
	"net/netip"
	"slices"

	"vipd/internal/config"
	"vipd/internal/control"
)

// extrasOf lists what moves with those of a group's addresses that are wanted.
func extrasOf(g config.Group, wanted func(netip.Addr) bool) (out control.Extras) {
	for _, a := range g.Addresses {
		if a.MAC.IsZero() || !wanted(a.Addr) {
			continue
		}
		mac := a.MAC.String()
		i := slices.IndexFunc(out.VirtualMACs, func(v control.VirtualMAC) bool { return v.MAC == mac })
		if i < 0 {
			i, out.VirtualMACs = len(out.VirtualMACs), append(out.VirtualMACs, control.VirtualMAC{MAC: mac})
		}
		out.VirtualMACs[i].Addresses = append(out.VirtualMACs[i].Addresses, a.Addr)
	}
	for _, r := range g.Routes {
		out.Routes = append(out.Routes, r.String())
	}
	for _, r := range g.Rules {
		out.Rules = append(out.Rules, r.String())
	}
	return out
}
