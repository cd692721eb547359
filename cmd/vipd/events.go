package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"vipd/internal/control"
)

func init() { register(newEventsCommand) }

func newEventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events",
		Short: "List recent moves, each with its cause and duration",
		Long: "List the recent moves that this host's daemon has seen since it started, oldest\n" +
			"first. With --follow and --json, each move is one line of JSON.",
		Args: noArguments,
	}
	c := clientFlags(cmd)
	follow := cmd.Flags().BoolP("follow", "f", false, "go on to print each move as it happens")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *follow {
			return followEvents(cmd, c)
		}
		return ask(cmd, c, control.Request{Command: control.Events}, func(w io.Writer, events []control.Event) {
			if len(events) == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "Nothing has moved since the daemon started.")
			}
			for _, e := range events {
				showEvent(w, e)
			}
		})
	}
	return cmd
}

func followEvents(cmd *cobra.Command, c *client) error {
	ctx, stop := untilInterrupted(cmd)
	defer stop()
	out := cmd.OutOrStdout()
	var failed error
	_, err := control.Call[[]control.Event](ctx, c.socket, control.Request{Command: control.Events, Follow: true}, func(u control.Update) {
		switch {
		case u.Event == nil:
		case !c.json:
			showEvent(out, *u.Event)
		default:
			if failed = json.NewEncoder(out).Encode(u.Event); failed != nil {
				stop()
			}
		}
	})
	if ctx.Err() != nil {
		return failed
	}
	return err
}

// showEvent needs no columns, since a stream has no widest row.
func showEvent(w io.Writer, e control.Event) {
	took := time.Duration(e.Seconds * float64(time.Second))
	if took >= 10*time.Millisecond {
		took = took.Round(time.Millisecond)
	}
	text := fmt.Sprintf("%s: %s -> %s (%s, %s) %s", e.Group, hostOr(e.From, "nobody"), hostOr(e.To, "nobody"), e.Cause,
		strings.Replace(took.Round(100*time.Microsecond).String(), "µ", "u", 1), addressPhrase(w, e.Addresses))
	paragraph(w, e.Time.Local().Format(time.DateTime)+"  ", text)
}
