package daemon

import (
	"context"
	"iter"
	"time"

	"vipd/election"
	"vipd/internal/config"
)

const (
	// A picture in which nothing has changed still ages, so it is taken anew after this.
	pictureGood = 200 * time.Millisecond
	// Followers look again this often by themselves, and so retry what failed.
	followEvery = 10 * time.Second
)

// picture is a read-only snapshot of the loop's state, for everything outside it.
type picture struct {
	election.View
	cfg        *config.Config
	links      []election.LinkView
	memory     election.Memory
	counts     election.Counts
	at         time.Time
	generation uint64
}

// snapshot must be called by the loop, or while it does not run.
func (s *session) snapshot() *picture {
	p := &picture{
		View: s.machine.View(), cfg: s.applied, links: s.machine.Links(),
		memory: s.machine.Memory(), counts: s.machine.Counts(),
		at: time.Now(), generation: s.generation.Load(),
	}
	s.latest.Store(p)
	return p
}

// picture returns the current state. However often it is called, the loop takes
// at most one snapshot for each change.
func (s *session) picture(ctx context.Context) (*picture, error) {
	good := func(p *picture) bool { return p.generation == s.generation.Load() && time.Since(p.at) < pictureGood }
	p := s.latest.Load()
	if good(p) {
		return p, nil
	}
	err := s.call(ctx, func() {
		if p = s.latest.Load(); !good(p) {
			p = s.snapshot()
		}
	})
	return p, err
}

// follow returns a task that gives use a picture after each change, at most once
// in every gap. It must be called before the loop starts.
func (s *session) follow(ctx context.Context, gap time.Duration, use func(*picture)) func() error {
	changed := make(chan struct{}, 1)
	s.followers = append(s.followers, changed)
	return func() error {
		for {
			p, err := s.picture(ctx)
			if err != nil {
				return nil // the session is over
			}
			use(p)
			if !pause(ctx, gap) {
				return nil
			}
			select {
			case <-changed:
			case <-time.After(followEvery - time.Since(s.began)%followEvery): // all at once, for one wake-up
			case <-ctx.Done():
				return nil
			}
		}
	}
}

func (p *picture) self() *election.Record { return p.Members[0].Record }

// name is what to call member i.
func (p *picture) name(i int) string {
	if r := p.Members[i].Record; r != nil {
		return r.Name
	}
	return p.Members[i].ID.Addr().String()
}

// standing is member i's record for a group, if it is alive and has one.
func (p *picture) standing(i int, group string) *election.GroupRecord {
	if m := p.Members[i]; m.State == election.Alive && m.Record != nil {
		return m.Record.Group(group)
	}
	return nil
}

// serves reports whether member i is selected for a group, and healthy.
func (p *picture) serves(i int, group string) bool {
	r := p.standing(i, group)
	return r != nil && r.Tier <= election.Flapped
}

// group finds a group of this host's file. Its place in cfg.Groups is the same.
func (p *picture) group(name string) (int, bool) {
	for i, g := range p.Groups {
		if g.Name == name {
			return i, true
		}
	}
	return 0, false
}

// addresses are those of group i, less a block's network and broadcast addresses.
func (p *picture) addresses(i int) []election.AddressView {
	all := p.Groups[i].Addresses
	out := make([]election.AddressView, 0, len(all))
	for _, a := range all {
		if a.Barred.Code != election.Reserved || !fromBlock(p.cfg.Groups[i], a) {
			out = append(out, a)
		}
	}
	return out
}

func fromBlock(g config.Group, a election.AddressView) bool {
	for _, entry := range g.Addresses {
		if entry.Addr == a.Addr {
			return entry.FromBlock
		}
	}
	return false
}

// since is when a's holder got it.
func (p *picture) since(a election.AddressView) time.Time {
	return p.at.Add(-a.Age).Truncate(time.Second)
}

// all yields every address of the file.
func (p *picture) all() iter.Seq[election.AddressView] {
	return func(yield func(election.AddressView) bool) {
		for _, g := range p.Groups {
			for _, a := range g.Addresses {
				if !yield(a) {
					return
				}
			}
		}
	}
}
