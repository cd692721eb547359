// Package manpage makes vipd's manual pages from the command tree and from the
// Markdown reference, so that neither is kept twice. Only the build uses it.
package manpage

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/cpuguy83/go-md2man/v2/md2man"
	"github.com/russross/blackfriday/v2"
)

// Release is what a page's footer says.
type Release struct {
	Version string
	Date    time.Time
}

// Configuration returns vipd.yaml(5), given the text of docs/configuration.md.
func Configuration(reference string, release Release) []byte {
	return render("VIPD.YAML", 5, release,
		"## NAME\n\nvipd.yaml - configuration of vipd, the virtual IP daemon\n\n"+
			"## DESCRIPTION\n"+withoutTitle(reference)+"\n## SEE ALSO\n\n**vipd**(8)\n")
}

func withoutTitle(markdown string) string {
	if strings.HasPrefix(markdown, "# ") {
		_, markdown, _ = strings.Cut(markdown, "\n")
	}
	return markdown
}

func render(title string, section int, release Release, markdown string) []byte {
	roff := md2man.NewRoffRenderer()
	head := fmt.Sprintf(".TH %s %d %s \"vipd %s\"\n.ad l\n",
		title, section, release.Date.UTC().Format(time.DateOnly), release.Version)
	body := blackfriday.Run([]byte(adaptSteps(markdown)),
		blackfriday.WithRenderer(renderer{roff}), blackfriday.WithExtensions(roff.GetExtensions()))
	return append([]byte(head), body...)
}

// adaptSteps rewrites numbered steps for blackfriday. It needs a step's body indented by four
// spaces, not CommonMark's three, and it misses a fence there that names a language.
func adaptSteps(markdown string) string {
	return numberedStep.ReplaceAllStringFunc(markdown, func(step string) string {
		step = fenceWithLanguage.ReplaceAllString(step, "```")
		return strings.ReplaceAll(step, "\n   ", "\n    ")
	})
}

var (
	numberedStep      = regexp.MustCompile(`(?m)^\d\. .*(\n+   .*)+`)
	fenceWithLanguage = regexp.MustCompile("```[a-z]+")
)

// renderer is md2man's, except for what does not suit a terminal: tables, whose
// long cells do not fit 80 columns, and links, which lead nowhere.
type renderer struct{ blackfriday.Renderer }

// RenderHeader turns hyphenation off, and sets HY so that it stays off after an
// example. md2man's header would also ask for tbl.
func (renderer) RenderHeader(w io.Writer, _ *blackfriday.Node) { fmt.Fprint(w, ".nr HY 0\n.nh\n") }

func (r renderer) RenderNode(w io.Writer, node *blackfriday.Node, entering bool) blackfriday.WalkStatus {
	switch node.Type {
	case blackfriday.Link:
		return blackfriday.GoToNext
	case blackfriday.Table:
		r.table(w, node)
		return blackfriday.SkipChildren
	default:
		return r.Renderer.RenderNode(w, node, entering)
	}
}

// table writes each row as a tagged paragraph. The first cell is the tag. The last is
// the text, if it is the only other or a meaning. The rest follow under their column's name.
func (r renderer) table(w io.Writer, table *blackfriday.Node) {
	if table.Prev != nil && table.Prev.Type == blackfriday.Heading {
		fmt.Fprintln(w) // md2man leaves a heading's line open
	}
	columns := r.cells(table.FirstChild.FirstChild)
	last := len(columns) - 1
	lastIsText := last == 1 || columns[last] == "Meaning"
	if lastIsText {
		columns = columns[:last]
	}
	for row := table.LastChild.FirstChild; row != nil; row = row.Next {
		cells := r.cells(row)
		// \& keeps a cell that starts with a dot from being read as a request.
		fmt.Fprintf(w, ".TP\n\\&%s\n", cells[0])
		if lastIsText && cells[last] != "" {
			fmt.Fprintf(w, "\\&%s\n.br\n", cells[last])
		}
		for i := 1; i < len(columns); i++ {
			if cells[i] != "" {
				fmt.Fprintf(w, "\\&%s: %s\n.br\n", columns[i], cells[i])
			}
		}
	}
}

func (r renderer) cells(row *blackfriday.Node) []string {
	var cells []string
	for cell := row.FirstChild; cell != nil; cell = cell.Next {
		var text strings.Builder
		for part := cell.FirstChild; part != nil; part = part.Next {
			part.Walk(func(node *blackfriday.Node, entering bool) blackfriday.WalkStatus {
				if node.Type == blackfriday.Code {
					// In a table a bar is escaped even within code.
					node.Literal = []byte(strings.ReplaceAll(string(node.Literal), `\|`, "|"))
				}
				return r.RenderNode(&text, node, entering)
			})
		}
		cells = append(cells, text.String())
	}
	return cells
}
