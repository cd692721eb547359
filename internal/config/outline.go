package config

import (
	"strings"

	"go.yaml.in/yaml/v4"

	"vipd/internal/order"
)

// The YAML parser needs 200 to 500 bytes for each value, and has no limit on their number.
// So a quick pass counts them first. It follows the rules for tokens (YAML 1.2, chapters 6 to 8)
// only as far as it must to tell syntax from text, and it leaves all errors to the parser.

// An outline is what that pass finds.
type outline struct {
	// values is never more than the text has. Counting stops after maxValues.
	values int
	// line is where the pass ended.
	line int
	// long are the collections that the parser must be helped with, in the order of the text.
	long []bracket
}

// longCollection is the number of values from which the parser's look-ahead matters.
const longCollection = 10_000

// parserDepth is the number of open brackets after which the parser gives up by itself.
const parserDepth = 10_000

// A place is what comes before a value.
type place struct {
	after leader
	end   int // of the leader
}

type leader int

const (
	afterOther leader = iota
	afterNothing
	afterKey // or "---"
	afterDash
	afterComma // or the "[" of its list
)

// A bracket opens a list or a map.
type bracket struct {
	at int
	place
	line         int
	valuesBefore int
	inEntry      bool // its current entry has been counted
}

type outliner struct {
	outline
	text          string
	at, lineStart int
	brackets      []bracket
	indents       []int // columns of the open lists and maps without brackets
	key           int   // column of what may be a key on this line, or -1
	next          place
}

// outlineOf takes text that ends with a line break, and has no other kind than \n.
func outlineOf(text string) outline {
	o := outliner{outline: outline{line: 1}, text: text, indents: []int{-1}, key: -1, next: place{after: afterNothing}}
	for o.at < len(text) && !o.pastLimits() {
		switch c := text[o.at]; {
		case isBlank(c):
			o.advance()
		case c == '#', o.atDirective():
			o.skipLine()
		case o.atDocumentMarker():
			o.at += len("---")
			o.indents, o.next = o.indents[:1], place{afterKey, o.at}
		case len(o.brackets) > 0:
			o.flowToken(c)
		default:
			o.blockToken(c)
		}
	}
	for len(o.brackets) > 0 {
		o.closeBracket()
	}
	order.Sort(o.long, func(a, b bracket) int { return a.at - b.at })
	return o.outline
}

// wrapperKey is a key that no file can have, since it is one of the masks.
const wrapperKey = "\uFDD4"

// forParser returns the text with each long collection right after a key: its own, or wrapperKey.
// Anywhere else it could itself be a key, so the parser would keep all its tokens while it looks for a colon.
func (o outline) forParser(text string) string {
	if len(o.long) == 0 {
		return text
	}
	var out strings.Builder
	done := 0
	for _, b := range o.long {
		opener := text[b.at : b.at+1]
		switch b.after {
		case afterNothing:
			out.WriteString("--- " + opener + " " + text[:b.at] + " ")
		case afterKey:
			out.WriteString(text[done:b.end] + " " + opener + " " + text[b.end:b.at] + " ")
		default:
			out.WriteString(text[done:b.at] + wrapperKey + ": " + opener)
		}
		done = b.at + 1
	}
	out.WriteString(text[done:])
	return out.String()
}

