package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"vipd/election"
	"vipd/internal/control"
)

func init() { register(newStatusCommand) }

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [ADDRESS|GROUP|SERVICE]",
		Short: "Show members, groups, holders, backends and warnings",
		Long: "Show the cluster as this host sees it. A terminal gets long lists of addresses\n" +
			"cut short; a pipe and --json get them whole. With an argument, show only that\n" +
			"address, group or Kubernetes Service.",
		Example: "  vipd status --watch\n  vipd status default/web\n  vipd status --json | jq -r '.problems[].kind'",
		Args:    arguments(0, 1, "at most one address, group or Service"),
	}
	c := clientFlags(cmd)
	watch := cmd.Flags().BoolP("watch", "w", false, "keep showing the status as it changes")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req := control.Request{Command: control.GetStatus, Target: strings.Join(args, "")}
		if *watch {
			return watchStatus(cmd, c, req)
		}
		return ask(cmd, c, req, showStatus)
	}
	return cmd
}

func showStatus(w io.Writer, st control.Status) {
	showMembers(w, st)
	if len(st.Groups) > 0 {
		fmt.Fprintln(w)
		groups := newTable("GROUP", "MODE", "HOLDER", "ADDRESSES")
		for _, g := range st.Groups {
			addGroup(groups, g, st.Members)
		}
		groups.print(w)
	}
	showQuorum(w, st.Quorum)
	showExtras(w, st.Groups...)
	showConnections(w, st.Groups...)
	showSessions(w, st.BGP)
	showServices(w, st)
	showPorts(w, st)
	showFailover(w, st.Failover)
	if len(st.Warnings) > 0 {
		fmt.Fprintln(w)
		showWarnings(w, st.Warnings)
		showForgetAdvice(w, st)
	}
}

func showMembers(w io.Writer, st control.Status) {
	paragraph(w, "", fmt.Sprintf("Cluster %s, as %s sees it", st.Cluster, st.Node))
	fmt.Fprintln(w)
	members := newTable("MEMBER", "ADDRESS", "STATE", "HOLDS", "ROLES")
	for _, m := range st.Members {
		address, state := "-", string(m.State)
		if m.Address.IsValid() {
			address = m.Address.String()
		}
		if m.Drained {
			state += ",drained"
		}
		members.add(m.Name, address, state, strconv.Itoa(m.Holds), cmp.Or(strings.Join(m.Roles, " "), "-"))
	}
	members.print(w)
}

func addGroup(t *table, g control.Group, members []control.Member) {
	mode := string(g.Mode)
	if g.Primary != nil {
		mode = "primary"
	}
	if g.Routed && g.Mode != election.Anycast {
		mode += ",routed"
	}
	if g.Mode == election.OwnHost {
		for _, m := range members {
			if slices.Contains(g.Candidates, m.Name) {
				t.add(g.Name, mode, m.Name, m.Address.String()+" (its own)")
			}
		}
		if len(g.Candidates) == 0 {
			t.add(g.Name, mode, "-", "no host serves it")
		}
		return
	}
	held := map[string][]netip.Addr{}
	var unheld []netip.Addr
	for _, a := range g.Addresses {
		if a.Holder == nil {
			unheld = append(unheld, a.Address)
		}
		for _, holder := range holdersOf(a.Holder, a.Holders) {
			held[holder] = append(held[holder], a.Address)
		}
	}
	for _, holder := range slices.Sorted(maps.Keys(held)) {
		t.addAddresses(held[holder], g.Name, mode, holder)
	}
	for _, name := range g.Waiting {
		t.add(g.Name, mode, name, "waiting for an address")
	}
	everyHostHasOne := g.Mode == election.PerNode && len(g.Candidates) > 0 && len(g.Waiting) == 0
	switch {
	case len(unheld) > 0 && everyHostHasOne:
		t.addAddresses(unheld, g.Name, mode, "(spare)")
	case len(unheld) > 0:
		t.addAddresses(unheld, g.Name, mode, "(nobody)")
	}
}
