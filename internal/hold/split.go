package hold

import (
	"slices"

	"vipd/election"
)

// Split parts a set by a test, and keeps the order. A part may be the set itself.
func Split(set []election.Binding, test func(election.Binding) bool) (yes, no []election.Binding) {
	if len(set) == 0 {
		return nil, nil
	}
	first := test(set[0])
	if mixed := slices.ContainsFunc(set, func(b election.Binding) bool { return test(b) != first }); !mixed && first {
		return slices.Clip(set), nil
	} else if !mixed {
		return nil, slices.Clip(set)
	}
	yes = make([]election.Binding, 0, len(set))
	for _, b := range set {
		if test(b) {
			yes = append(yes, b)
		} else {
			no = append(no, b)
		}
	}
	return yes, no
}
