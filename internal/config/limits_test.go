// The race detector makes allocations larger, and these tests count them.
//go:build !race

package config

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

// A hugeFile repeats an entry, in which # stands for a serial number.
type hugeFile struct{ start, entry, end string }

func (h hugeFile) fill(size int) []byte {
	text := []byte(h.start)
	before, after, numbered := strings.Cut(h.entry, "#")
	for i := 0; len(text) < size-100; i++ {
		if text = append(text, before...); numbered {
			text = fmt.Append(text, i, after)
		}
	}
	return append(text, h.end...)
}

func wantRefused(t *testing.T, files map[string]hugeFile, size, mebibytes int) {
	for name, file := range files {
		data := file.fill(size)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Parse("huge.yaml", data)
		runtime.ReadMemStats(&after)
		allocated := int(after.TotalAlloc-before.TotalAlloc) >> 20
		if t.Log(name, allocated); err == nil || allocated > mebibytes {
			t.Errorf("%s: allocated %d MiB, and gave %.200v", name, allocated, err)
		}
	}
}

const addressesStart = "groups:\n  web:\n    addresses:"

func TestTooManyValuesAreRefusedBeforeTheyAreParsed(t *testing.T) {
	wantRefused(t, map[string]hugeFile{
		"flow list":     {addressesStart + " [", "a,", "]"},
		"block list":    {addressesStart + "\n", "    - a\n", ""},
		"flow map":      {"{", "a,", "}"},
		"block map":     {"", "a:\n", ""},
		"deep lists":    {"a: ", "[", ""},
		"deep dashes":   {"", "- ", ""},
		"deep and wide": {"a: [", "[[[[[[[[]]]]]]]],", "]"},
	}, maxBytes, 100)
}

// These stay below the limit on values. Their cost follows their size, so an eighth of the largest will do.
func TestLongFilesAreRefusedCheaply(t *testing.T) {
	wantRefused(t, map[string]hugeFile{
		"aliases":           {"a: &a [1,2,3,4,5,6,7,8,9]\nb: [", "*a,      ", "]"},
		"control codes":     {"", "\x01\n", ""},
		"tabs":              {"a:\n", "\tb\n", ""},
		"only a list":       {"[", "x#,   ", "]"},
		"on its own line":   {addressesStart + "\n      [", "x#,   ", "]"},
		"list in a list":    {"a: [[", "x#,   ", "]]"},
		"list after a dash": {"a:\n- [", "x#,   ", "]"},
		"never closed":      {"[", "x#,   ", ""},
		"one address":       {addressesStart + " [", "10.0.0.1,", "]"},
		"unknown keys":      {"", "clusters#: 123\n", ""},
	}, maxBytes/8, 300/8)
}

func TestTextThatLooksLikeManyValuesIsNotRefused(t *testing.T) {
	many := strings.Repeat("a,", maxValues+1)
	text := fmt.Sprintf("# [%s]\nx-a: '[%[1]s]'\nx-b: |\n  [%[1]s]\nx-c: b [%[1]s]\n", many)
	if _, ok := new(report).parseTree("valid.yaml", []byte(text)); !ok {
		t.Error("it was refused")
	}
}

func TestAliasesInManyDropInsShareALimit(t *testing.T) {
	r := report{values: maxValuesInAll - 5}
	if _, ok := r.parseTree("last.yaml", []byte("a: &a [1, 2]\nb: *a\n")); ok || !strings.Contains(r.result().Error(), "together") {
		t.Errorf("got %v", r.result())
	}
}
