package main

import (
	"cmp"
	"fmt"
	"io"

	"vipd/internal/balance"
	"vipd/internal/control"
)

func showPorts(w io.Writer, st control.Status) {
	for _, p := range st.Ports {
		role, here := balance.Role(p.Role), "balanced by other hosts, which have its checks and counters"
		switch role {
		case balance.Serving:
			here = fmt.Sprintf("forwarded by %s on %s", cmp.Or(string(st.Engine), "nothing"), addressPhrase(w, p.Addresses))
		case balance.Standby:
			here = "on standby here"
		}
		forward := string(p.Forward)
		if p.Masquerade != nil && !*p.Masquerade {
			forward += ", no masquerade"
		}
		fmt.Fprintln(w)
		paragraph(w, "", fmt.Sprintf("Port %d/%s of %s (%s, %s): %s", p.Port, p.Protocol, p.Group, p.Scheduler, forward, here))
		if len(p.Backends) == 0 {
			fmt.Fprintln(w, "It has no backends.")
			continue
		}
		backends := newTable("BACKEND", "HOST", "WEIGHT", "OPEN", "TOTAL", "STATE")
		for _, b := range p.Backends {
			open, total, state := fmt.Sprint(b.Open), fmt.Sprint(b.Total), b.State
			if role == balance.Elsewhere {
				open, total = "-", "-"
			}
			if b.Backup {
				state += " (backup)"
			}
			if b.Detail != "" {
				state += ": " + b.Detail
			}
			backends.add(b.Address.String(), cmp.Or(b.Node, "-"), fmt.Sprint(b.Weight), open, total, state)
		}
		backends.print(w)
	}
}
