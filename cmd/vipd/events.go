package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"vipd/internal/control"
	"vipd/internal/journal"
)

// A follower tries this often, and for this long, to reach a daemon that has gone.
const (
	reconnectEvery = 200 * time.Millisecond
	reconnectFor   = time.Minute
)

func init() { register(newEventsCommand) }

func newEventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events",
		Short: "List recent moves, or all that has happened since some time",
		Long: "List the cluster's last 256 moves, oldest first. With --since, list all that has\n" +
			"happened since then: moves, check verdicts, members coming and going, reloads\n" +
			"and commands. With --follow and --json, each event is one line of JSON.",
		Args: noArguments,
	}
	c := clientFlags(cmd)
	follow := cmd.Flags().BoolP("follow", "f", false, "go on to print each event as it happens, also after a restart")
	var since moment
	cmd.Flags().Var(&since, "since", "a `time` such as 03:00 or 2026-03-02, or a duration such as 2h")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		req := control.Request{Command: control.Events, Follow: *follow, Since: since.Time}
		if *follow {
			return followEvents(cmd, c, req)
		}
		return listEvents(cmd, c, req)
	}
	return cmd
}

func listEvents(cmd *cobra.Command, c *client, req control.Request) error {
	events := []control.Event{}
	keep := func(e *control.Event) {
		if wanted(req, e) {
			events = append(events, *e)
		}
	}
	rest, err := control.Call[[]control.Event](cmd.Context(), c.socket, req, func(u control.Update) { keep(u.Event) })
	if err != nil {
		return err
	}
	for i := range rest {
		keep(&rest[i])
	}
	return answer(cmd, c, events, func(w io.Writer, events []control.Event) {
		switch {
		case len(events) > 0:
		case req.Since.IsZero():
			fmt.Fprintln(cmd.ErrOrStderr(), "Nothing has moved.")
		default:
			fmt.Fprintf(cmd.ErrOrStderr(), "Nothing has happened since %s.\n", req.Since.Local().Format(time.DateTime))
		}
		for _, e := range events {
			showEvent(w, e)
		}
	})
}

// wanted does the work of --since for a daemon of the first release.
func wanted(req control.Request, e *control.Event) bool { return e != nil && !e.Time.Before(req.Since) }

// followEvents outlasts the daemon once it has reached one, and goes on where it left off.
func followEvents(cmd *cobra.Command, c *client, req control.Request) error {
	ctx, stop := untilInterrupted(cmd)
	defer stop()
	var failed error
	var lostAt time.Time
	for {
		heard := false
		// Events wait here for a cursor. If the connection ends before one, they come again.
		var pending []control.Event
		_, err := control.Call[[]control.Event](ctx, c.socket, req, func(u control.Update) {
			if heard = true; wanted(req, u.Event) {
				pending = append(pending, *u.Event)
			}
			if firstRelease := u.Event != nil && u.Event.Kind == ""; u.Cursor == 0 && !firstRelease {
				return
			}
			if failed = cmp.Or(failed, printEvents(cmd.OutOrStdout(), pending, c.json)); failed != nil {
				stop()
			}
			pending, req.After = nil, cmp.Or(u.Cursor, req.After)
		})
		if ctx.Err() != nil {
			return failed
		}
		if errors.Is(err, control.ErrRefused) {
			return err
		}
		if heard {
			lostAt = time.Now()
			fmt.Fprintln(cmd.ErrOrStderr(), "The daemon has gone. Waiting for it to come back.")
		}
		if time.Since(lostAt) > reconnectFor {
			return err
		}
		if !pause(ctx, reconnectEvery) {
			return nil
		}
	}
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func printEvents(w io.Writer, events []control.Event, asJSON bool) error {
	for _, e := range events {
		if !asJSON {
			showEvent(w, e)
		} else if err := json.NewEncoder(w).Encode(e); err != nil {
			return err
		}
	}
	_, err := w.Write(nil) // the output remembers a write that has failed
	return err
}

// showEvent needs no columns, since a stream has no widest row.
func showEvent(w io.Writer, e control.Event) {
	text := e.Text
	if isMove := len(e.Addresses) > 0; isMove {
		took := time.Duration(e.Seconds * float64(time.Second))
		if took >= 10*time.Millisecond {
			took = took.Round(time.Millisecond)
		}
		text = journal.Describe(e, strings.Replace(took.Round(100*time.Microsecond).String(), "µ", "u", 1), addressPhrase(w, e.Addresses))
	}
	paragraph(w, e.Time.Local().Format(time.DateTime)+"  ", text)
}
