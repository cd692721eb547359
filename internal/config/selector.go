package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"vipd/internal/order"
)

// Selector picks hosts by label, as a Kubernetes label selector does. Every
// requirement must hold, so the zero value matches any host.
type Selector []Requirement

// Requirement is one term of a selector.
type Requirement struct {
	Key string
	// Values are the values that the label may have. With none, any value will do.
	Values []string
	// Not negates the term. As in Kubernetes, a host without the label then matches.
	Not bool
}

// Match reports whether labels meet every requirement.
func (s Selector) Match(labels map[string]string) bool {
	return !slices.ContainsFunc(s, func(r Requirement) bool { return !r.match(labels) })
}

// Explain returns "" on a match, and otherwise names the first label at fault.
func (s Selector) Explain(labels map[string]string) string {
	for _, r := range s {
		if r.match(labels) {
			continue
		}
		value, has := labels[r.Key]
		switch {
		case r.Not && len(r.Values) == 0:
			return fmt.Sprintf("has label %s, which the selector excludes", r.Key)
		case r.Not:
			return fmt.Sprintf("label %s is %s, which the selector excludes", r.Key, value)
		case len(r.Values) == 0:
			return "has no label " + r.Key
		case !has:
			return fmt.Sprintf("has no label %s, needs %s", r.Key, joinWords(r.Values, "or"))
		case value == "":
			value = "empty"
		}
		return fmt.Sprintf("label %s is %s, not %s", r.Key, value, joinWords(r.Values, "or"))
	}
	return ""
}

// String returns the selector in Kubernetes syntax, sorted and without repeats.
func (s Selector) String() string {
	terms := make([]string, len(s))
	for i, r := range s {
		terms[i] = r.String()
	}
	return strings.Join(sortedSet(terms), ",")
}

func (r Requirement) match(labels map[string]string) bool {
	value, has := labels[r.Key]
	return r.Not != (has && (len(r.Values) == 0 || slices.Contains(r.Values, value)))
}

// String returns the term in Kubernetes syntax.
func (r Requirement) String() string {
	values := sortedSet(r.Values)
	switch {
	case len(values) == 0 && r.Not:
		return "!" + r.Key
	case len(values) == 0:
		return r.Key
	case len(values) == 1 && r.Not:
		return r.Key + "!=" + values[0]
	case len(values) == 1:
		return r.Key + "=" + values[0]
	case r.Not:
		return r.Key + " notin (" + strings.Join(values, ",") + ")"
	}
	return r.Key + " in (" + strings.Join(values, ",") + ")"
}

var (
	setTerm   = regexp.MustCompile(`^([^\s()]+)\s+(?i:(in|notin))\s*\(([^()]*)\)$`)
	equalTerm = regexp.MustCompile(`^([^!=]*)(!=|==|=)(.*)$`)
)

// ParseSelector reads Kubernetes selector syntax: site=tor1,pool in (a,b),!spare.
func ParseSelector(text string) (Selector, error) {
	var s Selector
	for _, term := range splitTerms(text) {
		r, err := parseRequirement(strings.TrimSpace(term))
		if err != nil {
			return nil, err
		}
		s = append(s, r)
	}
	return s.sorted(), nil
}

func (s Selector) sorted() Selector {
	order.Sort(s, func(a, b Requirement) int { return strings.Compare(a.String(), b.String()) })
	return slices.CompactFunc(s, func(a, b Requirement) bool { return a.String() == b.String() })
}

// splitTerms cuts at the commas that are outside parentheses.
func splitTerms(text string) []string {
	var terms []string
	start, inside := 0, false
	for i, c := range text {
		switch {
		case c == '(' || c == ')':
			inside = c == '('
		case c == ',' && !inside:
			terms = append(terms, text[start:i])
			start = i + 1
		}
	}
	return append(terms, text[start:])
}

func parseRequirement(term string) (Requirement, error) {
	if term == "" {
		return Requirement{}, errors.New("a term is empty; look for a stray comma")
	}
	var r Requirement
	if m := setTerm.FindStringSubmatch(term); m != nil {
		r = Requirement{Key: m[1], Not: strings.EqualFold(m[2], "notin"), Values: strings.Split(m[3], ",")}
	} else if m := equalTerm.FindStringSubmatch(term); m != nil {
		r = Requirement{Key: m[1], Not: m[2] == "!=", Values: m[3:]}
	} else if r.Key, r.Not = strings.CutPrefix(term, "!"); strings.ContainsAny(strings.TrimSpace(r.Key), " ()") {
		return Requirement{}, fmt.Errorf("%s is not key=value, key!=value, key in (a,b), key notin (a,b), key or !key", quote(term))
	}
	return r.checked()
}

// checked trims and validates the key and values.
func (r Requirement) checked() (Requirement, error) {
	r.Key = strings.TrimSpace(r.Key)
	if err := labelKey.check(r.Key); err != nil {
		return Requirement{}, err
	}
	for i, v := range r.Values {
		r.Values[i] = strings.TrimSpace(v)
		if r.Values[i] == "" {
			// Most often a template's variable that was never set.
			return Requirement{}, fmt.Errorf("the value for label %s is empty", r.Key)
		}
		if err := labelValue.check(r.Values[i]); err != nil {
			return Requirement{}, err
		}
	}
	r.Values = sortedSet(r.Values)
	return r, nil
}
