package manpage

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
)

var release = Release{Version: "1.2.3", Date: time.Date(2020, 2, 3, 0, 0, 0, 0, time.UTC)}

func wantPage(t *testing.T, page []byte, present, absent []string) {
	t.Helper()
	for _, part := range present {
		if !strings.Contains(string(page), part) {
			t.Errorf("%q is missing from:\n%s", part, page)
		}
	}
	for _, part := range absent {
		if strings.Contains(string(page), part) {
			t.Errorf("%q should not be in:\n%s", part, page)
		}
	}
}

func TestTablesBecomeTaggedParagraphs(t *testing.T) {
	page := Configuration("# The title\n\nSee [the `checks` page](checks.md).\n\n"+
		"| Key | Default | Meaning |\n|---|---|---|\n| `port` | 7947 | TCP and UDP. |\n| `a\\|b` | | .d files |\n", release)
	wantPage(t, page, []string{
		`.TH VIPD.YAML 5 2020-02-03 "vipd 1.2.3"`,
		`vipd.yaml \- configuration`,
		`See the \fBchecks\fR page`,
		".TP\n\\&\\fBport\\fR\n\\&TCP and UDP.\n.br\n\\&Default: 7947\n",
		`\fBa|b\fR`,
	}, []string{"The title", "checks.md", ".TS", "\n.d files", "Default: \n"})
}

func TestEveryCommandAndFlagIsDescribed(t *testing.T) {
	run := func(*cobra.Command, []string) {}
	root := &cobra.Command{Use: "vipd", Short: "Keep addresses"}
	group := &cobra.Command{Use: "import"}
	leaf := &cobra.Command{Use: "keepalived FILE", Short: "Read <FILE> and *.conf", Example: "vipd import keepalived k.conf", Run: run}
	leaf.Flags().StringP("out", "o", "a.yaml", "the `file` to write")
	group.AddCommand(leaf)
	root.AddCommand(group, &cobra.Command{Use: "secret", Hidden: true, Run: run})
	wantPage(t, Commands(root, release), []string{
		`vipd \- keep addresses`,
		".SS vipd import keepalived FILE [flags]",
		`Read <FILE> and *\&.conf`,
		`\fB-o\fR, \fB--out\fR \fIfile\fP`,
		"Default: a.yaml",
		"vipd import keepalived k.conf",
		".SH SIGNALS\n.TP\n",
	}, []string{"secret"})
}

func TestTheCompanionsPageIsTheGuide(t *testing.T) {
	page := Companion("# The title\n\nIt gives out addresses.\n\n"+
		"1. Run:\n\n   ```sh\n   kubectl apply\n   ```\n\n   Copy the file.\n2. Reload.\n\n"+
		"| To get | Write | Or |\n|---|---|---|\n| a pool | this | that |\n", release)
	wantPage(t, page, []string{
		`.TH VIPD-KUBE 8 2020-02-03 "vipd 1.2.3"`,
		"It gives out addresses.",
		".EX\nkubectl apply\n.EE\n",
		".IP \"  2.\" 5\nReload.",
		"\\&a pool\n\\&Write: this\n.br\n\\&Or: that\n",
		".SH EXIT STATUS\n",
	}, []string{"The title"})
}

func TestTheSpeakersPageIsTheGuide(t *testing.T) {
	page := Speaker("# The title\n\nIt announces routes.\n", release)
	wantPage(t, page, []string{`.TH VIPD-BGP 8 2020-02-03 "vipd 1.2.3"`, "It announces routes.", "SIGUSR2"}, []string{"The title"})
}
