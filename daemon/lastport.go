package daemon

import (
	"context"
	"errors"
	"os"
	"strconv"

	"vipd/internal/balance"
	"vipd/internal/bulk"
	"vipd/internal/fence"
	"vipd/internal/netif"
)

// sweepLastPort clears what the last process left under another cluster.port, and so under
// marks that this one does not know as its own. A file beside the socket has that port. Like
// the kernel's state, it does not outlast a reboot.
func (d *daemon) sweepLastPort(ctx context.Context) error {
	path, port := d.opts.Socket+".port", d.inputs.cfg.Load().Cluster.Port
	text, _ := os.ReadFile(path) // there is none after a stop or a boot
	if last, err := strconv.ParseUint(string(text), 10, 16); err == nil && uint16(last) != port {
		mark := netif.MarkFor(uint16(last))
		gates := fence.Sweeping{Port: uint16(last), Fronts: balance.Fronts, Successor: netif.MarkFor(port)}
		if err := errors.Join(netif.SweepAfterLeases(ctx, mark, d.log), bulk.SweepAfterLeases(ctx, uint32(mark)), fence.Sweep(ctx, gates)); ctx.Err() != nil {
			return nil
		} else if err != nil {
			d.log.Warn("cannot remove what was held under the last cluster.port", "port", last, "error", err)
		}
	}
	if err := os.WriteFile(path, []byte(strconv.Itoa(int(port))), 0o600); err != nil {
		d.log.Warn("cannot note cluster.port for the next process", "error", err)
	}
	return nil
}
