package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"vipd/internal/order"
)

// maxProblems bounds the report on a file that is not a configuration at all.
const maxProblems = 200

// Problem is one thing wrong with the configuration.
type Problem struct {
	File  string
	Line  int // 0 where the problem is with the whole file
	Cause string
	Hint  string
}

// String returns "file:line: cause; hint".
func (p Problem) String() string {
	text := p.Cause
	if p.Hint != "" {
		text += "; " + p.Hint
	}
	return position{p.File, p.Line}.String() + ": " + text
}

// Error is every problem found in one pass, by file and line.
type Error struct {
	Problems []Problem

	truncated bool
	starter   bool  // the user needs to see what a file looks like
	cause     error // from the file system
}

const starter = `A minimal file, the same on every host, looks like this. Run 'vipd keygen' once for the key.

  cluster:
    key: <output of vipd keygen>
    peers: [192.0.2.11, 192.0.2.12]  # the hosts' own addresses
  groups:
    web:
      addresses: [192.0.2.10]        # the virtual address

Then test it with 'vipd check'.`

// Error returns one line for each problem.
func (e *Error) Error() string {
	var lines []string
	for _, p := range e.Problems {
		lines = append(lines, p.String())
	}
	if e.truncated {
		lines = append(lines, fmt.Sprintf("stopped after %d problems", maxProblems))
	}
	if e.starter {
		lines = append(lines, starter)
	}
	return strings.Join(lines, "\n")
}

// Place returns "file:line" of the first problem. Unlike a cause, it quotes nothing from the file.
func (e *Error) Place() string { return position{e.Problems[0].File, e.Problems[0].Line}.String() }

// Unwrap returns the error from reading a file, if there was one.
func (e *Error) Unwrap() error { return e.cause }

type position struct {
	file string
	line int
}

func (p position) String() string {
	if p.line == 0 {
		return p.file
	}
	return p.file + ":" + strconv.Itoa(p.line)
}

// from names p for a message that is itself placed at other.
func (p position) from(other position) string {
	if p.file == other.file {
		return "line " + strconv.Itoa(p.line)
	}
	return p.String()
}

// A report gathers problems and warnings, so that reading can continue after them.
type report struct {
	source   Source
	err      Error
	failures int // repeats included
	warnings []string
	values   int // of all files so far, with their aliases expanded
}

// hopeless says that the rest need not be read: wording a problem costs far more than finding it.
func (r *report) hopeless() bool { return r.failures > 3*maxProblems }

func (r *report) add(at position, cause, hint string) {
	if r.failures++; r.hopeless() {
		r.err.truncated = true
		return
	}
	p := Problem{File: at.file, Line: at.line, Cause: hideKeys(cause), Hint: hideKeys(hint)}
	switch {
	case len(r.err.Problems) == maxProblems:
		r.err.truncated = true
	case !slices.Contains(r.err.Problems, p):
		r.err.Problems = append(r.err.Problems, p)
	}
}

func (r *report) fail(v *value, hint, format string, args ...any) {
	r.add(v.position, v.prefix()+fmt.Sprintf(format, args...), hint)
}

func (r *report) warn(v *value, format string, args ...any) {
	r.warnAt(v.position, v.prefix()+fmt.Sprintf(format, args...))
}

func (r *report) warnAt(at position, text string) {
	if len(r.warnings) == maxProblems {
		return
	}
	text = at.String() + ": " + hideKeys(text)
	if !slices.Contains(r.warnings, text) {
		r.warnings = append(r.warnings, text)
	}
}

func (r *report) result() error {
	if r.failures == 0 {
		return nil
	}
	order.Stable(r.err.Problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	err := r.err
	return &err
}
