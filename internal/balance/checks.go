package balance

import (
	"context"
	"log/slog"
	"maps"
	"sync"

	"vipd/internal/config"
	"vipd/internal/health"
)

// checker runs the backends' checks.
type checker struct {
	log     *slog.Logger
	changed func()
	running map[checkKey]context.CancelFunc
	tasks   sync.WaitGroup

	mu       sync.Mutex
	verdicts map[checkKey]health.Result
}

func newChecker(log *slog.Logger, changed func()) *checker {
	return &checker{log: log, changed: changed, running: map[checkKey]context.CancelFunc{}, verdicts: map[checkKey]health.Result{}}
}

// run starts and stops checks until just those wanted are running.
func (c *checker) run(ctx context.Context, want map[checkKey]*config.Check) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, stop := range c.running {
		if want[key] == nil {
			stop()
			delete(c.running, key)
			delete(c.verdicts, key)
		}
	}
	for key, check := range want {
		if c.running[key] != nil {
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		c.running[key] = stop
		c.tasks.Go(func() {
			health.Watch(ctx, health.Aim(*check, key.backend), func(r health.Result) { c.report(ctx, key, r) })
		})
	}
}

func (c *checker) report(ctx context.Context, key checkKey, r health.Result) {
	c.mu.Lock()
	if ctx.Err() != nil {
		c.mu.Unlock()
		return
	}
	_, known := c.verdicts[key]
	c.verdicts[key] = r
	c.mu.Unlock()
	c.changed()
	if !r.Healthy {
		c.log.Warn("backend is down", "backend", key.backend, "reason", r.Detail)
	} else if known {
		c.log.Info("backend is up", "backend", key.backend)
	}
}

func (c *checker) snapshot() map[checkKey]health.Result {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.verdicts)
}
