package ndp

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mdlayher/netlink"

	"vipd/election"
)

// A task that fails is tried again after firstRetry, and then ever more slowly.
const firstRetry, lastRetry = 50 * time.Millisecond, 5 * time.Second

// upkeep is the work that no order waits for. It has two tasks, because joining
// thousands of groups takes long, and a table that was flushed must be back at once.
type upkeep struct {
	repair, join *task
	stop         chan struct{}
	stopping     sync.Once
	tasks        sync.WaitGroup

	// Only the task join uses these.
	groups  groups
	samples []target
	settled bool // the groups were as wanted

	// Responder.mu guards these.
	needed    []int // the links of the last order to add
	watched   []int
	linkWatch *netlink.Conn

	wants     sync.Mutex // never held across a call to the kernel
	expected  map[target]bool
	told      bool // Expect has been called
	changed   bool // since the groups were last set
	leftovers bool // an earlier process had groups, and so a table
	failures  map[*task]error
}

type task struct{ wake chan struct{} }

func (t *task) poke() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

func newUpkeep() upkeep {
	return upkeep{
		repair: &task{make(chan struct{}, 1)}, join: &task{make(chan struct{}, 1)}, stop: make(chan struct{}),
		failures: map[*task]error{},
	}
}

// Expect names all the bindings that this host may come to hold. Their rules and groups
// are set up in the background, so that Acquire is quick and is heard through a
// switch that snoops. It never waits for the kernel.
func (r *Responder) Expect(set []election.Binding) {
	expected := map[target]bool{}
	for _, t := range targets(set) {
		expected[t] = true
	}
	r.wants.Lock()
	defer r.wants.Unlock()
	if r.told && maps.Equal(expected, r.expected) {
		return
	}
	r.expected, r.told, r.changed = expected, true, true
	r.repair.poke()
	r.join.poke()
}

// Close leaves the table and the groups in the kernel, for the next process.
func (r *Responder) Close() {
	r.stopping.Do(func() { close(r.stop) })
	r.tasks.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.table.close()
	_ = r.watch(nil) // which only closes
	r.Report(nil, nil)
}

// Remove is Close, but leaves nothing in the kernel.
func (r *Responder) Remove() error {
	r.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.held)
	var err error
	if r.table.mayExist || r.leftovers {
		err = r.table.replace(nil, nil, 0)
	}
	if len(r.groups.joined) > 0 {
		err = cmp.Or(err, r.groups.set(nil, true, nil))
	}
	return err
}

func (r *Responder) start() {
	r.table.mayExist = len(r.held) > 0
	r.repair.poke()
	r.join.poke()
	r.tasks.Go(func() { r.run(r.repair, r.repairTable) })
	r.tasks.Go(func() { r.run(r.join, r.joinGroups) })
}

func (r *Responder) run(t *task, work func() error) {
	wait := firstRetry
	for {
		select {
		case <-r.stop:
			return
		case <-t.wake:
		}
		err := work()
		r.report(t, err)
		if err == nil {
			wait = firstRetry
			continue
		}
		select {
		case <-r.stop:
		case <-time.After(wait):
			wait = min(2*wait, lastRetry)
			t.poke()
		}
	}
}

func (r *Responder) report(t *task, err error) {
	r.wants.Lock()
	defer r.wants.Unlock()
	before := r.failures[t]
	if r.failures[t] = err; err == nil && before == nil {
		return
	}
	if before == nil {
		r.Log.Warn("cannot prepare the answers to NDP for bulk addresses", "error", err.Error())
	}
	r.Report(r.failures[r.repair], r.failures[r.join])
}

// repairTable writes the table anew if another program, or a change of the links, has made it wrong.
func (r *Responder) repairTable() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wants.Lock()
	r.table.mayExist, r.leftovers = r.table.mayExist || r.leftovers, false
	r.wants.Unlock()
	r.needed = nil
	links, err := r.readLinks()
	if err != nil {
		return err
	}
	switch sameLinks := maps.Equal(links, r.table.links); {
	case len(links) == 0 && !r.table.mayExist, sameLinks && r.table.intact():
		return nil
	case sameLinks && len(r.held) > 0:
		defer r.Log.Info("writing the answers to NDP again", "table", r.table.name)
	}
	return r.rewrite()
}

// readLinks reads the links that need rules, and hears of their changes from then on.
func (r *Responder) readLinks() (map[int]link, error) {
	used := map[int]bool{}
	for t := range r.held {
		used[t.link] = true
	}
	r.wants.Lock()
	for t := range r.expected {
		used[t.link] = true
	}
	r.wants.Unlock()
	for _, index := range r.needed {
		used[index] = true
	}
	indexes := slices.Sorted(maps.Keys(used))
	if err := r.watch(indexes); err != nil {
		return nil, err
	}
	return readLinks(indexes)
}

func (r *Responder) watch(indexes []int) (err error) {
	if slices.Equal(indexes, r.watched) {
		return nil
	}
	var next *netlink.Conn
	if len(indexes) > 0 {
		if next, err = watchLinks(indexes, r.lookAgain); err != nil {
			return err
		}
		defer r.lookAgain() // for what happened before the watch
	}
	if r.linkWatch != nil {
		_ = r.linkWatch.Close()
	}
	r.linkWatch, r.watched = next, indexes
	return nil
}

// lookAgain has both tasks compare the kernel with what is wanted.
func (r *Responder) lookAgain() {
	r.wants.Lock()
	defer r.wants.Unlock()
	r.changed = true
	r.repair.poke()
	r.join.poke()
}

// noteUnexpected follows an order. What Expect did not name has groups and rules only while it is held.
func (r *Responder) noteUnexpected(set []target) {
	r.wants.Lock()
	unexpected := slices.ContainsFunc(set, func(t target) bool { return !r.expected[t] })
	r.wants.Unlock()
	if unexpected {
		r.lookAgain()
	}
}

// joinGroups keeps the host in the groups of what it holds or expects.
func (r *Responder) joinGroups() error {
	r.wants.Lock()
	changed, told := r.changed, r.told
	r.changed = false
	r.wants.Unlock()
	if !changed && r.settled && present(r.samples) {
		return nil
	}
	r.mu.Lock()
	r.wants.Lock()
	wanted := slices.AppendSeq(slices.Collect(maps.Keys(r.held)), maps.Keys(r.expected))
	r.wants.Unlock()
	r.mu.Unlock()
	if r.groups.joined == nil {
		if err := r.findLeftovers(); err != nil {
			return err
		}
	}
	var err error
	if len(wanted)+len(r.groups.joined) > 0 {
		// Until Expect is called, the groups of an earlier process may still be wanted.
		err = r.groups.set(wanted, told, r.stop)
	}
	r.samples, r.settled = r.groups.samples(), err == nil
	return err
}

// findLeftovers learns of an earlier process's table from its groups. Asking nftables
// would load its modules on hosts that have no use for them.
func (r *Responder) findLeftovers() error {
	if err := r.groups.list(); err != nil || len(r.groups.joined) == 0 {
		return err
	}
	r.wants.Lock()
	defer r.wants.Unlock()
	r.leftovers = true
	r.repair.poke()
	return nil
}
