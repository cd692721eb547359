package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"vipd/internal/config"
)

func init() { register(newKeygenCommand) }

func newKeygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen",
		Short: "Print a new random key for cluster.key",
		Long: "Print a new random key: 32 bytes in base64. Run it once, and give every host the\n" +
			"same key, as cluster.key or in the file that cluster.key_file names.",
		Example: "  (umask 077; vipd keygen > /etc/vipd.key)",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), config.NewKey().Base64())
			return err
		},
	}
}
