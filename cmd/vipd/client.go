package main

import (
	"encoding/json"
	"io"

	"github.com/spf13/cobra"

	"vipd/internal/control"
)

// client is the flags of a command that talks to the daemon.
type client struct {
	socket string
	json   bool
}

func clientFlags(cmd *cobra.Command) *client {
	c := &client{}
	cmd.Flags().StringVar(&c.socket, "socket", control.DefaultSocket, "the control socket's `path`")
	cmd.Flags().BoolVar(&c.json, "json", false, "print JSON")
	return c
}

// ask sends a request, and prints its result as JSON or through show.
func ask[T any](cmd *cobra.Command, c *client, req control.Request, update func(control.Update), show func(io.Writer, T)) error {
	result, err := control.Call[T](cmd.Context(), c.socket, req, update)
	if err != nil {
		return err
	}
	if c.json {
		out := json.NewEncoder(cmd.OutOrStdout())
		out.SetIndent("", "  ")
		return out.Encode(result)
	}
	show(cmd.OutOrStdout(), result)
	return nil
}
