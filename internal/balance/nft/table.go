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
)

var table = &nftables.Table{Name: "vipd", Family: nftables.TableFamilyINet}

// maxTransaction is a limit and not an allocation. A transaction is one datagram.
const maxTransaction = 256 << 20

// Table writes the table. It is not safe for concurrent use.
type Table struct {
	tampered func()
	conn     *netlink.Conn
	watch    *watch
	have     *layout // what the kernel holds, or nil if that is not known
}

// New returns a table that calls tampered, from another goroutine, whenever
// someone else may have changed it. Apply then fixes it.
func New(tampered func()) *Table { return &Table{tampered: tampered} }

// Apply makes the table match want, in one transaction. Unless schedule is set,
// IPVS picks the backends. It reports whether it had to write everything, as it
// does at first and after tampering.
func (t *Table) Apply(want rules.Set, schedule bool) (rewritten bool, err error) {
	if t.watch == nil {
		if t.watch, err = startWatch(t.tampered); err != nil {
			return false, fmt.Errorf("watch nftables: %w", err)
		}
	}
	if t.watch.changed.Swap(false) {
		t.have = nil
	}
	next := lay(want, schedule)
	if t.have != nil && t.commit(func(b *batch) { b.change(*t.have, next) }) == nil {
		t.have = &next
		return false, nil
	}
	t.have = nil
	if t.commit(func(b *batch) { b.rewrite(next) }) != nil {
		// Something of one of our names is not what we would have made.
		err := t.commit(func(b *batch) {
			b.addTable()
			b.deleteTable()
			b.addTable()
			b.change(emptyLayout(), next)
		})
		if err != nil {
			return false, fmt.Errorf("write the nftables table inet %s: %w", table.Name, err)
		}
	}
	t.have = &next
	return true, nil
}

func (t *Table) commit(fill func(*batch)) (err error) {
	if t.conn == nil {
		if t.conn, err = netlink.Dial(unix.NETLINK_NETFILTER, nil); err != nil {
			return err
		}
		// The second keeps the kernel from quoting a failed message back in full.
		err = errors.Join(t.conn.SetWriteBuffer(maxTransaction), t.conn.SetOption(netlink.CapAcknowledge, true))
		if err == nil && t.watch != nil {
			err = t.watch.ignore(t.conn)
		}
	}
	if err == nil {
		var b batch
		fill(&b)
		err = b.send(t.conn)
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
		t.watch.stop()
	}
	t.watch, t.have = nil, nil
}

// Remove deletes the table, if this kernel has nftables and the table exists.
func (t *Table) Remove() error {
	t.Close()
	defer t.Close()
	if !exists(&nftables.Conn{}) {
		return nil
	}
	if err := t.commit((*batch).deleteTable); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("delete the nftables table inet %s: %w", table.Name, err)
	}
	return nil
}

func exists(conn *nftables.Conn) bool {
	_, err := conn.ListTableOfFamily(table.Name, table.Family)
	return err == nil
}

// Available returns an error if this process cannot use nftables.
func Available() error {
	_, err := (&nftables.Conn{}).ListTablesOfFamily(table.Family)
	return err
}

// rewrite queues all of next over whatever the table holds. Unlike replacing
// the table, that keeps the counters and the persistent clients.
func (b *batch) rewrite(next layout) {
	found := emptyLayout()
	b.addTable()
	if conn := (&nftables.Conn{}); exists(conn) {
		chains, chainsErr := conn.ListChainsOfTableFamily(table.Family)
		sets, setsErr := conn.GetSets(table)
		counts, countsErr := readCounters(conn)
		b.err = errors.Join(b.err, chainsErr, setsErr, countsErr)
		b.deleteAllRules()
		for _, c := range chains {
			if c.Table.Name == table.Name {
				found.chains[c.Name] = chain{}
			}
		}
		for _, s := range sets {
			if s.Anonymous {
				continue // it goes with its rule
			}
			found.sets[s.Name] = set{}
			if !next.sets[s.Name].sticky {
				b.emptySet(s.Name)
			}
		}
		for name := range counts {
			found.counters[name] = true
		}
	}
	b.change(found, next)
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
			b.deleteRules(name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(next.sets)) {
		was, now := old.sets[name], next.sets[name]
		if was.key != now.key {
			b.addSet(name, now)
		}
		b.deleteElements(name, differing(was.elements, now.elements))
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
			b.deleteRules(name)
			unused = append(unused, name)
		}
	}
	for name := range old.sets {
		if _, ok := next.sets[name]; !ok {
			b.emptySet(name) // a map's elements hold on to chains
			b.deleteSet(name)
		}
	}
	for _, name := range unused {
		b.deleteChain(name)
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
