//go:build manual

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"vipd/internal/manpage"
)

// The build tag keeps the Markdown and roff libraries out of the shipped binary.
func init() { register(newGenerateCommand) }

func newGenerateCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "generate DIR VERSION UNIXTIME",
		Short:  "Write the manual pages and the completions; run it from the top of the source tree",
		Hidden: true,
		Args:   cobra.ExactArgs(3),
		RunE: func(_ *cobra.Command, args []string) error {
			seconds, err := strconv.ParseInt(args[2], 10, 64)
			if err != nil {
				return fmt.Errorf("read the date: %w", err)
			}
			return generate(args[0], manpage.Release{Version: args[1], Date: time.Unix(seconds, 0)})
		},
	}
}

func generate(dir string, release manpage.Release) error {
	reference, err := os.ReadFile("docs/configuration.md")
	if err != nil {
		return err
	}
	guide, err := os.ReadFile("docs/kubernetes.md")
	if err != nil {
		return err
	}
	speakerGuide, err := os.ReadFile("docs/bgp.md")
	if err != nil {
		return err
	}
	root := newRoot()
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "vipd.8"), manpage.Commands(root, release), 0o644),
		os.WriteFile(filepath.Join(dir, "vipd.yaml.5"), manpage.Configuration(string(reference), release), 0o644),
		os.WriteFile(filepath.Join(dir, "vipd-kube.8"), manpage.Companion(string(guide), release), 0o644),
		os.WriteFile(filepath.Join(dir, "vipd-bgp.8"), manpage.Speaker(string(speakerGuide), release), 0o644),
		root.GenBashCompletionFileV2(filepath.Join(dir, "vipd.bash"), true),
		root.GenZshCompletionFile(filepath.Join(dir, "vipd.zsh")),
		root.GenFishCompletionFile(filepath.Join(dir, "vipd.fish"), true),
	)
}
