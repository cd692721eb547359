// Package nft keeps vipd's one nftables table. Alone it is a whole engine.
// Beside IPVS it masquerades, refuses and marks, and leaves scheduling to IPVS.
package nft

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/balance/rules"
	"vipd/internal/nftconn"
)

// Table writes the table. It is not safe for concurrent use.
type Table struct {
	tampered func()
	conn     *netlink.Conn
	watch    *nftconn.Watch
	have     []layout // what the kernel holds, or nil if that is not known
	split    bool     // this kernel needs a table for each family
}

// New returns a table that calls tampered, from another goroutine, whenever
// someone else may have changed it. Apply then fixes it.
func New(tampered func()) *Table { return &Table{tampered: tampered} }

// Apply makes the table match want, in one transaction. Unless schedule is set,
// IPVS picks the backends. It reports whether it had to write everything, as it
// does at first and after tampering.
func (t *Table) Apply(want rules.Set, schedule bool) (rewritten bool, err error) {
	if t.watch == nil {
		if t.watch, err = nftconn.StartWatch(tableName, isOurFamily, t.tampered); err != nil {
			return false, fmt.Errorf("watch nftables: %w", err)
		}
	}
	if t.watch.TakeChange() {
		t.have = nil
	}
	if t.have != nil {
		next := layAll(want, schedule, t.split)
		if t.commit(func(b *batch) { b.changeAll(t.have, next) }) == nil {
			t.have = next
			return false, nil
		}
	}
	t.have = nil
	next := layAll(want, schedule, t.split)
	err = t.write(next)
	if err != nil && !t.split && needsSplit() {
		t.split = true
		next = layAll(want, schedule, t.split)
		err = t.write(next)
	}
	if err != nil {
		return false, fmt.Errorf("write the nftables table %s: %w", tableName, err)
	}
	t.have = next
	return true, nil
}

// write replaces whatever the kernel holds.
func (t *Table) write(next []layout) error {
	err := t.commit(func(b *batch) {
		for _, l := range next {
			b.rewrite(l)
		}
	})
	if err == nil {
		return nil
	}
	// Something of one of our names is not what we would have made.
	return t.commit(func(b *batch) {
		for _, l := range next {
			b.replace(l)
		}
	})
}

func (t *Table) commit(fill func(*batch)) (err error) {
	if t.conn == nil {
		if t.conn, err = nftconn.Dial(); err == nil && t.watch != nil {
			err = t.watch.Ignore(t.conn)
		}
	}
	if err == nil {
		var b batch
		fill(&b)
		err = b.Send(t.conn)
	}
	if err != nil {
		t.hangUp()
	}
	return err
}

func (t *Table) hangUp() {
	if t.conn != nil {
		t.conn.Close()
		t.conn = nil
	}
}

// Close lets go of the kernel and leaves the table in it. Apply may follow.
func (t *Table) Close() {
	t.hangUp()
	if t.watch != nil {
		t.watch.Stop()
	}
	t.watch, t.have = nil, nil
}

// Remove deletes the table, if this kernel has nftables and the table exists.
func (t *Table) Remove() error {
	t.Close()
	defer t.Close()
	for _, table := range existing(&nftables.Conn{}) {
		err := t.commit(func(b *batch) {
			b.Table = table
			b.DeleteTable()
		})
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("delete the nftables table %s: %w", tableName, err)
		}
	}
	return nil
}

// Available returns an error if this process cannot use nftables.
func Available() error {
	_, err := (&nftables.Conn{}).ListTablesOfFamily(inet.Family)
	return err
}

// rewrite queues all of next over whatever the table holds. Unlike replacing
// the table, that keeps the counters and the persistent clients.
func (b *batch) rewrite(next layout) {
	found, table := emptyLayout(), next.table
	b.Table = table
	b.AddTable()
	if conn := (&nftables.Conn{}); exists(conn, table) {
		chains, chainsErr := conn.ListChainsOfTableFamily(table.Family)
		sets, setsErr := conn.GetSets(table)
		counts, countsErr := readCounters(conn, table)
		b.Fail(errors.Join(chainsErr, setsErr, countsErr))
		b.DeleteAllRules()
		for _, c := range chains {
			if c.Table.Name == table.Name {
				found.chains[c.Name] = chain{}
			}
		}
		for _, s := range sets {
			if s.Anonymous {
				continue // it goes with its rule
			}
			if wanted := next.sets[s.Name]; wanted.sticky && s.HasTimeout {
				found.sets[s.Name] = wanted // as it is: an earlier release gave it other flags
				continue
			}
			found.sets[s.Name] = set{}
			b.EmptySet(s.Name)
		}
		for name := range counts {
			found.counters[name] = true
		}
	}
	b.change(found, next)
}

// replace queues a new table in place of any that exists.
func (b *batch) replace(next layout) {
	b.Table = next.table
	b.AddTable()
	b.DeleteTable()
	b.AddTable()
	b.change(emptyLayout(), next)
}

func (b *batch) changeAll(old, next []layout) {
	for i, l := range next {
		b.Table = l.table
		b.change(old[i], l)
	}
}

// change queues the difference between two layouts, in an order that never
// leaves a reference dangling.
func (b *batch) change(old, next layout) {
	for _, name := range slices.Sorted(maps.Keys(next.counters)) {
		if !old.counters[name] {
			b.addCounter(name)
		}
	}
	var changed []string
	for name, c := range next.chains {
		if was, ok := old.chains[name]; !ok || was.version != c.version {
			changed = append(changed, name)
		}
	}
	slices.Sort(changed)
	for _, name := range changed {
		b.addChain(name, next.chains[name].hook)
		if _, ok := old.chains[name]; ok {
			b.DeleteRules(name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(next.sets)) {
		was, now := old.sets[name], next.sets[name]
		if was.key != now.key {
			b.addSet(name, now)
		}
		b.DeleteElements(name, differing(was.elements, now.elements))
		b.addElements(name, differing(now.elements, was.elements), now)
	}
	for _, name := range changed {
		for _, rule := range next.chains[name].rules() {
			b.addRule(name, rule)
		}
	}

	var unused []string
	for name := range old.chains {
		if _, ok := next.chains[name]; !ok {
			b.DeleteRules(name)
			unused = append(unused, name)
		}
	}
	for name := range old.sets {
		if _, ok := next.sets[name]; !ok {
			b.EmptySet(name) // a map's elements hold on to chains
			b.deleteSet(name)
		}
	}
	for _, name := range unused {
		b.DeleteChain(name)
	}
	for name := range old.counters {
		if !next.counters[name] {
			b.deleteCounter(name)
		}
	}
}

// differing returns the keys of a that b lacks, or has with another value.
func differing(a, b map[string]string) []string {
	var keys []string
	for key, value := range a {
		if other, ok := b[key]; !ok || other != value {
			keys = append(keys, key)
		}
	}
	return keys
}
