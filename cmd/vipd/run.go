package main

import (
	"errors"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"vipd/daemon"
	"vipd/internal/control"
)

func init() { register(newRunCommand) }

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the daemon in the foreground",
		Long: "Run the daemon in the foreground, with or without systemd.\n\n" +
			"SIGTERM and SIGINT hand everything over and exit. SIGUSR2 exits and leaves the\n" +
			"addresses and forwarding in place for the next process. SIGHUP reloads.",
		Args: onlyConfigFlag,
	}
	path := configFlag(cmd)
	socket := cmd.Flags().String("socket", control.DefaultSocket, "the control socket's `path`")
	stateDir := cmd.Flags().String("state-dir", "/var/lib/vipd", "the `folder` for what must outlast a reboot")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		signals := make(chan os.Signal, 8)
		signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR2, syscall.SIGHUP)
		// A log reader that goes away must not take the addresses with it.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		err := daemon.Run(daemon.Options{Config: *path, Socket: *socket, StateDir: *stateDir, Release: releaseName(), Signals: signals})
		// The unit asks for an exit code of its own, so as not to restart for ever on a bad file.
		if _, setup := errors.AsType[daemon.SetupError](err); setup {
			if code, convErr := strconv.Atoi(os.Getenv("VIPD_CONFIG_EXIT")); convErr == nil && code > 0 {
				printLines(cmd.ErrOrStderr(), "vipd: ", err.Error())
				return exitError{code}
			}
		}
		return err
	}
	return cmd
}
