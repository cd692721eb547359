package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// printUsage is cobra's usage text, with the flags wrapped to 80 columns. It is not a
// template: those keep the linker from dropping unused methods, which costs the daemon
// about 2 MiB of memory. For the same reason, --version is a flag of vipd's own.
func printUsage(cmd *cobra.Command) error {
	var sections []string
	section := func(title, body string) {
		if body != "" {
			sections = append(sections, title+":\n"+body)
		}
	}
	flags := func(set *pflag.FlagSet) string { return strings.TrimRight(set.FlagUsagesWrapped(80), " \n") }

	var forms, subcommands []string
	if cmd.Runnable() {
		forms = append(forms, "  "+cmd.UseLine())
	}
	if cmd.HasAvailableSubCommands() {
		forms = append(forms, "  "+cmd.CommandPath()+" [command]")
	}
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() || sub.Name() == "help" {
			subcommands = append(subcommands, fmt.Sprintf("  %-*s %s", sub.NamePadding(), sub.Name(), sub.Short))
		}
	}
	section("Usage", strings.Join(forms, "\n"))
	section("Examples", cmd.Example)
	section("Available Commands", strings.Join(subcommands, "\n"))
	section("Flags", flags(cmd.LocalFlags()))
	section("Global Flags", flags(cmd.InheritedFlags()))
	if subcommands != nil {
		sections = append(sections, fmt.Sprintf(`Use "%s [command] --help" for more information about a command.`, cmd.CommandPath()))
	}
	_, err := fmt.Fprintln(cmd.OutOrStderr(), strings.Join(sections, "\n\n"))
	return err
}
