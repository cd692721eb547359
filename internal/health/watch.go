// Package health runs checks, and turns their runs into steady verdicts.
package health

import (
	"context"
	"errors"
	"fmt"
	"time"

	"vipd/internal/config"
	"vipd/internal/proc"
)

const (
	// maxDetail bounds a cause, which travels in gossip records.
	maxDetail = 200
	// windDown is how long a run may take to return once its time is up.
	windDown = 250 * time.Millisecond
)

// Result is a check's verdict.
type Result struct {
	Healthy bool
	Detail  string // why it failed: one short, printable line
}

// Watch runs the check at once and then every interval, until ctx ends. It
// calls report with the first verdict and with each change.
//
// Until the first verdict the check is pending: one pass makes it healthy, and
// Fall failures in a row make it failed. After that, Rise and Fall apply.
func Watch(ctx context.Context, check config.Check, report func(Result)) {
	watch(ctx, check, newProbe(ctx, check), report)
}

func watch(ctx context.Context, check config.Check, p probe, report func(Result)) {
	ticker := time.NewTicker(check.Interval)
	defer ticker.Stop()
	r := runner{probe: p, timeout: check.Timeout}
	verdict, streak := Pending, 0
	for {
		err := r.run(ctx)
		if ctx.Err() != nil {
			return
		}
		seen, need := Failing, check.Fall
		if err == nil {
			seen, need = Passing, check.Rise
			if verdict == Pending {
				need = 1
			}
		}
		if seen == verdict {
			streak = 0
		} else if streak++; streak >= need {
			verdict, streak = seen, 0
			report(result(err))
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func result(err error) Result {
	if err == nil {
		return Result{Healthy: true}
	}
	return Result{Detail: proc.Line(err.Error(), maxDetail)}
}

// runner keeps a probe to its time limit. Some waits cannot be interrupted,
// such as a read from a dead NFS server. Such a run counts as failed, and no
// other starts until it has returned, so that they cannot pile up.
type runner struct {
	probe   probe
	timeout time.Duration
	stuck   chan error // the run that has not returned, or nil
}

func (r *runner) run(ctx context.Context) error {
	if r.stuck != nil {
		select {
		case <-r.stuck: //nolint:errcheck // that run has already counted as failed
			r.stuck = nil
		default:
			return errors.New("an earlier run is stuck and cannot be ended")
		}
	}
	late := fmt.Errorf("timed out after %s", r.timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, r.timeout, late)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- r.probe(ctx) }()

	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		select {
		case err = <-done:
		case <-time.After(windDown):
			r.stuck = done
			return late
		}
	}
	// A socket's deadline can pass just before the context's does.
	if deadline, _ := ctx.Deadline(); err != nil && !errors.Is(err, late) && !time.Now().Before(deadline) {
		return late
	}
	return err
}
