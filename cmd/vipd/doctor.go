package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"vipd/daemon"
	"vipd/internal/doctor"
)

func init() { register(newDoctorCommand) }

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find what is wrong with this host and its network",
		Long: "Check the file, the peers, the addresses, the links, the kernel and the\n" +
			"firewall, and say how to fix each fault. It works with the daemon running or\n" +
			"not, needs root, and changes nothing. It exits 1 if anything is broken.",
		Example: "  sudo vipd doctor\n  sudo vipd doctor --json | jq -r '.findings[].kind'",
		Args:    onlyConfigFlag,
	}
	path, c := configFlag(cmd), clientFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report, err := doctor.Run(cmd.Context(), doctor.Options{
			Config: *path, Socket: c.socket, Root: os.Getenv("VIPD_HOST_ROOT"), Inspect: daemon.Inspect,
		})
		if err != nil {
			return err
		}
		if c.json {
			out := json.NewEncoder(cmd.OutOrStdout())
			out.SetIndent("", "  ")
			err = out.Encode(report)
		} else {
			showReport(cmd.OutOrStdout(), report)
		}
		if err == nil && report.Count(doctor.Broken) > 0 {
			return exitError{exitFailed}
		}
		return err
	}
	return cmd
}

func showReport(w io.Writer, r doctor.Report) {
	for _, f := range r.Findings {
		paragraph(w, fmt.Sprintf("%7s: ", f.Severity), fmt.Sprintf("%s [%s]", f.Problem, f.Kind))
		paragraph(w, "    fix: ", f.Fix)
		fmt.Fprintln(w)
	}
	for _, text := range r.Unchecked {
		paragraph(w, "skipped: ", text)
	}
	if len(r.Unchecked) > 0 {
		fmt.Fprintln(w)
	}
	switch broken, warnings := r.Count(doctor.Broken), r.Count(doctor.Warning); {
	case broken+warnings == 0:
		fmt.Fprintf(w, "Found nothing wrong on %s.\n", printable(r.Node))
	case warnings == 1:
		fmt.Fprintf(w, "%d broken, 1 warning.\n", broken)
	default:
		fmt.Fprintf(w, "%d broken, %d warnings.\n", broken, warnings)
	}
}
