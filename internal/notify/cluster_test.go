package notify

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/problem"
	"vipd/internal/snapshot"
)

// world is some notifiers, in virtual time, whose records reach each other after a delay.
type world struct {
	t     *testing.T
	hosts []*host

	mu        sync.Mutex
	problems  []problem.Problem
	primaries []int
	sharers   []*host // of an anycast group, unless it is nil
	// answer decides a try. It may take time.
	answer func(ctx context.Context, h *host, t config.Target) error
	tries  []try
	looks  int
	// records counts those that have reached the other hosts.
	records int
}

type try struct {
	host, target string
	event        control.Event
	at           time.Time
	err          error
}

type host struct {
	*Notifier
	name, dir string
	id        election.HostID
	targets   []config.Target
	kill      func()

	alive  bool
	record *election.Record // as the others have it
	own    []problem.Problem
}

const gossipDelay = 20 * time.Millisecond

var (
	chat, pager = config.Target{Webhook: "chat"}, config.Target{Webhook: "pager"}
	errDown     = errors.New("down")
)

func inWorld(t *testing.T, hosts int, story func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t}
		for i := range hosts {
			id := netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(11 + i)}), 7947)
			name := string(rune('a' + i))
			w.hosts = append(w.hosts, &host{name: name, id: id, dir: t.TempDir(), targets: []config.Target{chat}, record: &election.Record{Name: name}})
		}
		for _, h := range w.hosts {
			w.start(h)
		}
		time.Sleep(time.Second)
		defer func() {
			for _, h := range w.hosts {
				h.kill()
			}
		}()
		story(w)
	})
}

// change alters the world, and tells every host.
func (w *world) change(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
	for _, h := range w.hosts {
		if h.alive {
			h.Changed()
		}
	}
}

func (w *world) start(h *host) {
	ctx, cancel := context.WithCancel(context.Background())
	var version, arrived int
	n := New(slog.New(slog.DiscardHandler), h.dir, Cluster{
		Snapshot: func(context.Context) (*snapshot.Snapshot, error) { return w.snapshot(h), nil },
		Problems: func(context.Context) (own, shared []problem.Problem, err error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			return h.own, w.problems, nil
		},
		Publish: func(boxes []election.Outbox) {
			version++
			v := version
			time.AfterFunc(gossipDelay, func() {
				w.change(func() {
					if w.records++; v > arrived {
						arrived, h.record = v, &election.Record{Name: h.name, Outboxes: boxes}
					}
				})
			})
		},
	})
	n.deliver = func(ctx context.Context, target config.Target, e control.Event) (err error) {
		w.mu.Lock()
		answer := w.answer
		w.mu.Unlock()
		if answer != nil {
			err = answer(ctx, h, target)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.tries = append(w.tries, try{h.name, string(target.Webhook), e, time.Now(), err})
		return err
	}
	w.change(func() { h.Notifier, h.alive = n, true })
	h.configure(h.targets...)
	var running sync.WaitGroup
	running.Go(func() { _ = n.Run(ctx) })
	h.kill = func() {
		cancel()
		running.Wait()
		w.change(func() { h.alive = false })
	}
}

func (h *host) configure(targets ...config.Target) {
	h.targets = targets
	h.Configure(&config.Config{Cluster: config.Cluster{Name: config.DefaultName}, Notify: targets})
}

func (w *world) snapshot(self *host) *snapshot.Snapshot {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.looks++
	snap := &snapshot.Snapshot{Config: &config.Config{}}
	if w.primaries != nil {
		snap.Config.Groups = []config.Group{{Name: "db", Primary: true}}
		snap.Groups = []election.GroupView{{Name: "db", Primaries: w.primaries}}
	}
	snap.Members = []election.MemberView{{ID: self.id, State: election.Alive, Record: self.record}}
	for _, h := range w.hosts {
		m := election.MemberView{ID: h.id, State: election.Alive, Record: h.record}
		if !h.alive {
			m.State, m.Quiet = election.Dead, time.Hour
		}
		if h != self {
			snap.Members = append(snap.Members, m)
		}
	}
	if w.sharers != nil {
		snap.Groups = []election.GroupView{edge(snap.Members, w.sharers)}
	}
	return snap
}

// move shows the hosts, by default all, a move of a group with that name.
func (w *world) move(group string, seenBy ...*host) {
	if seenBy == nil {
		seenBy = w.hosts
	}
	for _, h := range seenBy {
		h.Moved(election.Move{Kind: election.Observed, Group: group, From: "x", To: "y", Cause: election.HolderLost})
	}
}

func (w *world) tried() []try {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.tries)
}

