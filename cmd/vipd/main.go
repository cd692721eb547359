// Vipd keeps virtual IP addresses on the healthy hosts of a cluster.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"vipd/internal/heap"
)

const defaultConfig = "/etc/vipd.yaml"

const (
	exitFailed = 1
	exitUsage  = 2
)

func main() {
	heap.Tune()
	os.Exit(execute(os.Args[1:], os.Stdout, os.Stderr))
}

var commands []func() *cobra.Command

// register adds a subcommand. Each command's file calls it from init.
func register(newCommand func() *cobra.Command) {
	commands = append(commands, newCommand)
}

// usageError is a wrong command line. It exits 2, with a pointer to the help.
type usageError struct{ err error }

func usageErrorf(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

func (e usageError) Error() string { return e.err.Error() }
func (e usageError) Unwrap() error { return e.err }

// exitError exits with a code and prints nothing: the command has had its say.
type exitError struct{ code int }

func (e exitError) Error() string { return fmt.Sprintf("exit status %d", e.code) }

// configFlag gives a command the --config flag, and returns its value.
func configFlag(cmd *cobra.Command) *string {
	path := cmd.Flags().StringP("config", "c", defaultConfig, "the configuration `file`; X.yaml has its drop-ins in X.d")
	_ = cmd.MarkFlagFilename("config", "yaml", "yml", "json") // fails only for an unknown flag
	return path
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "vipd",
		Short: "Keep virtual IP addresses on the healthy hosts of a cluster",
		Long: "vipd keeps virtual IP addresses on the healthy hosts of a cluster, and balances\n" +
			"their ports in the kernel. It reads " + defaultConfig + ".\n\n" +
			"Exit codes: 0 done, 1 failed, 2 wrong usage.",
		SilenceErrors:              true,
		SilenceUsage:               true,
		DisableAutoGenTag:          true,
		SuggestionsMinimumDistance: 2,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd == root && strings.HasPrefix(err.Error(), "unknown") {
			if words := root.Flags().Args(); len(words) > 0 { // the flag follows a mistyped command
				return needCommand(root, words)
			}
			return fmt.Errorf("%w; a command's flags go after its name", err)
		}
		return err
	})
	root.SetUsageFunc(printUsage)
	root.Flags().BoolP("version", "v", false, "version for vipd")
	for _, newCommand := range commands {
		root.AddCommand(newCommand())
	}
	return root
}

// execute runs a command line and returns the exit code.
func execute(args []string, stdout, stderr io.Writer) int {
	results, notes := &output{to: stdout}, &output{to: stderr}
	cmd, err := runCommand(args, results, notes)
	exit, hadItsSay := errors.AsType[exitError](err)
	if err == nil || hadItsSay && results.err != nil {
		err = cmp.Or(results.err, notes.err)
	} else if hadItsSay {
		return exit.code
	}
	if err == nil {
		return 0
	}

	wrongUsage := kindOf(err) == kindUsage
	if asksForJSON(args) {
		printJSONError(stderr, err)
	} else {
		printLines(stderr, "vipd: ", err.Error())
		if wrongUsage {
			fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		}
	}
	if wrongUsage {
		return exitUsage
	}
	return exitFailed
}

// runCommand returns the command that the arguments name, and its error.
func runCommand(args []string, stdout, stderr io.Writer) (*cobra.Command, error) {
	root := newRoot()
	root.SetArgs(append([]string{}, args...)) // cobra reads os.Args in place of nil
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	started := false
	noteStart(root, &started)

	// Left alone, cobra answers "help" and "--help" about an unknown command with success.
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Args = func(_ *cobra.Command, args []string) error {
			parent, rest, _ := root.Find(args)
			return unknownCommand(parent, rest)
		}
	}
	var noHelp error
	showHelp := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		if noHelp = unknownCommand(cmd, cmd.Flags().Args()); noHelp == nil {
			showHelp(cmd, args)
		}
	})

	cmd, err := root.ExecuteC()
	if err != nil && !started {
		err = usageError{err}
	}
	return cmd, cmp.Or(err, noHelp)
}

// printLines starts each line with prefix. Blank and indented lines belong to the
// line above and go without, so that an example can be copied.
func printLines(w io.Writer, prefix, text string) {
	for line := range strings.SplitSeq(strings.TrimRight(text, "\n"), "\n") {
		if line != "" && line[0] != ' ' {
			line = prefix + line
		}
		fmt.Fprintln(w, line)
	}
}

// noteStart sets *started once a command's own code runs. cobra's errors have no
// type, but all of them come before that point, and all are wrong usage.
func noteStart(cmd *cobra.Command, started *bool) {
	if !cmd.Runnable() {
		// Left alone, cobra answers a missing or unknown subcommand with help and success.
		cmd.Args = cobra.ArbitraryArgs
		cmd.RunE = needCommand
		cmd.InitDefaultHelpFlag() // or the word after --help would be taken for its value
	}
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if err := noEmptyFlags(cmd); err != nil {
				return err
			}
			*started = true
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		noteStart(sub, started)
	}
}

// noEmptyFlags keeps an unset shell variable from standing for the current folder.
func noEmptyFlags(cmd *cobra.Command) error {
	for _, name := range []string{"config", "socket", "state-dir"} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Value.String() == "" {
			return usageErrorf("--%s is empty", name)
		}
	}
	return nil
}

// needCommand runs in place of a command that only has subcommands, as vipd itself does.
func needCommand(cmd *cobra.Command, args []string) error {
	if err := unknownCommand(cmd, args); err != nil {
		return err
	}
	if asked, _ := cmd.Flags().GetBool("version"); asked { // only vipd itself has the flag
		return printVersion(cmd, nil)
	}
	fmt.Fprint(cmd.ErrOrStderr(), cmd.UsageString())
	return exitError{exitUsage}
}

// unknownCommand returns an error if arguments are left where only a subcommand can stand.
func unknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 || !cmd.HasSubCommands() {
		return nil
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return usageErrorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return usageErrorf("unknown command %q", args[0])
}
