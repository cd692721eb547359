package lab

import (
	"os"
	"path/filepath"
	"strings"
)

// Recipe returns the first block of YAML under a heading of a page in docs, so that a
// test runs what the manual says.
func Recipe(t T, page, heading string) string {
	t.Helper()
	top, err := moduleRoot()
	if err != nil {
		t.Fatalf("%v", err)
	}
	text, err := os.ReadFile(filepath.Join(top, "docs", page))
	if err != nil {
		t.Fatalf("%v", err)
	}
	_, section, hasHeading := strings.Cut(string(text), "# "+heading+"\n")
	_, rest, hasStart := strings.Cut(section, "```yaml\n")
	block, _, hasEnd := strings.Cut(rest, "```")
	if !hasHeading || !hasStart || !hasEnd {
		t.Fatalf("docs/%s has no YAML under the heading %q", page, heading)
	}
	return block
}
