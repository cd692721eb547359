package config

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Hosts picks hosts. A host must match every part that is set, so the zero
// value matches any host.
type Hosts struct {
	Roles    []string // one of these, in any letter case
	Nodes    []string // one of these names or globs, in any letter case
	Selector Selector
}

// Match reports whether n is one of the hosts.
func (h Hosts) Match(n Node) bool {
	return h.matchRole(n.Roles) && h.matchName(n.Name) && h.Selector.Match(n.Labels)
}

// Explain returns "" if n matches, and otherwise a short phrase that names the
// role, name or label that rules it out.
func (h Hosts) Explain(n Node) string {
	switch {
	case !h.matchRole(n.Roles) && len(n.Roles) == 0:
		return "has no role, needs " + joinWords(h.Roles, "or")
	case !h.matchRole(n.Roles):
		return fmt.Sprintf("role is %s, not %s", joinWords(n.Roles, "and"), joinWords(h.Roles, "or"))
	case !h.matchName(n.Name):
		return fmt.Sprintf("name is %s, not %s", n.Name, joinWords(h.Nodes, "or"))
	}
	return h.Selector.Explain(n.Labels)
}

// String describes the hosts. Order, repeats and spelling in the file do not
// change the text, so hosts can compare it.
func (h Hosts) String() string {
	var parts []string
	if len(h.Roles) > 0 {
		parts = append(parts, "role "+strings.Join(lowerSet(h.Roles), ","))
	}
	if len(h.Nodes) > 0 {
		parts = append(parts, "nodes "+strings.Join(lowerSet(h.Nodes), ","))
	}
	if len(h.Selector) > 0 {
		parts = append(parts, "selector "+h.Selector.String())
	}
	if len(parts) == 0 {
		return "any host"
	}
	return strings.Join(parts, "; ")
}

func (h Hosts) matchRole(roles []string) bool {
	for _, want := range h.Roles {
		for _, role := range roles {
			if strings.EqualFold(want, role) {
				return true
			}
		}
	}
	return len(h.Roles) == 0
}

func (h Hosts) matchName(name string) bool {
	return len(h.Nodes) == 0 || slices.ContainsFunc(h.Nodes, func(glob string) bool { return matchGlob(glob, name) })
}

// matchGlob ignores letter case, as host names do. Loading refuses a bad glob.
func matchGlob(glob, name string) bool {
	ok, err := path.Match(strings.ToLower(glob), strings.ToLower(name))
	return ok && err == nil
}

func sortedSet(words []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(words)))
}

func lowerSet(words []string) []string {
	var lower []string
	for _, w := range words {
		lower = append(lower, strings.ToLower(w))
	}
	return sortedSet(lower)
}

// joinWords writes "a", "a or b" or "a, b or c".
func joinWords(words []string, last string) string {
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:len(words)-1], ", ") + " " + last + " " + words[len(words)-1]
}
