package config

import (
	"bytes"
	"net/netip"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Unicode reserves these code points for a program's own use. They stand in for
// characters that YAML would take for syntax, and are swapped back in every scalar.
const (
	maskOpen  = "\uFDD0"
	maskClose = "\uFDD1"
	maskColon = "\uFDD2"
	maskBang  = "\uFDD3"
)

var unmask = strings.NewReplacer(maskOpen, "[", maskClose, "]", maskColon, ":", maskBang, "!")

func isMask(c rune) bool { return c >= 0xFDD0 && c <= 0xFDEF }

// cleanLines undoes what editors, browsers and chat programs do to a file. Lines
// keep their numbers.
func (r *report) cleanLines(file string, data []byte) ([]string, bool) {
	before := r.failures
	lines := splitLines(data)
	for i, line := range lines {
		if at := strings.IndexFunc(line, forbidden); at >= 0 {
			c, _ := utf8.DecodeRuneInString(line[at:])
			if r.hopeless() {
				return nil, false
			}
			if c == 0 {
				r.notText(position{file, i + 1})
				return nil, false
			}
			r.add(position{file, i + 1}, "this line has "+describeRune(c), "delete it, or type the line again")
		}
	}
	// UTF-16 that stops within a character is cut off, even if it stops in a comment.
	if len(data)%2 == 1 && bytes.Contains(data, []byte{0}) {
		r.notText(position{file, len(lines)})
		return nil, false
	}
	r.dropFence(file, lines)
	dedent(lines)
	for i, line := range lines {
		lines[i] = maskSyntax(line)
	}
	return lines, r.failures == before
}

func (r *report) notText(at position) {
	r.add(at, "the file has NUL bytes, so it is damaged or is not text", "save it again as UTF-8")
}

// splitLines decodes the text, turns each kind of space into a plain one, and
// removes invisible marks.
func splitLines(data []byte) []string {
	text := strings.ReplaceAll(decode(data), "\r\r\n", "\n") // converted for Windows twice
	text = strings.ReplaceAll(text, "\r\n", "\n")
	text = strings.TrimSuffix(text, "\x1a") // DOS's end-of-file mark
	lines := strings.Split(strings.Map(func(c rune) rune {
		switch {
		case c == '\r' || c == '\u0085' || c == '\u2028' || c == '\u2029':
			return '\n'
		case c <= unicode.MaxASCII:
			return c
		case unicode.Is(unicode.Zs, c):
			return ' '
		case unicode.Is(unicode.Cf, c): // byte-order marks, zero-width spaces, soft hyphens
			return -1
		}
		return c
	}, text), "\n")
	for i, line := range lines {
		if strings.Trim(line, " \t") == "" {
			lines[i] = ""
		}
	}
	return lines
}

// decode reads UTF-8 or UTF-16. Other bytes become U+FFFD, which is harmless in
// a comment and refused in a value.
func decode(data []byte) string {
	// These decoders replace what they cannot read, and return no error.
	text, _, _ := transform.Bytes(utf.BOMOverride(unmarkedEncoding(data).NewDecoder()), data)
	return string(text)
}

// unmarkedEncoding is YAML's rule for a file with no byte-order mark (YAML 1.2,
// section 5.2): the first character is ASCII, so in UTF-16 it has a zero byte.
func unmarkedEncoding(data []byte) encoding.Encoding {
	switch bytes.IndexByte(data, 0) {
	case 0:
		return utf.UTF16(utf.BigEndian, utf.IgnoreBOM)
	case 1:
		return utf.UTF16(utf.LittleEndian, utf.IgnoreBOM)
	}
	return utf.UTF8
}

func forbidden(c rune) bool {
	return c != '\t' && unicode.IsControl(c) || isMask(c) || c == 0xFFFE || c == 0xFFFF
}

var fence = regexp.MustCompile("^\\s*(```+|~~~+)\\s*[\\w-]*\\s*$")

// dropFence blanks a Markdown code fence around the whole file.
func (r *report) dropFence(file string, lines []string) {
	first, last := -1, -1
	for i, line := range lines {
		if isContent(line) {
			if last = i; first < 0 {
				first = i
			}
		}
	}
	switch {
	case first < 0 || !fence.MatchString(lines[first]):
	case last > first && fence.MatchString(lines[last]):
		lines[first], lines[last] = "", ""
	default:
		r.add(position{file, first + 1}, "a Markdown code fence opens here, but the file does not end with one",
			"if the file is not cut off, delete the fences and any text outside them")
	}
}

func isContent(line string) bool {
	line = strings.TrimSpace(line)
	return line != "" && line[0] != '#'
}

func indentation(line string) int { return len(line) - len(strings.TrimLeft(line, " ")) }

// dedent removes the margin that all lines share. YAML allows a margin, except before "---".
func dedent(lines []string) {
	margin := -1
	for _, line := range lines {
		if n := indentation(line); isContent(line) && (margin < 0 || n < margin) {
			margin = n
		}
	}
	for i, line := range lines {
		lines[i] = line[min(max(margin, 0), indentation(line)):]
	}
}

var (
	bracketedIPv6 = regexp.MustCompile(`\[[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*\]:[0-9]|://\[[0-9A-Fa-f:.]+\]`)
	addressToken  = regexp.MustCompile(`[0-9A-Za-z:.]+`)
	bangSelector  = regexp.MustCompile(`(?i)(\bselector:\s+)!([^!\s])`)
)

// maskSyntax lets people leave the quotes off [::1]:9100, 2001:db8:: and
// "selector: !spare", which YAML reads as a list, a key and a tag.
func maskSyntax(line string) string {
	if strings.Contains(line, "]") {
		line = bracketedIPv6.ReplaceAllStringFunc(line, func(s string) string {
			return strings.Replace(strings.Replace(s, "[", maskOpen, 1), "]", maskClose, 1)
		})
	}
	if strings.Contains(line, "::") {
		line = addressToken.ReplaceAllStringFunc(line, func(s string) string {
			if _, err := netip.ParseAddr(s); err == nil && strings.HasSuffix(s, "::") {
				return s[:len(s)-1] + maskColon
			}
			return s
		})
	}
	if strings.Contains(line, "!") {
		line = bangSelector.ReplaceAllString(line, "${1}"+maskBang+"${2}")
	}
	return line
}
