package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

type kind int

const (
	scalarKind kind = iota
	listKind
	mapKind
	brokenKind // already reported
)

// A value is a YAML node with aliases and merge keys resolved. Scalars stay the
// text that was typed: only the setting knows whether 1.10 is a number.
type value struct {
	position
	path  string // such as groups.web.mode
	key   string // in a map
	kind  kind
	text  string
	null  bool
	items []*value // of a list or a map
}

func (v *value) prefix() string {
	if v.path == "" {
		return ""
	}
	return v.path + ": "
}

// parseTree returns nil for a file with no settings in it.
func (r *report) parseTree(file string, data []byte) (root *value, ok bool) {
	lines, ok := r.cleanLines(file, data)
	if !ok {
		return nil, false
	}
	text := strings.Join(lines, "\n") + "\n"
	outline := outlineOf(text)
	if outline.values > maxValues {
		r.add(position{file, outline.line}, fmt.Sprintf("the file passes the limit of %d values", maxValues), "write runs of addresses as ranges")
		return nil, false
	}
	loader, err := yaml.NewLoader(strings.NewReader(outline.forParser(text)))
	for err == nil {
		var doc yaml.Node
		if err = loader.Load(&doc); err != nil || len(doc.Content) == 0 || doc.Content[0].Tag == "!!null" {
			continue
		}
		if root != nil {
			r.add(position{file, doc.Line}, "a second YAML document starts here", `delete the "---", or move this part to a drop-in`)
			return nil, false
		}
		if !r.withinLimits(file, doc.Content[0]) {
			return nil, false
		}
		root = (&builder{report: r, file: file, lines: lines}).build(doc.Content[0], "")
	}
	if !errors.Is(err, io.EOF) {
		r.syntaxError(file, lines, err)
		return nil, false
	}
	if root != nil && root.kind != mapKind {
		cause, hint := "the file is not a YAML map of sections", `it needs lines such as "cluster:" and "groups:"`
		if strings.Contains(root.text, "vrrp_instance") {
			cause, hint = "this is a keepalived file", "convert it with 'vipd import keepalived FILE'"
		}
		r.add(root.position, cause, hint)
		return nil, false
	}
	return root, true
}

type builder struct {
	*report
	file    string
	lines   []string
	anchors int // around the node that is being built
}

var standardTags = []string{"", "!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!map", "!!seq", "!!merge"}

func (b *builder) build(n *yaml.Node, path string) *value {
	n = unwrap(n)
	if n.Anchor != "" {
		b.anchors++
		defer func() { b.anchors-- }()
	}
	v := &value{position: position{b.file, n.Line}, path: path, kind: brokenKind}
	switch {
	case b.hopeless():
	case n.Kind == yaml.AliasNode:
		v = b.build(n.Alias, path)
		v.line = n.Line
	case !slices.Contains(standardTags, n.Tag):
		tag := quote(n.Tag)
		if lower := strings.ToLower(path); strings.Contains(lower, ".headers.") || strings.HasPrefix(lower, "notify") {
			tag = "the value" // which may be a secret
		}
		b.fail(v, `put quotes around a value that starts with "!"`, "YAML reads %s as a tag, and vipd has none", tag)
	case n.Kind == yaml.SequenceNode:
		v.kind, v.items = listKind, make([]*value, 0, len(n.Content))
		for i, item := range n.Content {
			v.items = append(v.items, b.build(item, path))
			b.release(n.Content[i : i+1])
		}
	case n.Kind == yaml.MappingNode:
		b.buildMap(v, n)
	default:
		b.buildScalar(v, n)
	}
	return v
}

// release lets the collector have nodes that are built, unless an alias may come back to them.
func (b *builder) release(nodes []*yaml.Node) {
	if b.anchors == 0 {
		clear(nodes)
	}
}

var curlyQuoted = regexp.MustCompile(`^[` + curlyQuotes + `]([^` + curlyQuotes + `]*)[` + curlyQuotes + `]$`)

