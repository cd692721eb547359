package main

import (
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"vipd/internal/control"
	"vipd/internal/prose"
)

func init() {
	register(newDrainCommand)
	register(newResumeCommand)
	register(newMoveCommand)
	register(newRebalanceCommand)
}

func newDrainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Hand over all of this host's addresses, until resume",
		Long: "Hand over all of this host's addresses, and wait until that is done. The host\n" +
			"takes none until vipd resume, even across a reboot. The drain is refused if a\n" +
			"group would be left with no healthy host.",
		Args: noArguments,
	}
	c := clientFlags(cmd)
	force := cmd.Flags().Bool("force", false, "drain anyway, and release what no other host can take")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return operate(cmd, c, control.Request{Command: control.Drain, Force: *force}, func(result control.Moved, _ int) string {
			return result.Node + " is drained, and takes no address until vipd resume."
		})
	}
	return cmd
}

func newResumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume",
		Short: "End a drain",
		Long: "Let this host hold addresses again. It takes those that nobody holds, and\n" +
			"those of anycast groups. Others come back only through preempt, vipd rebalance\n" +
			"or vipd move.",
		Args: noArguments,
	}
	c := clientFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return operate(cmd, c, control.Request{Command: control.Resume}, func(result control.Moved, _ int) string {
			if len(result.Rejoins) > 0 {
				return fmt.Sprintf("%s may hold addresses again, and joins %s by itself. For its share of other groups, run vipd rebalance.",
					result.Node, prose.List(result.Rejoins))
			}
			return result.Node + " may hold addresses again. To give it its share, run vipd rebalance."
		})
	}
	return cmd
}

func newMoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move ADDRESS|GROUP|SERVICE --to NODE",
		Short: "Move an address, a group or a Service to a host",
		Long: "Move an address or a whole group to the named host, and wait until it is there.\n" +
			"It works from any host. A group of mode together always moves whole.",
		Example: "  vipd move control-plane --to m2\n  vipd move 192.0.2.104 --to w3",
		Args:    arguments(1, 1, "one address, group or Service"),
	}
	c := clientFlags(cmd)
	to := cmd.Flags().String("to", "", "the `name` of the host that is to hold it")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *to == "" {
			return usageErrorf("move needs --to NODE")
		}
		return operate(cmd, c, control.Request{Command: control.MoveTo, Target: args[0], To: *to}, func(_ control.Moved, moved int) string {
			if moved == 0 {
				return fmt.Sprintf("Nothing to move: %s is on %s already.", args[0], *to)
			}
			return fmt.Sprintf("Moved %s.", addressCount(moved))
		})
	}
	return cmd
}

func newRebalanceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rebalance [GROUP]",
		Short: "Even out addresses, with the fewest moves",
		Long: "Share out one group's addresses, or every group's, evenly among the preferred\n" +
			"hosts, with the fewest moves, and wait until that is done. It works from any\n" +
			"host.",
		Args: arguments(0, 1, "one group, or none for all"),
	}
	c := clientFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req := control.Request{Command: control.Rebalance}
		if len(args) > 0 {
			req.Target = args[0]
		}
		return operate(cmd, c, req, func(_ control.Moved, moved int) string {
			if moved == 0 {
				return "Nothing to move: the held addresses are balanced."
			}
			return fmt.Sprintf("Moved %s.", addressCount(moved))
		})
	}
	return cmd
}

// operate runs a planned operation, lists its moves, and ends with the summary.
func operate(cmd *cobra.Command, c *client, req control.Request, summary func(result control.Moved, moved int) string) error {
	return ask(cmd, c, req, func(w io.Writer, result control.Moved) {
		moves, moved := newTable("FROM", "TO", "COUNT", "ADDRESSES"), 0
		for _, m := range result.Moves {
			moves.addAddresses(m.Addresses, m.From, hostsCell(w, holdersOf(m.To, m.Holders)), strconv.Itoa(len(m.Addresses)))
			moved += len(m.Addresses)
		}
		if moved > 0 {
			moves.print(w)
		}
		paragraph(w, "", summary(result, moved))
		showWarnings(cmd.ErrOrStderr(), result.Warnings)
	})
}
