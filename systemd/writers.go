package systemd

import (
	"context"
	"io"
	"log/slog"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
)

// maxFieldName is journald's limit; it ignores a field with a longer name.
const maxFieldName = 64

// textWriter writes slog's text, which quotes whatever is not printable.
func textWriter(w io.Writer) func(line) {
	text := slog.NewTextHandler(w, nil)
	return func(l line) {
		r := slog.NewRecord(l.time, l.level, l.message, 0)
		for _, f := range l.fields {
			r.AddAttrs(slog.String(f.key, f.value))
		}
		_ = text.Handle(context.Background(), r) // there is nowhere left to report it
	}
}

// journalWriter sends each field twice: as VIPD_KEY, for matching, and in the
// message, which is all that plain journalctl shows.
func journalWriter(send func(string, journal.Priority, map[string]string) error, fallback func(line)) func(line) {
	return func(l line) {
		var message strings.Builder
		message.WriteString(printable(l.message))
		vars := map[string]string{"SYSLOG_IDENTIFIER": "vipd"}
		for _, f := range l.fields {
			value := printable(f.value)
			vars[fieldName(f.key)] = value
			if value != f.value || value == "" || strings.ContainsAny(value, ` ="`) {
				value = strconv.Quote(f.value)
			}
			message.WriteString(" " + printable(f.key) + "=" + value)
		}
		if err := send(message.String(), priority(l.level), vars); err != nil {
			fallback(l)
		}
	}
}

// fieldName makes a journal field's name of a key. The prefix keeps it clear of
// the journal's own fields, such as MESSAGE and UNIT.
func fieldName(key string) string {
	name := "VIPD_" + strings.Map(func(r rune) rune {
		letter, digit := 'A' <= r && r <= 'Z', '0' <= r && r <= '9'
		if letter || digit {
			return r
		}
		return '_'
	}, strings.ToUpper(key))
	return name[:min(len(name), maxFieldName)]
}

func priority(level slog.Level) journal.Priority {
	switch {
	case level >= slog.LevelError:
		return journal.PriErr
	case level >= slog.LevelWarn:
		return journal.PriWarning
	case level >= slog.LevelInfo:
		return journal.PriInfo
	default:
		return journal.PriDebug
	}
}
