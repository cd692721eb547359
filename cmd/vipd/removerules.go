package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/spf13/cobra"

	"vipd/internal/balance"
	"vipd/internal/bulk"
	"vipd/internal/config"
	"vipd/internal/fence"
	"vipd/internal/netif"
)

// usualLease stands in for cluster.lease if the file cannot be read.
const usualLease = 10 * time.Second

func init() { register(newRemoveRulesCommand) }

// newRemoveRulesCommand serves the packages' removal script. A dead daemon's
// addresses expire by themselves, but its rules do not.
func newRemoveRulesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:    "remove-rules",
		Short:  "Remove the nftables tables, IPVS services, routes, rules and links that a dead daemon left",
		Hidden: true,
		Args:   cobra.NoArgs,
	}
	socket := cmd.Flags().String("socket", "/run/vipd/vipd.sock", "do nothing if a daemon serves this `path`")
	file := cmd.Flags().String("config", "/etc/vipd.yaml", "read cluster.port from this `file`, if it is valid")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if conn, err := net.DialTimeout("unix", *socket, time.Second); err == nil {
			conn.Close()
			return errors.New("the daemon is running; it removes its own rules when it stops")
		}
		port, lease := uint16(config.DefaultPort), usualLease
		if cfg, err := config.Load(*file); err == nil {
			port, lease = cfg.Cluster.Port, max(lease, cfg.Cluster.Lease)
		}
		log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
		mark := netif.MarkFor(port)
		err := errors.Join(balance.New(log).Close(), netif.Sweep(mark, log), bulk.Sweep(uint32(mark)))
		ctx, cancel := context.WithTimeout(context.Background(), lease+time.Second) // a gate stays until its address has expired
		defer cancel()
		return errors.Join(err, fence.Sweep(ctx, fence.Sweeping{Port: port, Fronts: balance.Fronts}))
	}
	return cmd
}
