package knock

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func echoFrom(ctx context.Context, h *lab.Host, to netip.Addr, wait time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return h.Do(func() error { return echo(ctx, to) })
}

// Heartbeats are echoes too, so answers from other hosts arrive all the time.
func TestAnotherHostsAnswerIsNoSignOfLife(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		asker, alive, gone := l.Host("asker"), l.Host("alive"), l.Addr(10)
		if err := echoFrom(t.Context(), asker, alive.Addr(), lab.Patience); err != nil {
			t.Fatalf("a host that is alive: %v", err)
		}
		ctx, stop := context.WithTimeout(t.Context(), lab.Patience)
		var heartbeats sync.WaitGroup
		defer heartbeats.Wait()
		defer stop()
		var answers atomic.Int64
		heartbeats.Go(func() {
			for ctx.Err() == nil {
				if echoFrom(ctx, asker, alive.Addr(), time.Second) == nil {
					answers.Add(1)
				}
			}
		})
		const enough = 200
		for try := 0; try < enough || answers.Load() < enough; try++ {
			if echoFrom(ctx, asker, gone, time.Millisecond) == nil {
				t.Fatalf("try %d: a host that is gone has answered", try)
			}
			if ctx.Err() != nil {
				t.Fatalf("only %d tries were made, beside %d answers", try, answers.Load())
			}
		}
	})
}
