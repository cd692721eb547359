package config

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
)

// parsed returns the number of values below the roots, and the values with their lines.
func parsed(text string) (count int, values string, ok bool) {
	var all strings.Builder
	var walk func(*yaml.Node)
	walk = func(n *yaml.Node) {
		n = unwrap(n)
		if fmt.Fprint(&all, n.Kind, len(n.Content)); n.Kind == yaml.ScalarNode {
			fmt.Fprint(&all, n.Value, n.Line)
		}
		for _, child := range n.Content {
			count++
			walk(child)
		}
	}
	loader, err := yaml.NewLoader(strings.NewReader(text))
	for err == nil {
		var doc yaml.Node
		if err = loader.Load(&doc); err == nil && len(doc.Content) > 0 {
			walk(doc.Content[0])
		}
	}
	return count, all.String(), errors.Is(err, io.EOF)
}

func TestTheOutlineNeverCountsTooMany(t *testing.T) {
	pieces := []string{
		"a", "b: ", "c:", "- ", "-", "? ", ": ", ":", ",", ", ", "[", "]", "{", "}", "[a, b]", "{a: b}", `"`, "'", `\`, `"a, b"`, "'- a'",
		"\n", "\n", "\n ", "\n  ", "\n    ", " ", "\t", " #", "#", "|", ">-", "|2", "&x ", "*x", "!!str ", "---", "...", "é",
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 20_000 {
		var text string
		for range 1 + random.IntN(12) {
			text += pieces[random.IntN(len(pieces))]
		}
		text += "\n"
		if got := outlineOf(text).values; got > 0 {
			if want, _, ok := parsed(text); ok && got > want {
				t.Errorf("counted %d values in %q, which has %d", got, text, want)
			}
		}
	}
}

func TestTheOutlineCountsOrdinaryFilesExactly(t *testing.T) {
	full, err := os.ReadFile("testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		string(full), `{"a":[1,"b, c",{"d":null}]}` + "\n", "a: |\n  - [b, c]\n  d: e\nf: g, [h]\n  - i\n# j: k\nl: it's\nm: [n: o, p]\n",
	} {
		if want, _, ok := parsed(text); !ok || outlineOf(text).values != want {
			t.Errorf("counted %d values in %.40q, want %d", outlineOf(text).values, text, want)
		}
	}
}

func TestHelpingTheParserChangesNoValue(t *testing.T) {
	list := "[" + strings.Repeat("a,", longCollection) + "]"
	for _, form := range []string{"%s\n", "# c\n\n%s\n", "--- # c\n%s\n", "%%YAML 1.1\n---\n%s\n", "{a: %s}\n", "a: # c\n  %s\nb:\n  %[1]s\n", "a: %s\n", "- %s\n- b\n", "a: [b, {c: [%s]},\n  %[1]s]\n"} {
		text := fmt.Sprintf(form, list)
		moved := outlineOf(text).forParser(text)
		_, want, _ := parsed(text)
		if _, got, ok := parsed(moved); !ok || got != want || moved == text {
			t.Errorf("%q became %.40q", form, moved)
		}
	}
}
