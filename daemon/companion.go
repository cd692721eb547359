package daemon

import (
	"context"
	"errors"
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
	unsaved  chan struct{} // has a signal when the facts are to be stored

	mu       sync.Mutex
	newest   time.Duration // of the reports
	calledAt time.Time
	troubles []string
}

func newCompanion(dir string, in *inputs, problems *problem.Board) *companion {
	facts, err := state.LoadFacts(dir)
	problems.Set(problem.KubernetesNotStored, err)
	in.kube.Store(&facts)
	return &companion{dir: dir, run: rand.Uint64(), inputs: in, problems: problems, unsaved: make(chan struct{}, 1), calledAt: time.Now()}
}

func (c *companion) hear(report kube.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if report.Sent < c.newest {
		return
	}
	c.newest, c.calledAt, c.troubles = report.Sent, time.Now(), report.Troubles
	old := c.inputs.kube.Load()
	next := old.After(report)
	if !reflect.DeepEqual(next, *old) {
		c.inputs.kube.Store(&next)
		c.inputs.wakeLoop()
		signal(c.unsaved)
	} else if next.Node.Name != "" && c.problems.Err(problem.KubernetesNotStored) != nil {
		signal(c.unsaved)
	}
}

// store runs beside the calls, so that a slow disk delays no move.
func (c *companion) store(ctx context.Context) error {
	save := func() { c.problems.Set(problem.KubernetesNotStored, state.SaveFacts(c.dir, *c.inputs.kube.Load())) }
	for {
		select {
		case <-c.unsaved:
			save()
		case <-ctx.Done():
			if len(c.unsaved) > 0 {
				save()
			}
			return nil
		}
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
	reply := kube.Reply{Run: d.companion.run, Settings: kube.SettingsOf(d.inputs.cfg.Load())}
	if s == nil {
		return reply, nil
	}
	snap, err := s.Current(ctx)
	if err != nil {
		return reply, err
	}
	reply.Cluster, reply.Conflict = explain.Pools(snap)
	return reply, nil
}
