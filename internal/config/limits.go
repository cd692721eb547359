package config

import (
	"fmt"

	"go.yaml.in/yaml/v4"
)

// Anchors may not expand a file beyond these limits.
const (
	maxValues   = 500_000
	maxExpanded = 4 * maxBytes
	maxDepth    = 32
	// maxValuesInAll is for the file and its drop-ins together. Only aliases can pass it.
	maxValuesInAll = maxBytes
)

// expansion is the size of a file with its aliases expanded.
type expansion struct{ values, bytes int }

// withinLimits measures a file before anything is built from it.
func (r *report) withinLimits(file string, root *yaml.Node) bool {
	const hint = "look for anchors that repeat one another or contain themselves"
	var size expansion
	over := size.add(root, 0)
	r.values += size.values
	switch {
	case over != nil:
		r.add(position{file, over.Line}, fmt.Sprintf("with its aliases expanded, the file passes the limit of %d values, %d MiB or %d levels",
			maxValues, maxExpanded>>20, maxDepth), hint)
	case r.values > maxValuesInAll:
		r.add(position{file: file}, fmt.Sprintf("with their aliases expanded, the files together pass the limit of %d values", maxValuesInAll), hint)
	default:
		return true
	}
	return false
}

// add returns the first node that passes a limit, or nil.
func (e *expansion) add(n *yaml.Node, depth int) *yaml.Node {
	n = unwrap(n)
	e.values++
	e.bytes += len(n.Value)
	tooLarge := e.values > maxValues || e.bytes > maxExpanded
	if tooLarge || depth > maxDepth {
		return n
	}
	if n.Kind == yaml.AliasNode {
		return e.add(n.Alias, depth+1)
	}
	for i, child := range n.Content {
		if isMergeKey := n.Kind == yaml.MappingNode && i%2 == 0 && child.Tag == "!!merge"; isMergeKey {
			continue
		}
		if over := e.add(child, depth+1); over != nil {
			return over
		}
	}
	return nil
}
