package daemon

import (
	"context"
	"fmt"
	"strings"

	"vipd/internal/balance"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/fence"
	"vipd/internal/problem"
	"vipd/internal/prose"
)

// failedReload is the problem that status shows.
type failedReload struct{ cause error }

func (f failedReload) Error() string {
	first, _, _ := strings.Cut(f.cause.Error(), "\n")
	return "the last reload failed, so the earlier settings are in use: " + first
}

func (f failedReload) Unwrap() error { return f.cause }

// reload applies the file's differences. A bad file changes nothing.
func (d *daemon) reload(ctx context.Context, dryRun bool) (control.Reloaded, error) {
	d.reloadMu.Lock()
	defer d.reloadMu.Unlock()
	if !dryRun && d.inputs.wanted() == keepRunning {
		d.notifier.Reloading()
		defer d.notifier.Ready()
	}
	defer d.tidy.Reset(tidyAfter)
	old := d.inputs.cfg.Load()
	next, changes, err := d.load(old)
	if err != nil {
		if !dryRun {
			d.problems.Set(problem.ReloadFailed, failedReload{err})
			d.journal.ReloadFailed(err)
			d.notify.Changed()
			d.log.Error("reload failed; nothing changed", "error", err)
		}
		return control.Reloaded{}, err
	}
	stepWarnings := config.ReloadWarnings(old, next)
	result := control.Reloaded{Applied: !dryRun, Changes: changes, Warnings: append([]string{}, next.Warnings...)}
	result.Warnings = append(result.Warnings, stepWarnings...)
	if dryRun {
		return result, nil
	}

	var waiting []string
	for _, c := range changes {
		if c.NeedsRestart {
			waiting = append(waiting, c.Key)
		}
		d.log.Info("reload", "change", c.Text, "needs_restart", c.NeedsRestart)
	}
	for _, warning := range stepWarnings {
		d.log.Warn(warning)
	}
	d.problems.Set(problem.ReloadFailed, nil)
	d.problems.Set(problem.RestartNeeded, nil)
	if waiting != nil {
		d.problems.Set(problem.RestartNeeded, fmt.Errorf("a restart is needed to apply %s", prose.List(waiting)))
	}
	d.journal.Reloaded(changes)
	if s := d.session.Load(); s != nil {
		s.awaitLinks(next)
	}
	d.use(next)
	d.log.Info("reloaded", "changes", len(changes))
	if s := d.session.Load(); s != nil {
		if err := s.gossip.SetKeys(next.Cluster.Keys); err != nil {
			return result, err
		}
		// Return only once the election has the new file.
		for applied := false; !applied; {
			if err := s.call(ctx, func() { applied = s.applied == next }); err != nil {
				return result, err
			}
		}
	}
	return result, nil
}

// load reads the file, and keeps the running values of what needs a restart.
func (d *daemon) load(old *config.Config) (*config.Config, []config.Change, error) {
	next, err := config.LoadSecure(d.opts.Config)
	if err == nil {
		err = config.CheckCutOff(old, next)
	}
	if err != nil {
		return nil, nil, err
	}
	changes := append([]config.Change{}, config.Diff(old, next)...)
	// A file that this kernel cannot do would fail the next start, so it fails now.
	if err := balance.Admit(next); err != nil {
		return nil, nil, err
	}
	if err := fence.Admit(next); err != nil {
		return nil, nil, err
	}
	newEngine := next.Balancer.Engine != old.Balancer.Engine
	config.KeepRunning(old, next)
	if newEngine { // the running engine must do it too
		if err := balance.Admit(next); err != nil {
			return nil, nil, fmt.Errorf("%w\n  The change of balancer.engine needs a restart", err)
		}
	}
	return next, changes, nil
}
