package main

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"vipd/election"
	"vipd/internal/control"
)

func init() { register(newStatusCommand) }

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show members, groups, holders, backends and warnings", Args: cobra.NoArgs}
	c := clientFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return ask(cmd, c, control.Request{Command: control.GetStatus}, nil, showStatus)
	}
	return cmd
}

func showStatus(w io.Writer, st control.Status) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MEMBER\tADDRESS\tSTATE\tROLES\tHOLDS")
	for _, m := range st.Members {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\n", m.Name, m.Address, m.State, cmp.Or(strings.Join(m.Roles, ","), "-"), m.Holds)
	}
	fmt.Fprintln(table, "\nGROUP\tMODE\tHOLDER\tADDRESSES")
	for _, g := range st.Groups {
		var holders []string
		held := map[string][]netip.Addr{}
		for _, a := range g.Addresses {
			holder := *cmp.Or(a.Holder, new("-"))
			if held[holder] == nil {
				holders = append(holders, holder)
			}
			held[holder] = append(held[holder], a.Address)
		}
		for _, h := range holders {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", g.Name, g.Mode, h, election.NewSet(held[h]...))
		}
	}
	table.Flush()
	showPorts(w, st)
	for _, warning := range st.Warnings {
		fmt.Fprintln(w, "warning:", warning)
	}
}
