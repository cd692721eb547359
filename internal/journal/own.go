package journal

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/health"
)

// This file has the events that only this host can know of.

// Configure gives it the file, and the groups that have checks here.
func (j *Journal) Configure(cfg *config.Config, checks map[string][]config.Check) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.cfg = cfg
	maps.DeleteFunc(j.checks, func(group string, _ health.State) bool { return checks[group] == nil })
}

// own shares an event. Its text follows this host's name.
func (j *Journal) own(e control.Event, format string, args ...any) {
	e.Node = j.config().Node.Name
	e.Time, e.Text = time.Now(), e.Node+": "+fmt.Sprintf(format, args...)
	j.history.Share(e)
}

// Started notes that the daemon has started.
func (j *Journal) Started(release string) {
	j.own(control.Event{Kind: control.MemberEvent, State: control.Started}, "started, version %s", release)
}

// Ending notes that the daemon is Restarting or Stopping.
func (j *Journal) Ending(how control.EventState) {
	j.own(control.Event{Kind: control.MemberEvent, State: how}, "%s", how)
}

// Checked notes what has changed in the state of a group's checks.
func (j *Journal) Checked(group string, now health.State) {
	j.mu.Lock()
	before := j.checks[group]
	j.checks[group] = now
	j.mu.Unlock()
	passing := control.Event{Kind: control.CheckEvent, Group: group, State: control.Passing}
	failing := control.Event{Kind: control.CheckEvent, Group: group, State: control.Failing}
	switch now.Verdict {
	case before.Verdict:
	case health.Failing:
		j.own(failing, "the checks of %s fail: %s", group, now.Detail)
	case health.Passing:
		j.own(passing, "the checks of %s pass", group)
	}
	switch {
	case now.Service.Verdict == before.Service.Verdict:
	case now.Service.Verdict == health.Failing:
		j.own(failing, "the holder's checks of %s fail: %s", group, now.Service.Detail)
	case now.Service.Verdict == health.Passing && before.Service.Verdict == health.Failing:
		j.own(passing, "the holder's checks of %s pass", group)
	}
	switch now.Penalty.Weight {
	case before.Penalty.Weight:
	case 0:
		j.own(passing, "the weighted checks of %s pass", group)
	default:
		j.own(failing, "checks of %s with a weight of %d fail: %s", group, now.Penalty.Weight, now.Penalty.Detail)
	}
}

// Reloaded notes a reload, with what it changed.
func (j *Journal) Reloaded(changes []config.Change) {
	texts := make([]string, len(changes))
	for i, c := range changes {
		texts[i] = c.Text
	}
	if len(texts) == 0 {
		texts = []string{"nothing changes"}
	}
	j.own(control.Event{Kind: control.ReloadEvent}, "reloaded: %s", strings.Join(texts, "; "))
}

// ReloadFailed notes a reload that changed nothing.
func (j *Journal) ReloadFailed(err error) {
	j.own(control.Event{Kind: control.ReloadEvent, State: control.Failed}, "%s", FailedReload(err))
}

// FailedReload tells of a reload's error in words that may leave this host. They give the
// place and not the cause, which can quote a key or a token that was typed in the wrong place.
func FailedReload(err error) string {
	var place string
	if inFile, ok := errors.AsType[*config.Error](err); ok {
		place = " at " + inFile.Place()
	}
	return "reload failed" + place + "; that host's log says why"
}

// Command notes an operator's command, ahead of the moves that it causes.
func (j *Journal) Command(req control.Request) {
	j.own(control.Event{Kind: control.CommandEvent}, "%s", commandLine(req))
}

// CommandFailed notes that a command was refused, or did not finish.
func (j *Journal) CommandFailed(req control.Request, err error) {
	cause, _, _ := strings.Cut(err.Error(), "\n") // advice follows
	j.own(control.Event{Kind: control.CommandEvent, State: control.Failed}, "%s failed: %s", commandLine(req), cause)
}

func commandLine(req control.Request) string {
	words := []string{"vipd", string(req.Command)}
	if req.Target != "" {
		words = append(words, req.Target)
	}
	if req.To != "" {
		words = append(words, "--to", req.To)
	}
	if req.Force {
		words = append(words, "--force")
	}
	return strings.Join(words, " ")
}
