package manpage

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// closing is the sections of vipd(8) that no command's help has.
//
//go:embed closing.md
var closing string

// literal keeps help text, which is plain, from being read as Markdown.
var literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`, "|", `\|`)

// Commands returns vipd(8), with a part for each command under root.
func Commands(root *cobra.Command, release Release) []byte {
	var page strings.Builder
	fmt.Fprintf(&page, "## NAME\n\n%s - %s\n\n", root.Name(), strings.ToLower(root.Short[:1])+root.Short[1:])
	fmt.Fprintf(&page, "## SYNOPSIS\n\n**%s** *command* \\[*flags*]\n\n", root.Name())
	fmt.Fprintf(&page, "## DESCRIPTION\n\n%s## COMMANDS\n\n", prose(root.Long))
	describeUnder(&page, root)
	return render("VIPD", 8, release, page.String()+closing)
}

func describeUnder(page *strings.Builder, parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if !cmd.IsAvailableCommand() {
			continue
		}
		if cmd.Runnable() {
			describe(page, cmd)
		}
		describeUnder(page, cmd)
	}
}

func describe(page *strings.Builder, cmd *cobra.Command) {
	help := cmd.Long
	if help == "" {
		help = cmd.Short + "."
	}
	fmt.Fprintf(page, "### %s\n\n%s", literal.Replace(cmd.UseLine()), prose(help))

	var rows strings.Builder
	addFlag := func(flag *pflag.Flag) {
		if !flag.Hidden && flag.Name != "help" {
			rows.WriteString(flagRow(flag))
		}
	}
	cmd.LocalFlags().VisitAll(addFlag)
	cmd.InheritedFlags().VisitAll(addFlag)
	if rows.Len() > 0 {
		fmt.Fprintf(page, "| Flag | Default | Meaning |\n|---|---|---|\n%s\n", &rows)
	}
	if cmd.Example != "" {
		fmt.Fprintf(page, "For example:\n\n```\n%s\n```\n\n", cmd.Example)
	}
}

func flagRow(flag *pflag.Flag) string {
	tag := "`--" + flag.Name + "`"
	if flag.Shorthand != "" {
		tag = "`-" + flag.Shorthand + "`, " + tag
	}
	argument, usage := pflag.UnquoteUsage(flag)
	if argument != "" {
		tag += " *" + argument + "*"
	}
	byDefault := flag.DefValue
	if byDefault == "false" || byDefault == "[]" {
		byDefault = ""
	}
	return fmt.Sprintf("| %s | %s | %s |\n", tag, literal.Replace(byDefault), literal.Replace(usage))
}

// prose turns help text into Markdown. A paragraph with indented lines keeps its layout.
func prose(help string) string {
	var out strings.Builder
	for paragraph := range strings.SplitSeq(strings.TrimSpace(help), "\n\n") {
		if strings.HasPrefix(paragraph, " ") || strings.Contains(paragraph, "\n ") {
			fmt.Fprintf(&out, "```\n%s\n```\n\n", paragraph)
		} else {
			fmt.Fprintf(&out, "%s\n\n", literal.Replace(paragraph))
		}
	}
	return out.String()
}
