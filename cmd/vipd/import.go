package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"vipd/internal/config"
	"vipd/internal/keepalived"
)

func init() { register(newImportCommand) }

func newImportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "import", Short: "Turn keepalived's settings into vipd's"}
	cmd.AddCommand(&cobra.Command{
		Use:   "keepalived FILE | HOST=FILE...",
		Short: "Turn a keepalived.conf into vipd's YAML",
		Long: "Turn a keepalived.conf into vipd's YAML, with a new key, on standard output.\n" +
			"Standard error lists what is left to do, what could not be carried over and what\n" +
			"changes in meaning. Nothing in the file is run. A FILE of - is standard input.\n\n" +
			"keepalived has a file for each host, and vipd has one for all. Give each host's\n" +
			"file as HOST=FILE to get every host's priority and address in the result.",
		Example: "  (umask 077; vipd import keepalived /etc/keepalived/keepalived.conf >vipd.yaml)\n" +
			"  vipd import keepalived lb1=lb1.conf lb2=lb2.conf",
		RunE: importKeepalived,
	})
	return cmd
}

func importKeepalived(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return usageErrorf("name the file to import, such as /etc/keepalived/keepalived.conf")
	}
	var files []keepalived.File
	hosts := map[string]bool{}
	for _, arg := range args {
		f := keepalived.File{Name: arg}
		if _, err := os.Stat(arg); err != nil {
			if host, name, ok := strings.Cut(arg, "="); ok && !strings.Contains(host, "/") {
				f.Host, f.Name = host, name
			}
		}
		if len(args) > 1 && (f.Host == "" || hosts[f.Host]) {
			return usageErrorf("give each of several files its own host, as in lb1=a.conf lb2=b.conf")
		}
		hosts[f.Host] = true
		files = append(files, f)
	}
	for i := range files {
		if err := readKeepalived(&files[i], cmd.InOrStdin()); err != nil {
			return err
		}
	}
	result, err := keepalived.Import(os.DirFS("/"), config.NewKey(), files...)
	if err == nil {
		_, err = cmd.OutOrStdout().Write(result.YAML)
	}
	// The notes come last, so that a terminal leaves them in view.
	if report := keepalived.Report(result.Notes); report != "" {
		fmt.Fprintf(cmd.ErrOrStderr(), "\n%s\n", report)
	}
	return err
}

func readKeepalived(f *keepalived.File, in io.Reader) (err error) {
	if f.Path, err = filepath.Abs(f.Name); err != nil {
		return err
	}
	if f.Name == "-" {
		f.Name = "stdin"
	} else {
		file, err := os.Open(f.Name)
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.IsDir() {
			return fmt.Errorf("%s is a folder; name the keepalived.conf in it", f.Name)
		}
		in = file
	}
	if f.Data, err = keepalived.ReadFile(in); err != nil {
		return fmt.Errorf("read %s: %w", f.Name, err)
	}
	return nil
}
