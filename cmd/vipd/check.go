package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"vipd/daemon"
	"vipd/internal/config"
)

func init() { register(newCheckCommand) }

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate the configuration",
		Long: "Validate the configuration file and its drop-ins, and report every problem with\n" +
			"its file and line. It needs no root, network or daemon, and changes nothing.\n\n" +
			"With --start it also fails on what vipd run would refuse on this host: the\n" +
			"file's permissions, missing capabilities, and ports that the kernel cannot\n" +
			"balance. It warns of whatever else the kernel or systemd lacks. That needs\n" +
			"root and may load modules, but changes no address or rule.\n\n" +
			"With --dropins it checks a new file before that is put in place. The file is\n" +
			"read as if it lay beside that folder, so its relative paths start there.",
		Example: "  vipd check --config ./vipd.yaml\n  vipd check --config /tmp/new.yaml --dropins /etc/vipd.d\n  vipd check --json | jq '.groups.web.addresses'",
		Args:    onlyConfigFlag,
	}
	path := configFlag(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print the settings in effect as JSON, with keys hidden")
	start := cmd.Flags().Bool("start", false, "also fail on what vipd run would refuse on this host")
	dropIns := cmd.Flags().String("dropins", "", "take the drop-ins from this `folder`, for a file at a temporary path")
	_ = cmd.MarkFlagDirname("dropins") // fails only for an unknown flag
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("dropins") && *dropIns == "" {
			return usageErrorf("--dropins needs a folder, such as /etc/vipd.d")
		}
		load := config.Source.Load
		if *start {
			load = daemon.AdmitSource
		}
		cfg, err := load(config.Source{Path: *path, DropIns: *dropIns})
		if err != nil {
			return err
		}
		var warnings []string
		if *start {
			warnings = lackWarnings(cmd.Context(), cfg)
		} else {
			// A copy on a laptop or in CI may have any permissions, so they only warn here.
			var refusal error
			if warnings, refusal = cfg.Permissions(); refusal != nil {
				warnings = append(warnings, refusal.Error())
			}
		}
		for _, warning := range append(warnings, cfg.Warnings...) {
			printLines(cmd.ErrOrStderr(), "vipd: warning: ", warning)
		}
		if !*asJSON {
			return printConfigSummary(cmd.OutOrStdout(), *path, cfg)
		}
		out, err := cfg.JSON()
		if err == nil {
			_, err = cmd.OutOrStdout().Write(out)
		}
		return err
	}
	return cmd
}

func printConfigSummary(out io.Writer, path string, cfg *config.Config) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%s is valid.\n", path)
	for _, f := range cfg.Files {
		if f.Path != path && !f.IsDir() {
			fmt.Fprintf(w, "Also read %s.\n", f.Path)
		}
	}
	peers := fmt.Sprintf("%d peers", len(cfg.Cluster.Peers))
	if len(cfg.Cluster.Peers) == 1 {
		peers = "1 peer"
	}
	if cfg.Cluster.Discover {
		peers = "discovery and " + peers
	}
	fmt.Fprintf(w, "Cluster %s: %s, port %d, failover %s, lease %s.\n", cfg.Cluster.Name, peers, cfg.Cluster.Port, cfg.Cluster.Failover, cfg.Cluster.Lease)
	role := "no role"
	if len(cfg.Node.Roles) > 0 {
		role = "role " + strings.Join(cfg.Node.Roles, ", ")
	}
	fmt.Fprintf(w, "This host is %s, with %s.\n", cfg.Node.Name, role)
	printVoters(w, cfg.Cluster)
	printRouting(w, cfg)
	if len(cfg.Groups) == 0 {
		fmt.Fprintln(w, "There are no groups.")
		return w.Flush()
	}

	// A terminal has no room for all the columns.
	width, _ := terminalSize(out)
	if width == 0 {
		fmt.Fprintln(w, "\nGROUP\tMODE\tADDRESSES\tCHECKS\tPORTS\tHOSTS\tTHIS HOST")
	} else if err := w.Flush(); err != nil {
		return err
	}
	for _, g := range cfg.Groups {
		addresses := config.FormatAddresses(g.Addresses)
		if g.Mode == config.Host {
			addresses = "each host's own"
		} else if len(g.Addresses) > 1 {
			addresses += fmt.Sprintf(" (%d)", len(g.Addresses))
		}
		selected := "selected"
		if why := g.FileHosts().Explain(cfg.Node); why != "" {
			selected = "not selected: " + why
		} else if g.Kubernetes {
			selected = "selected, if its Node's labels allow"
		}
		if width > 0 {
			fmt.Fprintf(out, "\nGroup %s, mode %s (checks: %d, ports: %d)\n", g.Name, modeName(g), len(g.Checks), len(g.Ports))
			paragraph(out, "  addresses: ", addresses)
			paragraph(out, "  hosts:     ", g.Hosts.String())
			paragraph(out, "  this host: ", selected)
			continue
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%d\t%s\t%s\n", g.Name, modeName(g), addresses, len(g.Checks), len(g.Ports), g.Hosts, selected)
	}
	return w.Flush()
}
