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
	return RecipeIn(t, page, heading, "yaml")
}

// RecipeIn is Recipe for the first block in another language, such as bird or frr.
func RecipeIn(t T, page, heading, language string) string {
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
	_, rest, hasStart := strings.Cut(section, "```"+language+"\n")
	block, _, hasEnd := strings.Cut(rest, "```")
	if !hasHeading || !hasStart || !hasEnd {
		t.Fatalf("docs/%s has no block of %s under the heading %q", page, language, heading)
	}
	return block
}
