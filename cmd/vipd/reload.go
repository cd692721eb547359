package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"vipd/internal/control"
)

func init() { register(newReloadCommand) }

func newReloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Apply the configuration file to this host's daemon",
		Long: "Make this host's daemon read its file again and apply only the difference. A bad\n" +
			"file changes nothing. A setting that needs a restart is named, and keeps its\n" +
			"value.",
		Args: noArguments,
	}
	c := clientFlags(cmd)
	dryRun := cmd.Flags().BoolP("dry-run", "n", false, "say what would change, and change nothing")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return ask(cmd, c, control.Request{Command: control.Reload, DryRun: *dryRun}, func(w io.Writer, r control.Reloaded) {
			showReloaded(w, r)
			showWarnings(cmd.ErrOrStderr(), r.Warnings)
		})
	}
	return cmd
}

func showReloaded(w io.Writer, r control.Reloaded) {
	var live, later []string
	for _, c := range r.Changes {
		if c.NeedsRestart {
			later = append(later, c.Text)
		} else {
			live = append(live, c.Text)
		}
	}
	section := func(heading string, changes []string) {
		if len(changes) > 0 {
			fmt.Fprintln(w, heading)
		}
		for _, text := range changes {
			paragraph(w, "  - ", text)
		}
	}
	switch {
	case r.Applied && len(r.Changes) == 0:
		fmt.Fprintln(w, "Reloaded. Nothing changed.")
	case len(r.Changes) == 0:
		fmt.Fprintln(w, "The file is valid. A reload would change nothing.")
	case r.Applied:
		section("Reloaded:", live)
	default:
		section("A reload would apply:", live)
	}
	section("Needs a restart (systemctl restart vipd):", later)
}
