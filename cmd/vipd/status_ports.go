package main

import (
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"

	"vipd/election"
	"vipd/internal/control"
)

func showPorts(w io.Writer, st control.Status) {
	for _, p := range st.Ports {
		here := "balanced by other hosts"
		switch {
		case len(p.Addresses) > 0:
			here = fmt.Sprintf("forwarded by %s on %s", cmp.Or(string(st.Engine), "nothing"), election.NewSet(p.Addresses...))
		case p.Role == "standby":
			here = "on standby here"
		}
		fmt.Fprintf(w, "\nPort %d/%s of %s (%s, %s): %s\n", p.Port, p.Protocol, p.Group, p.Scheduler, p.Forward, here)
		if len(p.Backends) == 0 {
			fmt.Fprintln(w, "  no backends")
			continue
		}
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "  BACKEND\tHOST\tWEIGHT\tOPEN\tTOTAL\tSTATE")
		for _, b := range p.Backends {
			state := b.State
			if b.Detail != "" {
				state += ": " + b.Detail
			}
			fmt.Fprintf(table, "  %s\t%s\t%d\t%d\t%d\t%s\n", b.Address, cmp.Or(b.Node, "-"), b.Weight, b.Open, b.Total, state)
		}
		table.Flush()
	}
}