// after lets time pass, and compares all that a target has had.
func (w *world) after(d time.Duration, target config.Target, want ...string) {
	w.t.Helper()
	time.Sleep(d)
	var got []string
	for _, t := range w.tried() {
		if t.err != nil || t.target != string(target.Webhook) {
			continue
		}
		if got = append(got, t.event.Group); t.event.Problem != nil {
			got[len(got)-1] = string(t.event.Problem.Kind)
		}
	}
	if !slices.Equal(got, want) {
		w.t.Fatalf("%s has had %q, want %q", string(target.Webhook), got, want)
	}
}

func (w *world) answers(f func(context.Context, *host, config.Target) error) {
	w.change(func() { w.answer = f })
}

func slowly(d time.Duration, err error) func(context.Context, *host, config.Target) error {
	return func(ctx context.Context, _ *host, _ config.Target) error {
		select {
		case <-time.After(d):
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func numbered(from, to int) (names []string) {
	for i := from; i < to; i++ {
		names = append(names, fmt.Sprint("g", i))
	}
	return names
}

func TestABacklogArrivesOnceAndInOrderAfterAnOutage(t *testing.T) {
	for outage := time.Second; outage < 100*time.Second; outage += 7300 * time.Millisecond {
		inWorld(t, 8, func(w *world) {
			w.answers(slowly(outage/10, errDown))
			for _, group := range numbered(0, 5) {
				w.move(group)
			}
			time.Sleep(outage)
			w.answers(slowly(3*time.Second, nil))
			w.after(2*time.Minute, chat, numbered(0, 5)...)
			for _, h := range w.hosts {
				if s := h.Status(); len(s.Problems) > 0 || s.Targets[0].Queued > 0 {
					w.t.Errorf("%s ends with %+v", h.name, s)
				}
			}
		})
	}
}

// With many groups, a new record costs every host far more than a delivery does.
func TestAMoveOfEveryGroupChangesFewRecords(t *testing.T) {
	const groups = 300
	inWorld(t, 3, func(w *world) {
		for _, group := range numbered(0, groups) {
			w.move(group)
		}
		w.after(3*time.Minute, chat, numbered(0, groups)...)
		w.change(func() {
			if left := len(w.hosts[0].record.Outboxes[0].Sent); w.records > groups/2 || left > 0 {
				w.t.Errorf("there were %d records, and the last has %d receipts", w.records, left)
			}
		})
	})
}

func TestHostsWithTheSameTurnSendOnce(t *testing.T) {
	inWorld(t, 10, func(w *world) {
		w.move("web", w.hosts[maxTurns:]...)
		w.after(time.Minute, chat, "web")
	})
}

func TestTheNextHostSendsWhenTheSenderDies(t *testing.T) {
	inWorld(t, 3, func(w *world) {
		w.answers(slowly(5*time.Second, nil))
		w.move("web")
		w.after(4*time.Second, chat)
		w.hosts[0].kill()
		w.after(time.Minute, chat, "web")
	})
}

func TestEachTargetGetsEachEventWhicheverHostsHaveIt(t *testing.T) {
	inWorld(t, 4, func(w *world) {
		w.hosts[0].configure()
		w.hosts[2].configure(pager, chat)
		w.hosts[3].configure(pager)
		time.Sleep(time.Second)
		w.move("web")
		w.after(time.Second, chat, "web")
		w.after(time.Minute, pager, "web")
	})
}

func TestAProblemIsSentOnceWhileItStands(t *testing.T) {
	inWorld(t, 3, func(w *world) {
		set := func(kinds ...problem.Kind) {
			w.change(func() {
				w.problems = nil
				for _, kind := range kinds {
					w.problems = append(w.problems, problem.Problem{Kind: kind, Subject: "192.0.2.99"})
				}
			})
		}
		set(problem.PeerSilent)
		time.Sleep(problemAfter - time.Second)
		set(problem.NotifyFailed)
		w.after(time.Minute, chat)

		set(problem.PeerSilent)
		w.after(problemAfter+time.Second, chat, "peer-silent")
		set(problem.PeerUnreachable)
		w.hosts[0].kill()
		w.after(time.Hour, chat, "peer-silent")
		for _, h := range w.hosts {
			h.kill()
		}
		w.start(w.hosts[1])
		w.after(time.Hour, chat, "peer-silent")

		set()
		time.Sleep(problemKept / 2)
		set(problem.PeerSilent)
		w.after(time.Minute, chat, "peer-silent")
		set()
		time.Sleep(2 * problemKept)
		set(problem.PeerRefuses)
		w.after(time.Minute, chat, "peer-silent", "peer-refuses")

		w.hosts[1].kill()
		if err := os.WriteFile(filepath.Join(w.hosts[1].dir, "notified.json"), []byte(`{"1": [`), 0o600); err != nil {
			w.t.Fatal(err)
		}
		w.start(w.hosts[1])
		w.after(time.Minute, chat, "peer-silent", "peer-refuses", "peer-refuses")
	})
}

func TestEachHostSendsItsOwnProblems(t *testing.T) {
	inWorld(t, 3, func(w *world) {
		failed := []problem.Problem{{Kind: problem.ReloadFailed}}
		w.change(func() { w.hosts[1].own, w.hosts[2].own = failed, failed })
		w.after(time.Second, chat, "reload-failed", "reload-failed")
		w.after(time.Hour, chat, "reload-failed", "reload-failed")
	})
}

func TestEveryTryOfAnEventHasOneID(t *testing.T) {
	inWorld(t, 3, func(w *world) {
		w.answers(slowly(webhookLimit, errDown))
		w.change(func() { w.problems = []problem.Problem{{Kind: problem.NoHolder}} })
		time.Sleep(5 * time.Minute)
		ids, hosts := map[string]bool{}, map[string]bool{}
		for _, t := range w.tried() {
			ids[t.event.ID], hosts[t.host] = true, true
		}
		if len(ids) != 1 || len(hosts) < 2 {
			w.t.Errorf("the hosts %v have used the ids %v", hosts, ids)
		}
	})
}

func TestRetriesSlowDownAndEnd(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.answers(slowly(0, errDown))
		w.move("old")
		time.Sleep(giveUpAfter + time.Minute)
		tries := w.tried()
		for i, want := range []float64{1, 2, 4, 8, 16, 30, 30} {
			if gap := tries[i+1].at.Sub(tries[i].at); gap.Round(time.Second).Seconds() != want {
				w.t.Errorf("retry %d came after %v", i+1, gap)
			}
		}
		w.answers(slowly(0, refusal{errDown}))
		w.move("refused")
		time.Sleep(time.Minute)
		if s := w.hosts[0].Status(); s.Targets[0].Dropped != 2 || len(s.Problems) != 1 || len(w.tried()) != len(tries)+1 {
			w.t.Errorf("the status is %+v", s)
		}
		w.answers(nil)
		w.move("new")
		w.after(time.Second, chat, "new")
	})
}

func TestAFullQueueDropsItsOldestAndAReloadKeepsTheRest(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		a := w.hosts[0]
		w.answers(slowly(0, errDown))
		for _, group := range numbered(0, maxQueued+10) {
			w.move(group)
		}
		time.Sleep(time.Minute)
		w.answers(nil)
		a.configure(pager, config.Target{Webhook: chat.Webhook, Headers: map[string]config.Secret{"Token": "new"}})
		w.after(2*time.Minute, chat, append([]string{"g0"}, numbered(11, maxQueued+10)...)...)
		w.after(0, pager)
		if dropped := a.Status().Targets[1].Dropped; dropped != 10 {
			w.t.Errorf("%d count as dropped", dropped)
		}
	})
}

