package keepalived

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on one import, whatever its files say.
const (
	maxFile    = 4 << 20
	maxLine    = 64 << 10
	maxWork    = 32 << 20 // bytes read and expanded, for all hosts together
	stepCost   = 64       // of each step, on top of its bytes
	maxDepth   = 32       // of includes and expansions, and of blocks
	maxLookups = 20000    // files and folders looked at
	maxHosts   = 64
)

// ReadFile reads a keepalived file, and refuses one that is too large.
func ReadFile(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFile+1))
	if len(data) > maxFile {
		return nil, fmt.Errorf("the file is larger than %d MiB", maxFile>>20)
	}
	return data, err
}

// decode turns a file into UTF-8 with plain line ends and spaces. Bad bytes become
// U+FFFD, which the check of the imported settings refuses in a value.
func decode(data []byte) string {
	// This decoder replaces what it cannot read, and returns no error.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return plainText.Replace(strings.ToValidUTF8(string(text), "\ufffd"))
}

var plainText = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\t", " ", "\f", " ",
	"\u00a0", " ", "\u3000", " ", "\ufeff", "", "\u200b", "", "\x1a", "")

// uncomment cuts a line at the first # or ! outside quotes. It reports
// whether it did, and whether the line ends with a backslash.
func uncomment(line string) (text string, commented, continued bool) {
	line, continued = strings.CutSuffix(strings.TrimSpace(line), `\`)
	var out strings.Builder
	quoted := false
	for i := 0; i < len(line) && !commented; i++ {
		switch c := line[i]; {
		case c == '\\' && i+1 < len(line):
			if i++; quoted || line[i] != '#' && line[i] != '!' {
				out.WriteByte(c)
			}
			out.WriteByte(line[i])
		case !quoted && c == '\'' && i > 0 && line[i-1] == ' ' && strings.Contains(line[i+1:], "'"):
			end := i + 1 + strings.IndexByte(line[i+1:], '\'')
			out.WriteString(line[i : end+1])
			i = end
		case !quoted && (c == '#' || c == '!'):
			commented = true
		default:
			quoted = quoted != (c == '"')
			out.WriteByte(c)
		}
	}
	return strings.TrimSpace(out.String()), commented, continued
}

// file expands a file's lines. A definition of several lines keeps its line breaks.
func (e *expander) file(f File, depth int) error {
	e.open = append(e.open, f)
	defer func() { e.open = e.open[:len(e.open)-1] }()
	if err := e.spend(Place{f.Name, 1}, len(f.Data)); err != nil {
		return err
	}
	var parts []string
	var at Place
	number, defining := 0, false
	for raw := range strings.Lines(decode(f.Data) + "\n\n") {
		number++
		text, commented, continued := uncomment(raw)
		if len(parts) == 0 {
			if text == "" {
				continue
			}
			at, defining = Place{f.Name, number}, continued && startsDefinition().MatchString(text)
		}
		if parts = append(parts, text); continued && (defining || !commented) {
			continue
		}
		joint := " "
		if defining {
			joint = "\n"
		}
		if err := e.line(strings.Join(parts, joint), at, depth); err != nil {
			return err
		}
		parts = parts[:0]
	}
	return nil
}

// include expands the files that a pattern matches. As in keepalived, a missing
// one is not an error.
func (e *expander) include(pattern string, at Place, depth int) error {
	subject := "include " + pattern
	files := e.find(pattern)
	// A file copied from its host still names the folder that it came from.
	const home = "/etc/keepalived/"
	if rest, ok := strings.CutPrefix(pattern, home); ok && !strings.HasPrefix(e.open[0].Path, home) {
		if beside := e.find(path.Join(path.Dir(e.open[0].Path), rest)); len(beside) > 0 {
			files = beside
			e.notes.add(Changed, at, subject, "Read from beside the imported file, not from %s.", home)
		}
	}
	if e.files.lookups > maxLookups {
		return fmt.Errorf("%s: the includes look at more than %d files", at, maxLookups)
	}
	if len(files) == 0 {
		e.notes.add(ToDo, at, subject, "No file here matches. If one does on the keepalived host, import there.")
	}
	for _, name := range files {
		data, err := e.files.read(name)
		if err != nil {
			e.notes.add(ToDo, at, subject, "Cannot read %s: %v. Its settings are missing.", clip(name, 200), err)
			continue
		}
		f, main := File{Name: name, Path: name, Data: data}, e.open[0]
		if rest, ok := strings.CutPrefix(name, path.Dir(main.Path)+"/"); ok {
			f.Name = path.Join(path.Dir(main.Name), rest)
		}
		if slices.ContainsFunc(e.open, func(o File) bool { return o.Path == name }) {
			return fmt.Errorf("%s: the includes form a loop through %s", at, printable(f.Name))
		}
		if err := e.file(f, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// find returns the absolute paths that match a pattern, except for folders.
func (e *expander) find(pattern string) (paths []string) {
	for _, one := range alternatives(pattern) {
		if !path.IsAbs(one) {
			one = path.Join(globQuote.Replace(e.dir()), one)
		}
		one = strings.ReplaceAll(path.Clean(one), "[!", "[^")
		matches, _ := fs.Glob(e.files, one[1:]) // a bad pattern matches nothing
		for _, name := range matches {
			hidden := strings.HasPrefix(path.Base(name), ".") && !strings.HasPrefix(path.Base(one), ".")
			if info, err := fs.Stat(e.files, name); !hidden && (err != nil || !info.IsDir()) {
				paths = append(paths, "/"+name)
			}
		}
	}
	return paths
}

var globQuote = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

// alternatives expands csh braces: a{b,c} is ab and ac. Too many give none.
func alternatives(pattern string) (done []string) {
	queue := []string{pattern}
	for steps := 0; len(queue) > 0; steps++ {
		if steps > 256 || len(pattern) > 4096 {
			return nil
		}
		p := queue[0]
		queue = queue[1:]
		end := strings.IndexByte(p, '}')
		start := strings.LastIndexByte(p[:max(end, 0)], '{')
		if start < 0 {
			if !slices.Contains(done, p) {
				done = append(done, p)
			}
			continue
		}
		for choice := range strings.SplitSeq(p[start+1:end], ",") {
			queue = append(queue, p[:start]+choice+p[end+1:])
		}
	}
	return done
}

// meteredFS stops answering after maxLookups, which ends a pattern like /*/*/*/*.
type meteredFS struct {
	root    fs.FS
	lookups int
}

var errTooManyLookups = errors.New("too many files")

func (m *meteredFS) Open(name string) (fs.File, error) { return m.root.Open(name) }

func (m *meteredFS) Stat(name string) (fs.FileInfo, error) {
	if m.lookups++; m.lookups > maxLookups {
		return nil, errTooManyLookups
	}
	return fs.Stat(m.root, name)
}

func (m *meteredFS) read(absolute string) ([]byte, error) { return m.with(absolute, ReadFile) }

// program reads the start of a file that can be run.
func (m *meteredFS) program(absolute string, size int64) ([]byte, error) {
	if info, err := m.Stat(absolute[1:]); err == nil && info.Mode()&0o111 == 0 {
		return nil, fs.ErrPermission
	}
	return m.with(absolute, func(r io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(r, size)) })
}

func (m *meteredFS) with(absolute string, read func(io.Reader) ([]byte, error)) (data []byte, err error) {
	defer func() {
		if e, ok := errors.AsType[*fs.PathError](err); ok {
			err = e.Err
		}
	}()
	// Opening a pipe or a device can block, or do something.
	if info, err := m.Stat(absolute[1:]); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	f, err := m.Open(absolute[1:])
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return read(f)
}
