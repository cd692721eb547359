package daemon

import (
	"slices"
	"sync"
)

// note names something of this host's own that can be wrong.
type note int

const (
	noteBind note = iota
	noteLinks
	noteWire
	noteReload
	noteRestart
	noteStateRead
	noteStateWrite
	noteEgress
	noteMetrics
	noteCount
)

// notes holds what is wrong now, for status. It is safe for concurrent use.
type notes struct {
	mu   sync.Mutex
	errs [noteCount]error
}

func (n *notes) set(which note, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.errs[which] = err
}

func (n *notes) get(which note) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.errs[which]
}

func (n *notes) sentences() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var out []string
	for _, err := range n.errs {
		if err != nil {
			out = append(out, sentence(err.Error()))
		}
	}
	return slices.Compact(out)
}
