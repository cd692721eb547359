package daemon

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"vipd/election"
	"vipd/internal/control"
)

func (d *daemon) handle(ctx context.Context, req control.Request, update func(control.Update)) (any, error) {
	switch req.Command {
	case control.GetStatus:
		return d.status(ctx)
	case control.Reload:
		return d.reload(ctx, req.DryRun)
	case control.Events:
		if req.Follow {
			d.journal.follow(ctx, update)
			return nil, errEnding
		}
		events, _, _ := d.journal.since(0)
		return events, nil
	}
	s := d.session.Load()
	if s == nil {
		return nil, fmt.Errorf("this host is not in the cluster now: %w", cmp.Or(d.notes.get(noteBind), errStarting))
	}
	switch req.Command {
	case control.Explain:
		p, err := s.picture(ctx)
		if err != nil {
			return nil, err
		}
		return explain(p, req.Target)
	case control.Drain, control.Resume, control.MoveTo, control.Rebalance:
		return s.operate(ctx, req, func(done, total int) {
			update(control.Update{Progress: &control.Progress{Done: done, Total: total}})
		})
	}
	return nil, fmt.Errorf("the running daemon (%s) has no command %q; restart it after an upgrade", d.Release, req.Command)
}

// current is the session's picture or, with no session, one of the file alone.
func (d *daemon) current(ctx context.Context) (*session, *picture, error) {
	if s := d.session.Load(); s != nil {
		p, err := s.picture(ctx)
		return s, p, err
	}
	p := &picture{cfg: d.cfg.Load()}
	node := p.cfg.Node
	p.Members = []election.MemberView{{State: election.Alive,
		Record: &election.Record{Name: node.Name, Roles: node.Roles, Labels: node.Labels, Release: d.Release, Phase: election.Starting}}}
	for _, g := range p.cfg.Groups {
		view := election.GroupView{Name: g.Name, Mode: election.Mode(g.Mode)}
		for _, a := range g.Addresses {
			view.Addresses = append(view.Addresses, election.AddressView{Addr: a.Addr, Holder: -1})
		}
		p.Groups = append(p.Groups, view)
	}
	return nil, p, nil
}

func (d *daemon) status(ctx context.Context) (control.Status, error) {
	s, p, err := d.current(ctx)
	if err != nil {
		return control.Status{}, err
	}
	st := control.Status{Node: p.self().Name, Cluster: p.cfg.Cluster.Name, Groups: []control.Group{}}
	holds := make([]int, len(p.Members))
	for i := range p.Groups {
		st.Groups = append(st.Groups, groupStatus(p, i, holds))
	}
	for i, m := range p.Members {
		r := m.Record
		if r == nil {
			continue // a peer that has never answered is a warning, not a member
		}
		member := control.Member{Name: r.Name, Address: m.ID.Addr(), Port: m.ID.Port(), State: m.State,
			Roles: append([]string{}, r.Roles...), Labels: map[string]string{}, Drained: r.Drained, Version: r.Release, Holds: holds[i]}
		maps.Copy(member.Labels, r.Labels)
		st.Members = append(st.Members, member)
	}
	slices.SortFunc(st.Members, func(a, b control.Member) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), a.Address.Compare(b.Address))
	})
	st.Warnings = append([]string{}, d.ownWarnings(p)...)
	if s != nil {
		st.Warnings = slices.Concat(st.Warnings, memberWarnings(p, s.gossip.Troubles()), differences(p),
			addressWarnings(p), groupWarnings(p, st.Groups))
		st.Warnings = append([]string{}, st.Warnings...)
	}
	d.ports.status(&st)
	return st, nil
}

func groupStatus(p *picture, index int, holds []int) control.Group {
	g := p.Groups[index]
	out := control.Group{Name: g.Name, Mode: g.Mode, Addresses: []control.Address{}, Candidates: []string{}, Waiting: []string{}}
	has := map[int]bool{}
	for _, a := range p.addresses(index) {
		entry := control.Address{Address: a.Addr}
		if a.Holder >= 0 {
			entry.Holder, entry.Since, entry.Cause = nullable(p.name(a.Holder)), p.since(a), a.Cause
			holds[a.Holder]++
			has[a.Holder] = true
		}
		out.Addresses = append(out.Addresses, entry)
	}
	for i := range p.Members {
		r := p.standing(i, g.Name)
		if r == nil || r.Tier >= election.Barred || g.Mode == election.OwnHost && !p.serves(i, g.Name) {
			continue
		}
		out.Candidates = append(out.Candidates, p.name(i))
		if g.Mode == election.PerNode && !has[i] && p.serves(i, g.Name) {
			out.Waiting = append(out.Waiting, p.name(i))
		}
	}
	slices.Sort(out.Candidates)
	slices.Sort(out.Waiting)
	return out
}