func (b *builder) buildScalar(v *value, n *yaml.Node) {
	v.text, v.null = n.Value, n.Tag == "!!null"
	if strings.ContainsFunc(v.text, isMask) {
		v.text = unmask.Replace(v.text)
	}
	plain := n.Style == 0
	if plain && strings.ContainsAny(v.text, curlyQuotes) {
		v.text = curlyQuoted.ReplaceAllString(v.text, "$1")
	}
	switch {
	case strings.ContainsRune(v.text, '\uFFFD'):
		b.fail(v, hintEncoding, "this value is not valid UTF-8")
	case plain && strings.ContainsAny(v.text, curlyQuotes):
		b.fail(v, hintCurly, "this value has curly quotes")
	case plain && strings.HasSuffix(v.text, ","):
		b.fail(v, "delete it", "there is a stray comma after the value")
	case plain && b.swallowsEntry(n):
		b.fail(v, "line up the dashes of a list", "the next line is indented too far, so YAML joins it to this value")
	default:
		v.kind = scalarKind
	}
}

// swallowsEntry reports whether a plain scalar continues into a line that looks like a list entry.
func (b *builder) swallowsEntry(n *yaml.Node) bool {
	return strings.Contains(n.Value, " - ") && n.Line >= 1 && n.Line < len(b.lines) &&
		strings.HasPrefix(strings.TrimSpace(b.lines[n.Line]), "- ") && !strings.Contains(b.lines[n.Line-1], n.Value)
}

func (b *builder) buildMap(v *value, n *yaml.Node) {
	v.kind = mapKind
	seen := make(map[string]*value, len(n.Content)/2)
	var inherited []*value
	for pair := range slices.Chunk(n.Content, 2) {
		if pair[0].Tag == "!!merge" {
			from := b.build(pair[1], v.path)
			for _, m := range from.entries() {
				if m.kind == mapKind {
					inherited = append(inherited, m.items...)
				} else if m.kind != brokenKind {
					b.fail(m, "write <<: *name", `"<<" can only merge a map`)
				}
			}
			continue
		}
		key := b.build(pair[0], v.path)
		if key.kind != scalarKind {
			if key.kind != brokenKind {
				b.fail(key, hintTemplate, "a list or a map stands where a key should, as in {{ name }}")
			}
			v.kind = brokenKind
			continue
		}
		item := b.build(pair[1], childPath(v.path, key.text))
		item.key, item.position = key.text, key.position
		b.release(pair)
		if first := seen[v.fold(item.key)]; first != nil {
			b.fail(item, "keep one, or join the two", "repeated key, first on line %d", first.line)
			continue
		}
		seen[v.fold(item.key)] = item
		v.items = append(v.items, item)
	}
	for _, item := range inherited {
		if seen[v.fold(item.key)] == nil {
			seen[v.fold(item.key)] = item
			v.items = append(v.items, item)
		}
	}
}

var plainKey = regexp.MustCompile(`^[\w./-]+$`)

func childPath(parent, key string) string {
	if len(key) > 64 || !plainKey.MatchString(key) || hideKeys(key) != key {
		key = quote(key)
	}
	if parent == "" {
		return key
	}
	return parent + "." + key
}

// fold returns the form in which the map v compares keys. Letter case matters only in labels.
func (v *value) fold(key string) string {
	if path := strings.ToLower(v.path); path == "node.labels" || strings.HasSuffix(path, ".selector") && path != "groups.selector" {
		return key
	}
	return strings.ToLower(key)
}

// entries lets one value stand for a list of one.
func (v *value) entries() []*value {
	switch {
	case v == nil:
		return nil
	case v.kind == listKind:
		return v.items
	}
	return []*value{v}
}

// merge lays over on base. Maps merge key by key, and anything else replaces.
func merge(base, over *value) *value {
	if base == nil || base.kind != mapKind || over.kind != mapKind {
		return over
	}
	index := map[string]int{}
	for i, item := range base.items {
		index[base.fold(item.key)] = i
	}
	for _, item := range over.items {
		if i, ok := index[base.fold(item.key)]; ok {
			base.items[i] = merge(base.items[i], item)
		} else {
			base.items = append(base.items, item)
		}
	}
	return base
}
