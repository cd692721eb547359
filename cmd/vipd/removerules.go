package main

import (
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/spf13/cobra"

	"vipd/internal/balance"
)

func init() { register(newRemoveRulesCommand) }

// newRemoveRulesCommand serves the packages' removal script. A dead daemon's
// addresses expire by themselves, but its rules do not.
func newRemoveRulesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:    "remove-rules",
		Short:  "Remove the nftables table and IPVS services that a dead daemon left",
		Hidden: true,
		Args:   cobra.NoArgs,
	}
	socket := cmd.Flags().String("socket", "/run/vipd/vipd.sock", "do nothing if a daemon serves this `path`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if conn, err := net.DialTimeout("unix", *socket, time.Second); err == nil {
			conn.Close()
			return errors.New("the daemon is running; it removes its own rules when it stops")
		}
		return balance.New(slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))).Close()
	}
	return cmd
}
