package keepalived

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"vipd/internal/order"
)

// Kind says how much a note asks of its reader.
type Kind int

// The kinds, most urgent first.
const (
	ToDo    Kind = iota // to settle before vipd runs
	LeftOut             // not in the YAML
	Changed             // in the YAML, with another meaning
)

// Place is a line of a keepalived file.
type Place struct {
	File string
	Line int
}

func (p Place) String() string { return printable(p.File) + ":" + strconv.Itoa(p.Line) }

// Note is something that the YAML does not say as keepalived did.
type Note struct {
	Kind    Kind
	Places  []Place
	Subject string // what the file says
	Advice  string // what happens now, and what to do
}

const (
	maxNotes  = 500
	maxPlaces = 6 // shown for one note
	width     = 79
)

// notebook gathers notes, and folds those that differ only in place.
type notebook struct {
	notes   []Note
	index   map[[2]string]int
	dropped bool
}

func (b *notebook) add(kind Kind, at Place, subject, format string, args ...any) {
	subject, advice := clip(subject, 60), printable(fmt.Sprintf(format, args...))
	i, known := b.index[[2]string{subject, advice}]
	if !known {
		if len(b.notes) >= maxNotes && (kind != ToDo || len(b.notes) >= 2*maxNotes) {
			b.dropped = true
			return
		}
		if b.index == nil {
			b.index = map[[2]string]int{}
		}
		i = len(b.notes)
		b.index[[2]string{subject, advice}] = i
		b.notes = append(b.notes, Note{Kind: kind, Subject: subject, Advice: advice})
	}
	if n := &b.notes[i]; at.Line > 0 && len(n.Places) <= maxPlaces && !slices.Contains(n.Places, at) {
		n.Places = append(n.Places, at)
	}
}

func (b *notebook) sorted() []Note {
	byPlace := func(a, b Place) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) }
	first := func(n Note) Place {
		if len(n.Places) == 0 {
			return Place{}
		}
		return n.Places[0]
	}
	notes := slices.Clone(b.notes)
	if b.dropped {
		notes = append(notes, Note{Kind: ToDo, Subject: "too many notes",
			Advice: "Only the first are shown. Fix those in a copy of the file, and import the copy."})
	}
	for _, n := range notes {
		order.Sort(n.Places, byPlace)
	}
	order.Stable(notes, func(a, b Note) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), byPlace(first(a), first(b))) })
	return notes
}

// Report lays sorted notes out under headings, for an 80-column terminal.
func Report(notes []Note) string {
	headings := [...]string{ToDo: "Before you run vipd", LeftOut: "Not carried over", Changed: "Changed in meaning"}
	var out strings.Builder
	for i, n := range notes {
		if i > 0 {
			out.WriteString("\n")
		}
		if i == 0 || n.Kind != notes[i-1].Kind {
			out.WriteString(headings[n.Kind] + ":\n\n")
		}
		wrap(&out, "  ", where(n.Places)+n.Subject)
		wrap(&out, "      ", n.Advice)
	}
	return out.String()
}

// where gives places as "a.conf:3,9, b.conf:4: ".
func where(places []Place) string {
	text := ""
	for i, p := range places {
		switch {
		case i == maxPlaces:
			text += " and more"
		case i == 0:
			text = p.String()
		case p.File == places[i-1].File:
			text += "," + strconv.Itoa(p.Line)
		default:
			text += ", " + p.String()
		}
	}
	if text != "" {
		text += ": "
	}
	return text
}

// wrap breaks text at spaces, but not within a short `quoted` part.
func wrap(out *strings.Builder, indent, text string) {
	var words []string
	for word := range strings.FieldsSeq(text) {
		if last := len(words) - 1; last >= 0 && strings.Count(words[last], "`")%2 == 1 && len(words[last])+len(word) < width-len(indent) {
			words[last] += " " + word
		} else {
			words = append(words, word)
		}
	}
	line := indent
	for _, word := range words {
		if line != indent && utf8.RuneCountInString(line+word) > width {
			out.WriteString(strings.TrimRight(line, " ") + "\n")
			line = indent
		}
		line += word + " "
	}
	out.WriteString(strings.TrimRight(line, " ") + "\n")
}

// printable keeps a file's text from controlling the terminal, or from ending a
// YAML comment.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, text)
}

func clip(text string, limit int) string {
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit-3], "") + "..."
	}
	return printable(text)
}

// some lists a few items as a sentence does.
func some[T any](items []T) string {
	var words []string
	for i, item := range items {
		if i == 4 {
			words = append(words, fmt.Sprintf("%d more", len(items)-i))
			break
		}
		words = append(words, clip(fmt.Sprint(item), 50))
	}
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " and " + words[last]
	}
	return strings.Join(words, "")
}
