// Command vipd-bgp announces vipd's routed addresses to routers. It runs beside the daemon,
// and needs none: it follows the routes that the kernel has (internal/kernel).
//
// One loop (speaker.go) turns the file into sessions (plan.go, internal/session), and the daemon
// is told how they fare (reporter.go). docs/bgp.md has the rules.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/spf13/pflag"

	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/systemd"
)

// version is set by the linker: -ldflags "-X main.version=1.2.3".
var version = "devel"

const (
	exitFailed = 1
	exitUsage  = 2
	// exitConfig is EX_CONFIG. The unit does not start again after it.
	exitConfig = 78
)

const usage = `Usage: vipd-bgp [--config FILE] [--socket PATH]

Announce vipd's routed addresses to the routers in bgp.peers.
Run it beside vipd on each host. See man vipd-bgp.

`

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) (exitCode int) {
	flags := pflag.NewFlagSet("vipd-bgp", pflag.ContinueOnError)
	path := flags.StringP("config", "c", "/etc/vipd.yaml", "vipd's `file`")
	socket := flags.String("socket", control.DefaultSocket, "the `path` of the daemon's control socket")
	showVersion := flags.Bool("version", false, "print the version")
	flags.Usage = func() {}
	err := flags.Parse(args)
	if (err == nil || errors.Is(err, pflag.ErrHelp)) && flags.NArg() > 0 {
		err = fmt.Errorf("it takes no arguments; to name a file, use --config %s", flags.Arg(0))
	}
	switch {
	case errors.Is(err, pflag.ErrHelp):
		return show(usage + flags.FlagUsages())
	case err != nil:
		fmt.Fprintf(os.Stderr, "vipd-bgp: %v\nSee vipd-bgp --help.\n", err)
		return exitUsage
	case *showVersion:
		return show("vipd-bgp " + version + "\n")
	}
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR2)
	defer signal.Stop(signals)
	cfg, err := config.LoadSecure(*path)
	if err != nil {
		fmt.Fprintln(os.Stderr, "vipd-bgp:", err)
		return exitConfig
	}
	if err := serve(cfg, *path, *socket, signals); err != nil {
		fmt.Fprintln(os.Stderr, "vipd-bgp:", err)
		return exitFailed
	}
	return 0
}

// show prints a result, and returns the exit code.
func show(text string) int {
	if _, err := fmt.Print(text); err != nil {
		fmt.Fprintln(os.Stderr, "vipd-bgp:", err)
		return exitFailed
	}
	return 0
}

// serve runs until a signal ends it.
func serve(cfg *config.Config, path, socket string, signals <-chan os.Signal) error {
	level, notifier := new(slog.LevelVar), systemd.NewNotifier()
	output := systemd.NewLog(level)
	// The log and the notifier outlive the rest, to carry its last words.
	last, endLast := context.WithCancel(context.Background())
	var lastTasks sync.WaitGroup
	defer lastTasks.Wait()
	defer endLast()
	lastTasks.Go(func() { _ = output.Run(last) })
	lastTasks.Go(func() { _ = notifier.Run(last) })

	return newSpeaker(path, socket, output.Logger(), level, notifier).run(cfg, signals)
}

// debugOnly passes on a library's lines only at the level debug. gobgp warns of each
// step of a failure, and a session's fault says the same, once.
type debugOnly struct{ slog.Handler }

func (h debugOnly) Enabled(ctx context.Context, _ slog.Level) bool {
	return h.Handler.Enabled(ctx, slog.LevelDebug)
}

func (h debugOnly) Handle(ctx context.Context, r slog.Record) error {
	r.Level = slog.LevelDebug
	return h.Handler.Handle(ctx, r)
}

func (h debugOnly) WithAttrs(attrs []slog.Attr) slog.Handler {
	return debugOnly{h.Handler.WithAttrs(attrs)}
}

func (h debugOnly) WithGroup(name string) slog.Handler { return debugOnly{h.Handler.WithGroup(name)} }
