package daemon

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"sync"
	"time"

	"vipd/internal/explain"
	"vipd/internal/kube"
	"vipd/internal/problem"
	"vipd/internal/state"
)

// companionPatience is how long vipd-kube may go without a call. It makes two a second.
const companionPatience = 3 * time.Second

// companion is the daemon's side of vipd-kube. It passes what it is told to the election,
// and stores it. When the calls stop, nothing changes.
type companion struct {
	dir      string
	run      uint64
	inputs   *inputs
	problems *problem.Board

	// factsMu is held while the facts are replaced and stored.
	factsMu sync.Mutex

	mu       sync.Mutex
	calledAt time.Time
	troubles []string
}

func newCompanion(dir string, in *inputs, problems *problem.Board) *companion {
	facts, err := state.LoadFacts(dir)
	problems.Set(problem.KubernetesNotStored, err)
	in.kube.Store(&facts)
	return &companion{dir: dir, run: rand.Uint64(), inputs: in, problems: problems, calledAt: time.Now()}
}

func (c *companion) hear(report kube.Report) {
	c.mu.Lock()
	c.calledAt, c.troubles = time.Now(), report.Troubles
	c.mu.Unlock()

	c.factsMu.Lock()
	defer c.factsMu.Unlock()
	old := c.inputs.kube.Load()
	next := old.After(report)
	changed := !reflect.DeepEqual(next, *old)
	if changed {
		c.inputs.kube.Store(&next)
		c.inputs.wakeLoop()
	}
	unsaved := next.Node.Name != "" && c.problems.Err(problem.KubernetesNotStored) != nil
	if changed || unsaved {
		c.problems.Set(problem.KubernetesNotStored, state.SaveFacts(c.dir, next))
	}
}

func (c *companion) state() explain.Companion {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.calledAt) > companionPatience {
		return explain.Companion{Missing: true}
	}
	return explain.Companion{Troubles: c.troubles}
}

// answerCompanion takes a report, and replies with the pools. s may be nil.
func (d *daemon) answerCompanion(ctx context.Context, s *session, report *kube.Report) (kube.Reply, error) {
	if report == nil {
		return kube.Reply{}, errors.New("the request has no report")
	}
	d.companion.hear(*report)
	cfg := d.inputs.cfg.Load()
	reply := kube.Reply{Run: d.companion.run, Settings: fmt.Sprint(cfg.Kubernetes, cfg.LogLevel)}
	if s == nil {
		return reply, nil
	}
	snap, err := s.Current(ctx)
	if err != nil {
		return reply, err
	}
	reply.Cluster = explain.Pools(snap)
	return reply, nil
}