// unwrap undoes what forParser did to a node.
func unwrap(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.MappingNode && len(n.Content) == 2 && n.Content[0].Value == wrapperKey {
		return n.Content[1]
	}
	return n
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' || c == '\n' }

func isFlowSyntax(c byte) bool { return c == ',' || c == '[' || c == ']' || c == '{' || c == '}' }

func (o *outliner) pastLimits() bool { return o.values > maxValues || len(o.brackets) > parserDepth }

func (o *outliner) column() int { return o.at - o.lineStart }

func (o *outliner) indent() int { return o.indents[len(o.indents)-1] }

func (o *outliner) blankFollows() bool { return isBlank(o.text[o.at+1]) }

func (o *outliner) atDirective() bool { return o.column() == 0 && o.text[o.at] == '%' }

func (o *outliner) atDocumentMarker() bool {
	if o.column() != 0 {
		return false
	}
	rest := o.text[o.at:]
	hasMarker := strings.HasPrefix(rest, "---") || strings.HasPrefix(rest, "...")
	return hasMarker && isBlank(rest[3])
}

func (o *outliner) advance() {
	if o.at++; o.text[o.at-1] == '\n' {
		o.line, o.lineStart, o.key = o.line+1, o.at, -1
	}
}

// skipLine stops at the line break.
func (o *outliner) skipLine() { o.at += strings.IndexByte(o.text[o.at:], '\n') }

func (o *outliner) blockToken(c byte) {
	here := o.next
	o.next = place{}
	for o.indent() > o.column() {
		o.indents = o.indents[:len(o.indents)-1]
	}
	switch indicator := o.blankFollows(); {
	case indicator && c == '-':
		o.blockEntry(o.column(), 1)
		o.next = place{afterDash, o.at}
	case indicator && c == '?':
		o.blockEntry(o.column(), 2)
	case indicator && c == ':' && o.key < 0: // counted at its "?"
		o.blockEntry(o.column(), 0)
	case indicator && c == ':':
		o.blockEntry(o.key, 2)
		o.next = place{afterKey, o.at}
	case c == '|' || c == '>':
		o.skipBlockScalar()
	default:
		if o.key < 0 {
			o.key = o.column()
		}
		o.node(c, here)
	}
}

func (o *outliner) blockEntry(column, values int) {
	if column > o.indent() {
		o.indents = append(o.indents, column)
	}
	o.values += values
	o.at, o.key = o.at+1, -1
}

func (o *outliner) flowToken(c byte) {
	b := &o.brackets[len(o.brackets)-1]
	switch c {
	case ',':
		b.inEntry = false
		o.at++
		return
	case ']', '}':
		o.at++
		o.closeBracket()
		return
	}
	inMap := o.text[b.at] == '{'
	var here place
	if !b.inEntry {
		b.inEntry = true
		if o.values++; inMap {
			o.values++
		} else {
			here = place{afterComma, o.at}
		}
	}
	afterJSONKey := strings.IndexByte(`"']}`, o.text[o.at-1]) >= 0
	if c == ':' && (o.blankFollows() || afterJSONKey) {
		if o.at++; !inMap { // [a: b] has a map of one pair
			o.values += 2
		}
		return
	}
	o.node(c, here)
}

func (o *outliner) closeBracket() {
	b := o.brackets[len(o.brackets)-1]
	o.brackets = o.brackets[:len(o.brackets)-1]
	short := o.values-b.valuesBefore < longCollection
	tooDeep := len(o.brackets) > maxDepth
	if b.after == afterOther || short || tooDeep {
		return
	}
	isKey := strings.HasPrefix(strings.TrimLeft(o.text[min(o.at, len(o.text)):], " \t"), ":")
	// A key after a dash would raise the indentation that further lines need.
	needsIndent := b.after == afterDash && b.line != o.line
	if !isKey && !needsIndent {
		o.long = append(o.long, b)
	}
}

// node passes the start of a value: a bracket, an anchor, a tag or a whole scalar.
func (o *outliner) node(c byte, here place) {
	switch c {
	case '[', '{':
		o.brackets = append(o.brackets, bracket{at: o.at, place: here, line: o.line, valuesBefore: o.values})
		o.at++
	case '"', '\'':
		for o.at++; o.at < len(o.text) && o.text[o.at] != c; o.advance() {
			if c == '"' && o.text[o.at] == '\\' {
				o.at++
			}
		}
		o.at++ // '' inside single quotes reads as two scalars, which counts the same
	case '&', '*', '!':
		o.at++
		for !isBlank(o.text[o.at]) && !o.atFlowSyntax() {
			o.at++
		}
	default:
		o.skipPlainScalar()
	}
}

func (o *outliner) atFlowSyntax() bool { return len(o.brackets) > 0 && isFlowSyntax(o.text[o.at]) }

func (o *outliner) skipPlainScalar() {
	for o.at++; o.at < len(o.text); o.advance() {
		c := o.text[o.at]
		if isBlank(c) {
			continue
		}
		comment := c == '#' && isBlank(o.text[o.at-1])
		outdented := len(o.brackets) == 0 && o.column() <= o.indent()
		endsKey := c == ':' && o.blankFollows()
		syntax := endsKey || o.atFlowSyntax() || o.atDocumentMarker()
		if comment || outdented || syntax {
			return
		}
	}
}

// skipBlockScalar passes every line that is indented further than the scalar's key or dash.
func (o *outliner) skipBlockScalar() {
	for o.skipLine(); o.at < len(o.text); {
		switch {
		case o.text[o.at] == '\n' || o.text[o.at] == ' ':
			o.advance()
		case o.column() <= o.indent():
			return
		default:
			o.skipLine()
		}
	}
}
