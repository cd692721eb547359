package journal

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// EventOf returns a move as an event. now is when the election reported it, and cfg is the file in use.
func EventOf(m election.Move, cfg *config.Config, now time.Time) control.Event {
	e := control.Event{
		Time: now.Add(-m.Ago), Kind: control.MoveEvent, Node: cmp.Or(m.To, m.From), Group: m.Group,
		Addresses: slices.Collect(m.Addrs.All()), From: control.NameOrNull(m.From), To: control.NameOrNull(m.To),
		Cause: m.Cause, Seconds: m.Took.Seconds(), Anycast: isAnycast(m, cfg),
	}
	e.Text = Describe(e, prose.Rounded(m.Took).String(), prose.Addresses(m.Addrs))
	return e
}

// isAnycast reports whether a host joins or leaves the holders. A move with a partner is from another mode.
func isAnycast(m election.Move, cfg *config.Config) bool {
	alone := m.From == "" || m.To == ""
	return alone && slices.ContainsFunc(cfg.Groups, func(g config.Group) bool { return g.Name == m.Group && g.Mode == config.Anycast })
}

// EventOfChange returns what a host has inferred of an anycast holder.
func EventOfChange(c snapshot.AnycastChange, now time.Time) control.Event {
	e := control.Event{
		Time: now, Kind: control.MoveEvent, Node: c.Name, Group: c.Group,
		Addresses: slices.Collect(c.Addrs.All()), From: &c.Name, Cause: c.Cause, Anycast: true,
	}
	if c.Back {
		e.From, e.To = nil, &c.Name
	}
	if e.Text = Describe(e, "", prose.Addresses(c.Addrs)); c.Last {
		e.Text += "; no holder is left"
	}
	return e
}

// Describe puts a move in one line, given its duration and its addresses as text.
func Describe(e control.Event, took, addrs string) string {
	from, to := orNobody(nameOf(e.From)), orNobody(nameOf(e.To))
	switch {
	case !e.Anycast:
		return fmt.Sprintf("%s: %s -> %s (%s, %s) %s", e.Group, from, to, e.Cause, took, addrs)
	case e.To != nil:
		return fmt.Sprintf("%s: %s joins (%s) %s", e.Group, to, e.Cause, addrs)
	}
	return fmt.Sprintf("%s: %s leaves (%s) %s", e.Group, from, e.Cause, addrs)
}

func nameOf(host *string) string {
	if host == nil {
		return ""
	}
	return *host
}
