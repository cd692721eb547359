package config

import (
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Each reader here takes nil for an absent key. On a bad value it reports the
// problem and returns the default, so that the rest of the file is still read.

const hintList = "write several as a list: [a, b]"

var kindNames = map[kind]string{scalarKind: "a single value", listKind: "a list", mapKind: "a map of keys"}

// is reports whether v is present and of the wanted kind.
func (r *report) is(v *value, want kind, hint string) bool {
	switch {
	case v == nil || v.kind == brokenKind || r.hopeless():
	case v.null:
		r.fail(v, "give it one or delete the line, and see whether the file is cut off", "has no value")
	case v.kind != want:
		r.fail(v, hint, "needs %s, not %s", kindNames[want], kindNames[v.kind])
	default:
		return true
	}
	return false
}

// text reads a scalar of one line.
func (r *report) text(v *value) (string, bool) {
	hint := "check its brackets and indentation"
	if v != nil && v.kind == mapKind {
		hint = `check its indentation, or put quotes around a value that has ": " in it`
	}
	if !r.is(v, scalarKind, hint) {
		return "", false
	}
	text := strings.TrimSpace(v.text)
	switch at := strings.IndexFunc(text, unicode.IsControl); {
	case text == "":
		r.fail(v, "give it a value or delete the line", "is empty")
	case at >= 0:
		r.fail(v, "delete it", "has %s", describeRune([]rune(text[at:])[0]))
	case strings.HasSuffix(text, ",") || strings.HasSuffix(text, ";"):
		r.fail(v, "delete it", "there is a stray %q after the value", text[len(text)-1:])
	default:
		return text, true
	}
	return "", false
}

// isWord reports whether v is one of the lower-case words.
func isWord(v *value, words ...string) bool {
	return v != nil && v.kind == scalarKind && slices.Contains(words, strings.ToLower(strings.TrimSpace(v.text)))
}

func isOff(v *value) bool { return isWord(v, "off", "never", "none", "no", "false") }

func (r *report) name(v *value, rule nameRule) string {
	text, ok := r.text(v)
	if !ok || !r.validName(v, text, rule, "") {
		return ""
	}
	return text
}

func (r *report) validName(v *value, text string, rule nameRule, hint string) bool {
	err := rule.check(text)
	if err != nil {
		if hint == "" {
			hint = fmt.Sprintf("use letters and digits, with any of %q between them", rule.inside)
		}
		r.fail(v, hint, "%v", err)
	}
	return err == nil
}

// names reads one name or a list, as a sorted set in lower case.
func (r *report) names(v *value, rule nameRule) []string {
	var names []string
	for _, item := range v.entries() {
		text, ok := r.text(item)
		hint := ""
		if strings.ContainsAny(text, ",; |") {
			hint = hintList
		}
		if ok && r.validName(item, text, rule, hint) {
			names = append(names, text)
		}
	}
	return lowerSet(names)
}

func keyword[T ~string](r *report, v *value, fallback T, choices ...T) T {
	text, ok := r.text(v)
	if !ok {
		return fallback
	}
	var words []string
	for _, choice := range choices {
		if strings.EqualFold(text, string(choice)) {
			return choice
		}
		words = append(words, string(choice))
	}
	hint := "use " + joinWords(words, "or")
	if near := nearest(strings.ToLower(text), words); near != "" {
		hint = "did you mean " + near + "?"
	}
	r.fail(v, hint, "unknown value %s", quote(text))
	return fallback
}

func (r *report) boolean(v *value) bool {
	text, ok := r.text(v)
	if ok && !isWord(v, "true", "yes", "on", "false", "no", "off") {
		r.fail(v, "use true or false", "unknown value %s", quote(text))
	}
	return isWord(v, "true", "yes", "on")
}

func (r *report) integer(v *value, fallback, least, most int) int {
	text, ok := r.text(v)
	if !ok {
		return fallback
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		r.fail(v, "", "%s is not a whole number from %d to %d", quote(text), least, most)
		return fallback
	}
	return n
}

func (r *report) port(v *value, fallback uint16) uint16 {
	return uint16(r.integer(v, int(fallback), 1, math.MaxUint16))
}

const day = 24 * time.Hour

var (
	bareNumber    = regexp.MustCompile(`^-?([0-9]+\.?[0-9]*|\.[0-9]+)$`)
	spacedUnit    = regexp.MustCompile(`([0-9]) +([a-zµ])|([a-z]) +([0-9])`)
	durationUnits = strings.NewReplacer(
		"milliseconds", "ms", "millisecond", "ms", "msec", "ms", "seconds", "s", "second", "s", "secs", "s", "sec", "s",
		"minutes", "m", "minute", "m", "mins", "m", "min", "m", "hours", "h", "hour", "h")
)

func parseDuration(text string) (time.Duration, error) {
	if bareNumber.MatchString(text) {
		text += "s"
	}
	return time.ParseDuration(durationUnits.Replace(spacedUnit.ReplaceAllString(strings.ToLower(text), "$1$2$3$4")))
}

func (r *report) duration(v *value, fallback, least, most time.Duration) time.Duration {
	text, ok := r.text(v)
	if !ok {
		return fallback
	}
	d, err := parseDuration(text)
	switch {
	case err != nil:
		r.fail(v, "write it like 300ms, 1.5s, 2m or 1h", "%s is not a duration", quote(text))
	case d < least:
		r.fail(v, "use at least "+formatDuration(least), "%s is too short", formatDuration(d))
	case d > most:
		r.fail(v, "use at most "+formatDuration(most)+"; a bare number is seconds", "%s is too long", formatDuration(d))
	default:
		return d
	}
	return fallback
}

// seconds reads a duration that the kernel or a protocol counts in whole seconds.
func (r *report) seconds(v *value, fallback, least, most time.Duration) time.Duration {
	d := r.duration(v, fallback, least, most)
	if d%time.Second != 0 {
		r.fail(v, "use "+formatDuration(d.Truncate(time.Second)+time.Second), "%s is not a whole number of seconds", d)
	}
	return d
}

// formatDuration writes 1m, not 1m0s.
func formatDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// filePath reads a path. A relative one starts from the file that has it.
func (r *report) filePath(v *value) string {
	path, ok := r.text(v)
	if !ok || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(r.source.folderOf(v.file), path)
}
