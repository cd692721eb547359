package daemon

import "testing"

func TestAWarningIsOneSentence(t *testing.T) {
	for text, want := range map[string]string{
		"the file is bad\n  did you mean port?": "The file is bad did you mean port?",
		"cluster.bind is eth9":                  "cluster.bind is eth9.",
		"cannot write.":                         "Cannot write.",
	} {
		if got := sentence(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
