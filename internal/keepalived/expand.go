package keepalived

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// An expander applies what keepalived does to lines before it reads keywords:
// comments, @host conditions, $variables, ~SEQ, ~LST and include.
type expander struct {
	*importer
	host string // what conditions are compared with
	vars map[string]string
	open []File // the chain of includes
	emit func(text string, at Place)
}

var (
	startsDefinition = pattern(`^(@\S+ +)*\$[A-Za-z_]\w*=`)
	definition       = pattern(`^\$([A-Za-z_]\w*)=`)
	includeLine      = pattern(`^include[rmwba]? +(.+)$`)
	repeatLine       = pattern(`^~(SEQx?|LST) *\(([^)]*)\)`)
	variable         = pattern(`\$(?:\{(\w+)\}|(\w+)(?: |$)|\{(_RANDOM) ([ \d]*)\})`)
	tuple            = pattern(`\{([^{}]*)\}`)
)

// spend charges a step to the import's budget.
func (im *importer) spend(at Place, size int) error {
	if im.work += size + stepCost; im.work > maxWork {
		return fmt.Errorf("%s: the file expands to too much, or is too long; import it in parts", at)
	}
	return nil
}

func (e *expander) dir() string { return path.Dir(e.open[len(e.open)-1].Path) }

func (e *expander) line(text string, at Place, depth int) error {
	for steps := 0; ; steps++ {
		if err := e.spend(at, len(text)); err != nil {
			return err
		}
		switch text = strings.Trim(text, " "); {
		case depth > maxDepth || steps > 500:
			return fmt.Errorf("%s: variables or includes nest too deeply; does one refer to itself?", at)
		case len(text) > maxLine:
			return fmt.Errorf("%s: the line is longer than %d KiB", at, maxLine>>10)
		case text == "":
			return nil
		case text[0] == '@':
			if name, _, _ := strings.Cut(text, " "); strings.Contains(name, "$") {
				if named, changed := e.substitute(name, at); changed {
					text = named + text[len(name):]
					continue
				}
			}
			var condition string
			condition, text, _ = strings.Cut(text[1:], " ")
			host, negated := strings.CutPrefix(condition, "^")
			if host != "" && len(e.hosts) <= maxHosts && !slices.Contains(e.hosts, host) {
				e.hosts = append(e.hosts, host)
			}
			if (host == e.host) == negated {
				return nil
			}
			continue
		}
		if m := definition().FindStringSubmatch(text); m != nil {
			e.vars[m[1]] = strings.TrimLeft(text[len(m[0]):], " ")
			return nil
		}
		if strings.Contains(text, "\n") {
			for part := range strings.SplitSeq(text, "\n") {
				if err := e.line(part, at, depth+1); err != nil {
					return err
				}
			}
			return nil
		}
		if m := repeatLine().FindStringSubmatch(text); m != nil {
			rest := text[len(m[0]):]
			if args, changed := e.substitute(m[2], at); changed {
				text = "~" + m[1] + "(" + args + ")" + rest
				continue
			}
			return e.repeat(m[1], m[2], at, func() error { return e.line(rest, at, depth+1) })
		}
		var changed bool
		if text, changed = e.substitute(text, at); changed {
			continue
		}
		if m := includeLine().FindStringSubmatch(text); m != nil {
			return e.include(strings.Trim(m[1], `"'`), at, depth)
		}
		e.emit(text, at)
		return nil
	}
}

// substitute replaces the first variable that is defined. Others stay as they
// are, since they may be meant for a shell.
func (e *expander) substitute(text string, at Place) (string, bool) {
	if !strings.Contains(text, "$") {
		return text, false
	}
	for from := 0; ; {
		m := variable().FindStringSubmatch(text[from:])
		if m == nil {
			return text, false
		}
		start := from + strings.Index(text[from:], m[0])
		if m[2] != "" && !strings.HasSuffix(m[0], " ") {
			start = len(text) - len(m[0]) // it matched at the end of the line
		}
		from = start + len(strings.TrimSuffix(m[0], " "))
		var value string
		ok := true
		switch name := m[1] + m[2] + m[3]; name {
		case "_PWD":
			value = e.dir()
		case "_INSTANCE":
			value = cmp.Or(e.host, "host")
		case "_HASH":
			value = "#"
		case "_BANG":
			value = "!"
		case "_RANDOM":
			value = append(strings.Fields(m[4]), "0")[0]
			e.notes.add(Changed, at, "${_RANDOM}", "Read as its lowest value.")
		default:
			value, ok = e.vars[name]
		}
		if ok {
			return text[:start] + value + text[from:], true
		}
	}
}

// repeat calls body once for each value of a ~SEQ, ~SEQx or ~LST.
func (e *expander) repeat(kind, args string, at Place, body func() error) error {
	if kind == "LST" {
		return e.list(args, at, body)
	}
	fields := commaFields(args)
	start, step, end, err := sequence(fields[1:])
	if err != nil {
		return fmt.Errorf("%s: ~%s: %w", at, kind, err)
	}
	base := 10
	if kind == "SEQx" {
		base = 16
	}
	for i := start; step > 0 && i <= end || step < 0 && i >= end; i += step {
		e.vars[fields[0]] = strconv.FormatInt(i, base)
		if err := body(); err != nil {
			return err
		}
	}
	return nil
}

// sequence reads "end", "start, end" or "start, step, end".
func sequence(fields []string) (start, step, end int64, err error) {
	if len(fields) < 1 || len(fields) > 3 {
		return 0, 0, 0, errors.New("want a variable and one to three numbers")
	}
	var numbers []int64
	for _, field := range fields {
		n, err := strconv.ParseInt(field, 0, 48)
		if err != nil {
			return 0, 0, 0, fmt.Errorf("%q is not a number in range", clip(field, 40))
		}
		numbers = append(numbers, n)
	}
	start, end = numbers[0], numbers[len(numbers)-1]
	if len(numbers) == 1 {
		if start = 1; end < 0 {
			start = -1
		}
	}
	if step = 1; len(numbers) == 3 {
		step = numbers[1]
	} else if end < start {
		step = -1
	}
	if step == 0 {
		return 0, 0, 0, errors.New("the step is 0")
	}
	return start, step, end, nil
}

func (e *expander) list(args string, at Place, body func() error) error {
	var rows [][]string
	if strings.HasPrefix(strings.TrimSpace(args), "{") {
		for _, m := range tuple().FindAllStringSubmatch(args, -1) {
			rows = append(rows, commaFields(m[1]))
		}
	} else {
		rows = slices.Collect(slices.Chunk(commaFields(args), 1))
	}
	if len(rows) < 2 {
		return fmt.Errorf("%s: ~LST: want a variable and at least one value", at)
	}
	for _, row := range rows[1:] {
		if err := e.spend(at, stepCost*len(rows[0])); err != nil {
			return err
		}
		for i, name := range rows[0] {
			if e.vars[name] = ""; i < len(row) {
				e.vars[name] = row[i]
			}
		}
		if err := body(); err != nil {
			return err
		}
	}
	return nil
}

func commaFields(text string) []string {
	fields := strings.Split(text, ",")
	for i := range fields {
		fields[i] = strings.TrimSpace(fields[i])
	}
	return fields
}
