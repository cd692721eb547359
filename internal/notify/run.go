package notify

import (
	"context"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/problem"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// office is the state that only Run uses.
type office struct {
	*Notifier
	applied  *config.Config
	outboxes []*outbox
	results  chan result
	tasks    sync.WaitGroup

	published   []election.Outbox
	publishedAt time.Time

	problems []standing
	warming  warming
	holds    holds
	anycast  snapshot.AnycastWatch
	cutOff   bool

	surveyed  time.Time
	busyUntil time.Time
	next      time.Time // when to look again, whatever happens
}

// result is the end of a try.
type result struct {
	of  *outbox
	try context.Context
	err error
}

// Run delivers until ctx ends. With no target it never wakes.
func (n *Notifier) Run(ctx context.Context) error {
	o := &office{Notifier: n, results: make(chan result)}
	o.tasks.Go(func() { n.memory.write(ctx) })
	if end, asked := o.serve(ctx); asked {
		o.flush(ctx, end)
	}
	close(n.done)
	<-ctx.Done()
	// Bounded, because not even SIGKILL ends a process that is stuck on a disk.
	ended := make(chan struct{})
	go func() { o.tasks.Wait(); close(ended) }()
	select {
	case <-ended:
	case <-time.After(2 * killGrace):
	}
	return nil
}

func (o *office) serve(ctx context.Context) (end ending, asked bool) {
	timer := time.NewTimer(0)
	timer.Stop()
	var looked time.Time
	for {
		select {
		case <-ctx.Done():
			return ending{}, false
		case end := <-o.ending:
			return end, true
		case r := <-o.results:
			o.finishTry(r)
		case <-o.wake:
		case <-timer.C:
		}
		if rest := lookGap - time.Since(looked); rest > 0 {
			timer.Reset(rest)
			continue
		}
		looked = time.Now()
		o.look(ctx)
		if timer.Stop(); len(o.outboxes) > 0 {
			timer.Reset(time.Until(o.next))
		}
	}
}

func (o *office) lookAt(t time.Time) {
	if !t.IsZero() && t.Before(o.next) {
		o.next = t
	}
}

// look takes in what has changed, and starts the tries that are due.
func (o *office) look(ctx context.Context) {
	defer o.publish()
	o.configure()
	o.next = time.Now().Add(lookWhenIdle)
	if len(o.outboxes) == 0 {
		o.takeMoves()
		return
	}
	snap, err := o.cluster.Snapshot(ctx)
	if err != nil {
		return
	}
	now := time.Now()
	o.queueMoves(snap, now)
	o.noteReach(snap)
	if at := o.surveyed.Add(surveyGap); now.Before(at) {
		o.lookAt(at)
	} else {
		o.survey(ctx, snap, now)
	}
	for _, box := range o.outboxes {
		if o.advance(ctx, box, snap, now); len(box.queue) > 0 || now.Before(o.busyUntil) {
			o.lookAt(now.Add(lookWhenBusy))
		}
	}
}

// configure follows the file. A target is known by its URL or command, so a new header keeps the queue.
func (o *office) configure() {
	cfg := o.cfg.Load()
	if cfg == o.applied {
		return
	}
	old, now := o.outboxes, time.Now()
	o.applied, o.outboxes = cfg, nil
	for i, digest := range digestsOf(cfg.Notify) {
		box := &outbox{log: o.log, digest: digest, sent: receipts{}}
		if at := slices.IndexFunc(old, func(b *outbox) bool { return b.digest == digest }); at >= 0 {
			box = old[at]
			old = slices.Delete(old, at, at+1)
		}
		for _, k := range o.memory.take(digest) {
			box.sent.add(k, rememberedKept, now)
		}
		box.target, box.entry, box.retryAt = cfg.Notify[i], i+1, time.Time{}
		o.outboxes = append(o.outboxes, box)
	}
	for _, gone := range old {
		if gone.cancel != nil {
			gone.cancel()
		}
	}
	if len(o.outboxes) == 0 {
		o.problems, o.holds, o.anycast = nil, nil, snapshot.AnycastWatch{}
	}
}

// digestsOf names the targets in the same way on every host. Entries that share a URL are numbered.
func digestsOf(targets []config.Target) (digests []uint32) {
	for _, t := range targets {
		d := uint32(digest(append([]string{string(t.Webhook)}, t.Command...)...))
		for slices.Contains(digests, d) {
			d++
		}
		digests = append(digests, d)
	}
	return digests
}

func (o *office) queueMoves(snap *snapshot.Snapshot, now time.Time) {
	for _, n := range o.takeMoves() {
		if o.busyUntil = now.Add(busyAfterMove); n.own && repeatsTakeover(snap, n.event) {
			continue
		}
		for _, box := range o.outboxes {
			if n.late < staleMove || !othersWith(snap, box.digest).known {
				box.push(n, now)
			}
		}
	}
}

// noteReach starts afresh when this host is no longer cut off, since what it saw meanwhile was wrong.
func (o *office) noteReach(snap *snapshot.Snapshot) {
	was := o.cutOff
	if o.cutOff = snap.CutOff(); o.cutOff || !was {
		return
	}
	o.holds, o.anycast = nil, snapshot.AnycastWatch{}
	o.problems = slices.DeleteFunc(o.problems, func(p standing) bool { return p.inferred })
	for _, box := range o.outboxes {
		box.reconnect()
	}
}

// survey finds the vacancies and problems that have lasted long enough.
func (o *office) survey(ctx context.Context, snap *snapshot.Snapshot, now time.Time) {
	own, shared, err := o.cluster.Problems(ctx)
	if err != nil {
		return
	}
	o.surveyed = now
	if snap.Starting() {
		shared = nil // it has not heard every member yet
	} else {
		o.queueAnycastChanges(snap, now)
		o.queueVacancies(snap, now, longestGap(snap))
	}
	// That becomes a problem by lasting, with no change in the election.
	if slices.ContainsFunc(snap.Config.Groups, func(g config.Group) bool { return g.Primary && !hasOnePrimary(snap, g.Name) }) {
		o.lookAt(now.Add(lookWhenBusy))
	}
	o.warming = o.warming.follow(snap)
	o.problems = standingAfter(o.problems, snap, o.warming, own, shared, now)
	for _, p := range o.problems {
		if now.Before(p.ripe) {
			o.lookAt(p.ripe)
		}
	}
	for _, box := range o.outboxes {
		box.sent.review(o.problems, othersWith(snap, box.digest).sent, now)
		box.raise(o.problems, now)
	}
}

func (o *office) queueAnycastChanges(snap *snapshot.Snapshot, now time.Time) {
	for _, c := range o.anycast.Next(snap) {
		for _, box := range o.outboxes {
			box.push(anycastNotice(c, now), now)
		}
	}
}

func (o *office) queueVacancies(snap *snapshot.Snapshot, now time.Time, patience time.Duration) {
	var anyEnded bool
	if o.holds, anyEnded = o.holds.follow(snap, now); !anyEnded {
		return
	}
	o.lookAt(now.Add(surveyGap))
	for _, n := range o.holds.takeVacant(snap, now.Add(-patience)) {
		for _, box := range o.outboxes {
			box.push(n, now)
		}
	}
}

func (o *office) advance(ctx context.Context, box *outbox, snap *snapshot.Snapshot, now time.Time) {
	them := othersWith(snap, box.digest)
	box.drop(func(n notice) bool { return them.sent[n.key] })
	due, again := box.due(them, snap.Self().Phase, claimWait+2*snap.RoundTrip, now)
	if o.lookAt(again); due {
		o.startTry(ctx, box, them)
	}
}

func (o *office) startTry(ctx context.Context, box *outbox, them others) {
	try, cancel := context.WithCancel(ctx)
	target, event := box.target, box.begin(them, cancel).eventFor(o.applied)
	o.tasks.Go(func() {
		r := result{box, try, o.deliver(try, target, event)}
		select {
		case o.results <- r:
		case <-try.Done():
		}
	})
}

func (o *office) finishTry(r result) {
	if withdrawn := r.try.Err() != nil; withdrawn {
		return
	}
	if r.of.end(r.err, time.Now()); r.err != nil && o.cutOff {
		r.of.hush(time.Now())
	}
	o.publish()
}

// flush tries each event that no other host will send, until its target first fails.
func (o *office) flush(ctx context.Context, end ending) {
	o.configure()
	snap, now := end.last, time.Now()
	if snap == nil {
		snap = snapshot.OfFile(o.applied, "")
	}
	o.queueMoves(snap, now)
	if end.forGood && end.last != nil {
		o.queueAnycastChanges(snap, now)
		o.queueVacancies(snap, now, 0)
	}
	failed := map[*outbox]bool{}
	for trying := true; trying; {
		trying = false
		for _, box := range o.outboxes {
			them := othersWith(snap, box.digest)
			box.drop(func(n notice) bool { return them.sent[n.key] || them.present && !n.own })
			if box.cancel == nil && len(box.queue) > 0 && !failed[box] {
				o.startTry(ctx, box, them)
			}
			trying = trying || box.cancel != nil
		}
		if trying {
			select {
			case r := <-o.results:
				o.finishTry(r)
				failed[r.of] = r.err != nil
			case <-ctx.Done():
				trying = false
			}
		}
	}
	for _, box := range o.outboxes {
		if len(box.queue) > 0 {
			o.log.Warn("exiting before notify has sent everything", "entry", box.entry, "dropped", len(box.queue))
		}
	}
}

// publish tells the other hosts, the next process and status.
func (o *office) publish() {
	var status Status
	var records []election.Outbox
	for _, box := range o.outboxes {
		counts := box.counts
		counts.Queued = len(box.queue)
		records, status.Targets = append(records, box.record()), append(status.Targets, counts)
		if box.failure != nil {
			text := "Entry " + strconv.Itoa(box.entry) + " of notify (" + string(kindOf(box.target)) + ") fails: " + box.failure.Error()
			status.Problems = append(status.Problems, problem.Problem{Kind: problem.NotifyFailed, Subject: strconv.Itoa(box.entry), Text: prose.Sentence(text)})
		}
	}
	o.status.Store(&status)
	o.memory.keep(records)
	switch at := o.publishedAt.Add(publishGap); {
	case reflect.DeepEqual(records, o.published):
	case time.Now().Before(at) && slices.EqualFunc(o.published, records, canWait):
		o.lookAt(at)
	default:
		o.published, o.publishedAt = records, time.Now()
		o.cluster.Publish(records)
	}
}

// canWait reports whether an outbox has not changed, or only in the course of a flood. A change
// of turn never waits, so the next sender always has every receipt.
func canWait(before, now election.Outbox) bool {
	sameTurn := before.Target == now.Target && before.Sending == now.Sending
	return sameTurn && len(now.Sent) > manyReceipts || reflect.DeepEqual(before, now)
}
