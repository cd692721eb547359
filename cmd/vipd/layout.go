package main

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"vipd/election"
)

const (
	plainWidth = 80
	// The last column of a table gets this much, however wide the others are.
	narrowestCell = 24
	// On a terminal, a list in a table is cut after this many lines.
	longestList = 4
)

// screen is output that is gathered for a terminal of a known width.
type screen struct {
	strings.Builder
	width int
}

// terminalSize returns zeros unless w is a terminal.
func terminalSize(w io.Writer) (width, height int) {
	switch w := w.(type) {
	case *screen:
		return w.width, 0
	case *output:
		return terminalSize(w.to)
	case *os.File:
		size, err := unix.IoctlGetWinsize(int(w.Fd()), unix.TIOCGWINSZ)
		if err == nil && size.Col == 0 {
			return plainWidth, 24 // a serial console
		} else if err == nil {
			return int(size.Col), int(size.Row)
		}
	}
	return 0, 0
}

// redraws reports whether w is a terminal whose cursor can be moved.
func redraws(w io.Writer) bool {
	width, _ := terminalSize(w)
	return width > 0 && os.Getenv("TERM") != "dumb"
}

// printable keeps a check's output or a peer's name from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// fill packs words into lines of at most width. A longer word gets its own line.
func fill(words []string, width int) []string {
	lines := []string{""}
	for _, word := range words {
		switch last := &lines[len(lines)-1]; {
		case *last == "":
			*last = word
		case utf8.RuneCountInString(*last)+1+utf8.RuneCountInString(word) <= width:
			*last += " " + word
		default:
			lines = append(lines, word)
		}
	}
	return lines
}

// paragraph prints text after prefix: wrapped on a terminal, and else as one line.
func paragraph(w io.Writer, prefix, text string) {
	lines := []string{printable(text)}
	if width, _ := terminalSize(w); width > 0 {
		lines = fill(strings.Fields(lines[0]), max(width-len(prefix), narrowestCell))
	}
	fmt.Fprintln(w, prefix+strings.Join(lines, "\n"+strings.Repeat(" ", len(prefix))))
}

func showWarnings(w io.Writer, warnings []string) {
	for _, warning := range warnings {
		paragraph(w, "warning: ", warning)
	}
}

// table aligns columns, of which the last may be long. A terminal gets that one
// wrapped. Elsewhere each line stands alone, for grep and awk.
type table struct{ rows []row }

type row struct {
	cells []string
	// items, if set, are the last cell.
	items []string
	// weigh says how many things an item stands for.
	weigh func(item string) int
}

func newTable(headings ...string) *table { return &table{[]row{{cells: headings}}} }

func (t *table) add(cells ...string) {
	for i, cell := range cells {
		cells[i] = printable(cell)
	}
	t.rows = append(t.rows, row{cells: cells})
}

// addAddresses adds a row whose last cell lists addrs.
func (t *table) addAddresses(addrs []netip.Addr, cells ...string) {
	t.add(append(cells, "")...)
	items, sizes := ranges(addrs)
	t.rows[len(t.rows)-1].items = items
	t.rows[len(t.rows)-1].weigh = func(item string) int { return sizes[item] }
}

func (t *table) print(w io.Writer) {
	widths := make([]int, len(t.rows[0].cells)-1)
	for _, r := range t.rows {
		for i := range widths {
			widths[i] = max(widths[i], utf8.RuneCountInString(r.cells[i]))
		}
	}
	width, _ := terminalSize(w)
	for _, r := range t.rows {
		var lead strings.Builder
		for i, n := range widths {
			fmt.Fprintf(&lead, "%-*s  ", n, r.cells[i])
		}
		start := lead.String()
		indent := utf8.RuneCountInString(start)
		for _, line := range r.lastCell(width, indent) {
			fmt.Fprintln(w, strings.TrimRight(start+line, " "))
			if width > 0 {
				start = strings.Repeat(" ", indent)
			}
		}
	}
}

func (r row) lastCell(width, indent int) []string {
	text := r.cells[len(r.cells)-1]
	switch {
	case width == 0 && r.items == nil:
		return []string{text}
	case width == 0:
		return fill(r.items, max(plainWidth-indent, narrowestCell))
	case r.items == nil:
		return fill(strings.Fields(text), max(width-indent, narrowestCell))
	}
	lines := fill(r.items, max(width-indent, narrowestCell))
	if len(lines) <= longestList {
		return lines
	}
	more := 0
	for item := range strings.FieldsSeq(strings.Join(lines[longestList-1:], " ")) {
		more += r.weigh(item)
	}
	return append(lines[:longestList-1], fmt.Sprintf("and %d more", more))
}

// ranges writes addresses as the file would, and says how many each range has.
func ranges(addrs []netip.Addr) (items []string, sizes map[string]int) {
	set := election.NewSet(addrs...)
	sizes = make(map[string]int, len(set))
	for i, item := range set.Ranges() {
		first, last, _ := strings.Cut(item, "-")
		if dot := strings.LastIndexByte(first, '.') + 1; dot > 0 && strings.HasPrefix(last, first[:dot]) {
			item = first + "-" + last[dot:]
		}
		items, sizes[item] = append(items, item), set[i:i+1].Len()
	}
	return items, sizes
}

// addressPhrase lists addresses in a sentence. A terminal gets only the first few.
func addressPhrase(w io.Writer, addrs []netip.Addr) string {
	const most = 6
	items, sizes := ranges(addrs)
	if width, _ := terminalSize(w); width == 0 || len(items) <= most {
		return strings.Join(items, " ")
	}
	more := 0
	for _, item := range items[most:] {
		more += sizes[item]
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:most], " "), more)
}

func addressCount(n int) string {
	if n == 1 {
		return "1 address"
	}
	return fmt.Sprintf("%d addresses", n)
}

// holdersOf lists the hosts that serve an address, by the two fields of its JSON.
func holdersOf(holder *string, holders []string) []string {
	if holders == nil && holder != nil {
		return []string{*holder}
	}
	return holders
}

// hostsCell lists hosts in one word. A terminal gets only the first few.
func hostsCell(w io.Writer, names []string) string {
	const most = 3
	if width, _ := terminalSize(w); width > 0 && len(names) > most {
		return fmt.Sprintf("%s,+%d", strings.Join(names[:most-1], ","), len(names)-most+1)
	}
	return cmp.Or(strings.Join(names, ","), "(nobody)")
}
