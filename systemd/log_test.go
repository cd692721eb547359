package systemd

import (
	"bytes"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/coreos/go-systemd/v22/journal"
)

type journalEntry struct {
	message  string
	priority journal.Priority
	vars     map[string]string
}

func toJournal(t *testing.T, use func(*slog.Logger)) []journalEntry {
	var entries []journalEntry
	l := newLog(slog.LevelInfo, journalWriter(func(m string, p journal.Priority, vars map[string]string) error {
		entries = append(entries, journalEntry{m, p, vars})
		return nil
	}, nil))
	use(l.Logger())
	start(t, l.Run)()
	return entries
}

func TestJournalGetsPrioritiesAndFields(t *testing.T) {
	got := toJournal(t, func(log *slog.Logger) {
		log.Debug("hidden")
		log.With("group", "web").WithGroup("move").Warn("released",
			"address", netip.MustParseAddr("192.0.2.10"), "took", time.Second, "why", errors.New("no carrier"))
		log.Info("a")
		log.Error("b")
	})
	if len(got) != 3 {
		t.Fatalf("got %v, want 3 entries", got)
	}
	if want := `released group=web move.address=192.0.2.10 move.took=1s move.why="no carrier"`; got[0].message != want {
		t.Errorf("message is %s, want %s", got[0].message, want)
	}
	want := map[string]string{
		"SYSLOG_IDENTIFIER": "vipd", "VIPD_GROUP": "web", "VIPD_MOVE_ADDRESS": "192.0.2.10",
		"VIPD_MOVE_TOOK": "1s", "VIPD_MOVE_WHY": "no carrier",
	}
	if !maps.Equal(got[0].vars, want) {
		t.Errorf("fields are %v, want %v", got[0].vars, want)
	}
	for i, want := range []journal.Priority{journal.PriWarning, journal.PriInfo, journal.PriErr} {
		if got[i].priority != want {
			t.Errorf("%q has priority %d, want %d", got[i].message, got[i].priority, want)
		}
	}
}

func TestControlCharactersNeverPass(t *testing.T) {
	const odd = "a\nb\r\x1b[2J\x00\x7f\u009b\u202e\xff"
	use := func(log *slog.Logger) { log.Info(odd, odd, odd) }

	var text bytes.Buffer
	l := newLog(slog.LevelInfo, textWriter(&text))
	use(l.Logger())
	start(t, l.Run)()

	entry := toJournal(t, use)[0]
	outputs := []string{strings.TrimSuffix(text.String(), "\n"), entry.message}
	for name, value := range entry.vars {
		outputs = append(outputs, name, value)
	}
	for _, s := range outputs {
		if s == "" || !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("%q is not printable text", s)
		}
	}
}

func TestLongLinesAreCut(t *testing.T) {
	long := strings.Repeat("é", 1<<20)
	got := toJournal(t, func(log *slog.Logger) { log.Info(long, "a", long, "b", long, "c", long) })[0]
	if len(got.message) > 2*maxLine || got.vars["VIPD_FIELDS_CUT"] != "2" {
		t.Errorf("message has %d bytes, and %q fields were cut", len(got.message), got.vars["VIPD_FIELDS_CUT"])
	}
}

func TestLinesFallBackWhenTheJournalFails(t *testing.T) {
	var text bytes.Buffer
	down := func(string, journal.Priority, map[string]string) error { return errors.New("no journald") }
	l := newLog(slog.LevelInfo, journalWriter(down, textWriter(&text)))
	l.Logger().Info("acquired", "group", "web")
	start(t, l.Run)()
	if want := "level=INFO msg=acquired group=web\n"; !strings.HasSuffix(text.String(), want) {
		t.Errorf("got %q, want %q", text.String(), want)
	}
}

func TestStuckWriterBlocksNobodyAndLossIsCounted(t *testing.T) {
	const logged = 3 * queueLines
	lines := make(chan line)
	l := newLog(slog.LevelInfo, func(l line) { lines <- l })
	stop := start(t, l.Run)
	for range logged {
		l.Logger().Info("busy")
	}
	stop()

	for accounted := 0; accounted != logged; {
		select {
		case l := <-lines:
			n := 1
			if l.level == slog.LevelWarn {
				n, _ = strconv.Atoi(l.fields[0].value)
			}
			accounted += n
		case <-time.After(10 * time.Second):
			t.Fatalf("%d of %d lines were written or counted", accounted, logged)
		}
	}
}
