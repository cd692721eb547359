package history

import (
	"strconv"
	"testing"

	"vipd/internal/control"
)

func TestAnAnswerParsesOnlyTheLinesThatTheMemberLacks(t *testing.T) {
	const events, lacking = 2 * keptInMemory, keptInMemory + 50
	h := start(t, t.TempDir())
	for i := range events {
		h.Share(note(control.MoveEvent, strconv.Itoa(i)+`,"run":1,"seq":0}`))
		h.Keep(note(control.MoveEvent, "kept"))
	}
	h.write()
	theirs, parsed := tally{h.run: events - lacking}, 0
	if err := h.disk.scan(moveShelf, theirs.needsNot, func(entry) { parsed++ }); err != nil || parsed != lacking {
		t.Errorf("parsed %d lines, want %d: %v", parsed, lacking, err)
	}
	if got := len(h.missingFrom(theirs)); got != lacking {
		t.Errorf("the answer has %d entries, want %d", got, lacking)
	}
	for _, line := range []string{"", "}\n", `{"cursor":1,"run":1,"seq":1,"later":0}` + "\n", `{"cursor":1,"seq":0}` + "\n"} {
		if (tally{1: 1}).needsNot([]byte(line)) {
			t.Errorf("%q is skipped, though its end is unknown", line)
		}
	}
}
