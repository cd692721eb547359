package main

import (
	"context"
	"slices"

	"vipd/cmd/vipd-bgp/internal/session"
	"vipd/internal/bgp"
)

// sessions are those that the loop has started.
type sessions struct {
	shared *session.Shared
	all    []*running
}

// running has no Session if its wish has a fault.
type running struct {
	wish wish
	*session.Session
	down bgp.Session
	end  context.CancelCauseFunc
	done chan struct{}
}

// match leaves a session alone if its wish is as before.
func (s *sessions) match(wishes []wish, offer *session.Offer) {
	var ending []*running
	for _, r := range s.all {
		if !slices.Contains(wishes, r.wish) {
			ending = append(ending, r)
			r.end(causeOfEnd(r.wish, wishes))
		}
	}
	// A router takes one connection from a host, so the old one must be gone first.
	for _, r := range ending {
		<-r.done
	}
	old := s.all
	s.all = nil
	for _, w := range wishes {
		if i := slices.IndexFunc(old, func(r *running) bool { return r.wish == w }); i >= 0 {
			s.all = append(s.all, old[i])
		} else {
			s.all = append(s.all, s.start(w, offer, ending))
		}
	}
}

// continues says that the router will take w's session as it took the old one, and so may keep the
// routes meanwhile. After any other change they might stay for 30 s, with nobody to withdraw them.
func (w wish) continues(old wish) bool {
	w.HoldTime = old.HoldTime
	return w == old && !w.BFD
}

func causeOfEnd(old wish, wishes []wish) error {
	if slices.ContainsFunc(wishes, func(w wish) bool { return w.continues(old) }) {
		return context.Canceled
	}
	return session.Goodbye("vipd-bgp has other settings")
}

func (s *sessions) start(w wish, offer *session.Offer, ended []*running) *running {
	ctx, end := context.WithCancelCause(context.Background())
	r := &running{wish: w, end: end, done: make(chan struct{})}
	if w.fault != "" {
		s.shared.Log.Warn("session is down", "peer", w.Name(), "fault", w.fault, "detail", w.detail)
		r.down = session.Down(w.Settings, w.fault, w.detail)
		close(r.done)
		return r
	}
	r.Session = session.New(w.Settings, offer, s.shared)
	if i := slices.IndexFunc(ended, func(old *running) bool { return w.continues(old.wish) }); i >= 0 {
		r.Succeed(ended[i].Session)
	}
	go func() {
		defer close(r.done)
		r.Run(ctx)
	}()
	return r
}

func (s *sessions) each(do func(*session.Session)) {
	for _, r := range s.all {
		if r.Session != nil {
			do(r.Session)
		}
	}
}

func (s *sessions) states() (states []bgp.Session, troubles []string) {
	states = []bgp.Session{}
	for _, r := range s.all {
		state, own := r.down, []string(nil)
		if r.Session != nil {
			state, own = r.State()
		}
		states, troubles = append(states, state), append(troubles, own...)
	}
	return states, troubles
}

func (s *sessions) endAll(cause error) {
	for _, r := range s.all {
		r.end(cause)
	}
	for _, r := range s.all {
		<-r.done
	}
}
