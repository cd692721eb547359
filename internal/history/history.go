// Package history keeps what has happened in the cluster, for vipd events.
//
// Each host has the whole history, in files of a bounded size. It writes down what it does
// and what it sees. Members then exchange the events that are shared, so a host also learns
// what happened while it was away. Where several hosts saw one thing, readers get it once.
package history

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"vipd/internal/control"
)

const (
	// Memory has the last keptInMemory entries, and up to maxUnwritten while the disk is behind.
	keptInMemory = 256
	maxUnwritten = 4096
	// writeGap gathers the events of one failover into one write.
	writeGap   = 50 * time.Millisecond
	retryWrite = 10 * time.Second
	// lastWrite is how long an exit waits for the disk.
	lastWrite = time.Second
)

// History is this host's copy. It is safe for concurrent use.
type History struct {
	log     *slog.Logger
	trouble func(error)
	disk    *disk
	run     runID
	loaded  chan struct{} // closed once the files have been read

	mu       sync.Mutex
	recent   []entry
	trimmed  uint64 // the last cursor that has left recent
	cursor   uint64
	have     tally               // all that it has taken, though some may have been dropped since
	onDisk   tally               // what the files had at the last takeStock, and what has left recent since
	oldest   map[shelf]time.Time // of each shelf that has had to drop entries
	written  map[shelf]uint64    // the last cursor on disk
	grown    bell
	authored bell
}

// New returns the history under a state folder. trouble is told why it is not written, and
// nil when that is over.
func New(stateDir string, log *slog.Logger, trouble func(error)) *History {
	return &History{
		log: log, trouble: trouble, disk: newDisk(stateDir), run: runID(rand.Uint64()>>12 | 1),
		loaded: make(chan struct{}), have: tally{}, onDisk: tally{}, written: map[shelf]uint64{},
	}
}

// Share keeps an event, which all members will get. It never blocks.
func (h *History) Share(e control.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	shared := entryOf(e)
	h.have[h.run]++
	shared.Run, shared.Seq = h.run, h.have[h.run]
	h.add(shared)
	h.authored.ring()
}

// Keep keeps an event for this host alone, since another host shares it. It never blocks.
func (h *History) Keep(e control.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.add(entryOf(e))
}

// add needs the lock.
func (h *History) add(e entry) {
	// By following the clock, cursors also rise after a restart that has lost the files.
	h.cursor = max(h.cursor+1, uint64(max(time.Now().UnixMicro(), 0)))
	e.Cursor = h.cursor
	h.recent = append(h.recent, e)
	h.trim()
	h.grown.ring()
}

func (h *History) trim() {
	for len(h.recent) > maxUnwritten || len(h.recent) > keptInMemory && h.isWritten(h.recent[0]) {
		h.onDisk.count(h.recent[0])
		h.trimmed, h.recent[0] = h.recent[0].Cursor, entry{}
		h.recent = h.recent[1:]
	}
}

func (h *History) isWritten(e entry) bool { return e.Cursor <= h.written[e.shelf()] }

// Run reads the files, and then writes each new event until ctx ends.
func (h *History) Run(ctx context.Context) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		h.load()
		h.keepWriting(ctx)
	}()
	<-ctx.Done()
	select {
	case <-done:
	case <-time.After(lastWrite):
	}
	return nil
}

func (h *History) load() {
	stored, damage := h.takeStock()
	if damage != nil {
		h.log.Warn("part of the history is lost", "cause", damage)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	// The clock may have been set back. Nobody has read these cursors yet.
	cursor := stored
	for i := range h.recent {
		cursor = max(cursor+1, h.recent[i].Cursor)
		h.recent[i].Cursor = cursor
	}
	h.cursor, h.trimmed = max(h.cursor, cursor), max(h.trimmed, stored)
	close(h.loaded)
}

// takeStock reads the files, and forgets the runs that have left them. It returns their last cursor.
func (h *History) takeStock() (stored uint64, damage error) {
	onDisk, oldest := tally{}, map[shelf]time.Time{}
	for _, s := range shelves {
		full := h.disk.hasFilled(s)
		damage = errors.Join(damage, h.disk.scan(s, nil, func(e entry) {
			onDisk.count(e)
			stored = max(stored, e.Cursor)
			if first, known := oldest[s]; full && (!known || e.Time.Before(first)) {
				oldest[s] = e.Time
			}
		}))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	have := maps.Clone(onDisk)
	have[h.run] = 0
	for _, e := range h.recent {
		have.count(e)
	}
	// If a count fell, members would send again what has just been dropped, and push out more.
	for run := range have {
		have[run] = max(have[run], h.have[run])
	}
	h.have, h.onDisk, h.oldest = have, onDisk, oldest
	return stored, damage
}

func (h *History) keepWriting(ctx context.Context) {
	for {
		grown := h.next(&h.grown)
		var retry <-chan time.Time
		if !h.write() {
			retry = time.After(retryWrite)
		}
		select {
		case <-grown:
		case <-retry:
		case <-ctx.Done():
		}
		select {
		case <-time.After(writeGap):
		case <-ctx.Done():
			h.write()
			return
		}
	}
}

// write puts the new entries on disk, and reports whether that has worked.
func (h *History) write() bool {
	h.disk.writing.Lock()
	defer h.disk.writing.Unlock()
	var failed error
	var dropped bool
	unwritten := h.unwritten()
	for _, s := range slices.Sorted(maps.Keys(unwritten)) {
		stored, rotated, err := h.disk.append(s, unwritten[s])
		if dropped = dropped || rotated; err != nil {
			failed = fmt.Errorf("cannot write the history: %w", err)
		}
		h.mu.Lock()
		h.written[s] = max(h.written[s], stored)
		h.trim()
		h.mu.Unlock()
	}
	if dropped {
		_, _ = h.takeStock() // the start has logged any damage
	}
	h.trouble(failed)
	return failed == nil
}

func (h *History) unwritten() map[shelf][]entry {
	h.mu.Lock()
	defer h.mu.Unlock()
	out := map[shelf][]entry{}
	for _, e := range h.recent {
		if !h.isWritten(e) {
			out[e.shelf()] = append(out[e.shelf()], e)
		}
	}
	return out
}

// bell wakes all that wait for it. The history's lock guards it.
type bell struct{ rung chan struct{} }

func (b *bell) ring() {
	if b.rung != nil {
		close(b.rung)
		b.rung = nil
	}
}

// next returns a channel that is closed when b next rings.
func (h *History) next(b *bell) <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if b.rung == nil {
		b.rung = make(chan struct{})
	}
	return b.rung
}
