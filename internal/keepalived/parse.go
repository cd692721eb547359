package keepalived

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A node is a statement: a keyword, its values, and perhaps a block.
type node struct {
	at    Place
	words []string
	body  []*node
	block bool
	used  bool // carried over, or already reported

	order int                // within its block
	byKey map[string][]*node // body, so that a search does not depend on its length
}

func (n *node) key() string { return n.arg(0) }

func (n *node) arg(i int) string {
	if n == nil || i >= len(n.words) {
		return ""
	}
	return n.words[i]
}

func (n *node) String() string { return strings.Join(n.words, " ") }

// named returns the statements of n's block that have the keyword, and marks them used.
func (n *node) named(key string) []*node {
	if n == nil {
		return nil
	}
	found := n.byKey[key]
	if len(found) > 0 && !found[0].used {
		for _, child := range found {
			child.used = true
		}
	}
	return found
}

// all is named for several keywords.
func (n *node) all(keys ...string) (found []*node) {
	for _, key := range keys {
		found = append(found, n.named(key)...)
	}
	slices.SortFunc(found, func(a, b *node) int { return a.order - b.order })
	return found
}

// last returns the statement that keepalived would obey, or nil.
func (n *node) last(keys ...string) (last *node) {
	for _, key := range keys {
		if found := n.named(key); len(found) > 0 && (last == nil || found[len(found)-1].order > last.order) {
			last = found[len(found)-1]
		}
	}
	return last
}

// isOff reports whether a statement turns its setting off.
func (n *node) isOff() bool { return offWords[n.arg(1)] }

var offWords = set("off false no")

// items returns the lines of the list blocks that have one of the keywords.
func (n *node) items(keys ...string) (lines []*node) {
	for _, list := range n.all(keys...) {
		if len(list.words) > 1 { // written without braces
			lines = append(lines, &node{at: list.at, words: list.words[1:]})
		}
		lines = append(lines, list.body...)
	}
	return lines
}

// A parser builds the tree from expanded lines. It corrects what people get wrong
// with braces, as keepalived mostly lets them.
type parser struct {
	*importer
	stack  []*node // the root, then the open blocks
	repair bool    // without it, braces that do not match are errUnbalanced
}

var errUnbalanced = errors.New("the braces do not match")

// token matches a brace, a quoted string or a word. Template markers, such as
// ${NAME} and {{ name }}, stay within their word.
var token = pattern(`"(?:\\.|[^"\\])*"?|'[^']*'|(?:\$\{\w*\}|\{\{[^{}]*\}\}|\{%[^{}]*%\}|[^ {}"])+|[{}]`)

func (p *parser) top() *node { return p.stack[len(p.stack)-1] }

// password matches a line that has only a password, whose braces are not syntax.
var password = pattern(`^auth_pass +[^ ]+$`)

func (p *parser) line(text string, at Place) error {
	if p.top().key() == "authentication" && password().MatchString(text) {
		text = "auth_pass"
	}
	var current *node
	inline := false // after a brace, a line may hold several statements
	for _, word := range token().FindAllString(text, -1) {
		if err := p.spend(at, 0); err != nil {
			return err
		}
		switch word {
		case "{":
			if len(p.stack) > maxDepth {
				return fmt.Errorf("%s: blocks nest too deeply", at)
			}
			p.open(at)
			current, inline = nil, true
		case "}":
			switch {
			case len(p.stack) > 1:
				p.stack = p.stack[:len(p.stack)-1]
			case !p.repair:
				return errUnbalanced
			default:
				p.notes.add(LeftOut, at, "}", "This brace closes nothing. If a block above ends too early, fix it and import again.")
			}
			current, inline = nil, true
		default:
			if quote := word[:1]; quote == `"` || quote == "'" && len(word) > 1 && strings.HasSuffix(word, "'") {
				word = strings.TrimSuffix(word[1:], quote)
			} else if word = trimPunctuation(current, word); word == "" {
				continue
			} else if inline && current != nil && !listBlocks[p.top().key()] && startsStatement(current, word) {
				current = nil
			}
			if current == nil {
				current = p.statement(word, at)
			} else {
				current.words = append(current.words, word)
			}
		}
	}
	return nil
}

// trimPunctuation drops what people end a word with out of habit. A semicolon
// after a notify command stays, so that the next word is not taken for a user.
func trimPunctuation(current *node, word string) string {
	if word == ";" && strings.HasPrefix(current.key(), "notify") {
		return word
	}
	return strings.TrimRight(word, ";,")
}

// startsStatement decides where a statement ends within a one-line block.
func startsStatement(current *node, word string) bool {
	return isKeyword(word) && (len(current.words) > 1 || !takesName[current.key()])
}

func (p *parser) statement(key string, at Place) *node {
	if topBlocks[key] && p.repair {
		p.closeAll()
	} else if p.top().key() == "authentication" && isKeyword(key) && !strings.HasPrefix(key, "auth_") {
		p.stack = p.stack[:len(p.stack)-1] // its closing brace was read as the password's end
	}
	block := p.top()
	n := &node{at: at, words: []string{key}, order: len(block.body)}
	if block.byKey == nil {
		block.byKey = map[string][]*node{}
	}
	block.body, block.byKey[key] = append(block.body, n), append(block.byKey[key], n)
	return n
}

// open starts the block of the latest statement, which may be a line above.
func (p *parser) open(at Place) {
	body := p.top().body
	if len(body) == 0 || body[len(body)-1].block {
		p.statement("{", at)
		body = p.top().body
	}
	n := body[len(body)-1]
	n.block = true
	p.stack = append(p.stack, n)
}

func (p *parser) closeAll() {
	if len(p.stack) > 1 {
		p.notes.add(ToDo, p.stack[1].at, p.stack[1].String(),
			"A closing brace is missing, or the file is cut off. Check that all of this block was imported.")
	}
	p.stack = p.stack[:1]
}

type sourceLine struct {
	text string
	at   Place
}

// parse reads a file as the given host would. Braces that match are taken as they are.
func (im *importer) parse(f File, host string) (*node, error) {
	var lines []sourceLine
	e := &expander{importer: im, host: host, vars: map[string]string{}, emit: func(text string, at Place) {
		lines = append(lines, sourceLine{text, at})
	}}
	if err := e.file(f, 0); err != nil {
		return nil, err
	}
	if root, err := (&parser{importer: im}).tree(lines); err == nil {
		return root, nil
	}
	return (&parser{importer: im, repair: true}).tree(lines)
}

func (p *parser) tree(lines []sourceLine) (*node, error) {
	p.stack = []*node{{}}
	for _, l := range lines {
		if err := p.line(l.text, l.at); err != nil {
			return nil, err
		}
	}
	if len(p.stack) > 1 && !p.repair {
		return nil, errUnbalanced
	}
	p.closeAll()
	return p.stack[0], nil
}
