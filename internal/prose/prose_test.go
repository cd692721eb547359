package prose

import (
	"slices"
	"strings"
	"testing"
)

func TestAWarningIsOneSentence(t *testing.T) {
	for text, want := range map[string]string{
		"the file is bad\n  did you mean port?": "The file is bad did you mean port?",
		"cluster.bind is eth9":                  "cluster.bind is eth9.",
		"cannot write.":                         "Cannot write.",
	} {
		if got := Sentence(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestALongListIsCutShort(t *testing.T) {
	for n, want := range map[int]string{0: "", 1: "a", 2: "a and a", 3: "a, a and a", 18: strings.Repeat("a, ", 15) + "a and 2 more"} {
		if got := List(slices.Repeat([]string{"a"}, n)); got != want {
			t.Errorf("%d items: got %q, want %q", n, got, want)
		}
	}
}