func TestAStopSendsOnlyWhatNoOtherHostWill(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		a := w.hosts[0]
		a.configure(chat, pager)
		w.answers(func(_ context.Context, h *host, _ config.Target) error { return errDown })
		w.move("web")
		time.Sleep(40 * time.Second)
		w.answers(nil)
		a.Finish(w.snapshot(a), true)
		w.after(0, pager, "web")
		a.kill()
		w.after(time.Minute, chat, "web")
	})
}

func TestALateMoveIsLeftToTheHostsThatSawIt(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		a := w.hosts[0]
		a.configure(chat, pager)
		a.Moved(election.Move{Kind: election.Observed, Group: "web", Ago: time.Hour})
		w.after(time.Minute, chat)
		w.after(0, pager, "web")
	})
}

func TestWithNoTargetNothingLooks(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.hosts[0].configure()
		time.Sleep(time.Second)
		var before int
		w.change(func() { before = w.looks })
		w.move("web")
		w.after(time.Hour, chat)
		w.change(func() {
			if w.looks != before || len(w.hosts[0].record.Outboxes) > 0 {
				w.t.Errorf("it has looked %d times, and its record is %+v", w.looks-before, w.hosts[0].record)
			}
		})
	})
}

func TestSeveralPrimariesAreToldAtOnce(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.change(func() { w.primaries = []int{0, 1} })
		w.after(2500*time.Millisecond, chat)
		w.mu.Lock() // time alone makes it a problem, so no host is woken
		w.problems = []problem.Problem{{Kind: problem.SeveralPrimaries, Subject: "db"}}
		w.mu.Unlock()
		w.after(2*time.Second, chat, string(problem.SeveralPrimaries))
	})
}
