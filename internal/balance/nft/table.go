// Package nft keeps vipd's one nftables table. Alone it is a whole engine.
// Beside IPVS it masquerades, refuses and marks, and leaves scheduling to IPVS.
package nft

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/balance/rules"
)

var table = &nftables.Table{Name: "vipd", Family: nftables.TableFamilyINet}

const (
	// A transaction is one datagram, and all its answers queue before any is
	// read. This is a limit and not an allocation.
	socketBuffer = 256 << 20
	// A message's elements must fit in an attribute of 64 KiB.
	elementsPerMessage = 256
)

// Table writes the table. It is not safe for concurrent use.
type Table struct {
	tampered func()
	conn     *nftables.Conn
	watch    *watch
	have     *layout // what the kernel holds, or nil if that is not known
}

// New returns a table that calls tampered, from another goroutine, whenever
// someone else may have changed it. Apply then mends it.
func New(tampered func()) *Table { return &Table{tampered: tampered} }

// Apply makes the table match want, in one transaction. Unless schedule is set,
// IPVS picks the backends. It reports whether it had to write everything, as it
// does at first and after tampering.
func (t *Table) Apply(want rules.Set, schedule bool) (rewritten bool, err error) {
	if err := t.open(); err != nil {
		return false, err
	}
	if t.watch.changed.Swap(false) {
		t.have = nil
	}
	next := lay(want, schedule)
	if t.have != nil && t.commit(func() error { return t.write(*t.have, next) }) == nil {
		t.have = &next
		return false, nil
	}
	t.have = nil
	if t.commit(func() error { return t.rewrite(next) }) != nil {
		// Something of one of our names is not what we would have made.
		err := t.commit(func() error {
			t.conn.AddTable(table)
			t.conn.DelTable(table)
			t.conn.AddTable(table)
			return t.write(emptyLayout(), next)
		})
		if err != nil {
			return false, fmt.Errorf("write the nftables table inet %s: %w", table.Name, err)
		}
	}
	t.have = &next
	return true, nil
}

// commit sends what fill queues, or nothing if it fails.
func (t *Table) commit(fill func() error) error {
	err := t.open()
	if err == nil {
		err = fill()
	}
	if err == nil {
		err = t.conn.Flush()
	}
	if err != nil {
		// Queued messages or unread answers may be left.
		t.hangUp()
	}
	// Every message of a failed transaction can bring an error of its own.
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}

func (t *Table) open() (err error) {
	if t.watch == nil {
		if t.watch, err = startWatch(t.tampered); err != nil {
			return fmt.Errorf("watch nftables: %w", err)
		}
	}
	if t.conn == nil {
		if t.conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(enlarge, t.watch.ignore)); err != nil {
			return fmt.Errorf("open nftables: %w", err)
		}
	}
	return nil
}

func enlarge(c *netlink.Conn) error {
	return errors.Join(c.SetReadBuffer(socketBuffer), c.SetWriteBuffer(socketBuffer))
}

func (t *Table) hangUp() {
	if t.conn != nil {
		_ = t.conn.CloseLasting()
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
	conn := &nftables.Conn{}
	if !exists(conn) {
		return nil
	}
	conn.DelTable(table)
	if err := conn.Flush(); err != nil && !errors.Is(err, unix.ENOENT) {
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
func (t *Table) rewrite(next layout) error {
	found := emptyLayout()
	if exists(t.conn) {
		chains, err := t.conn.ListChainsOfTableFamily(table.Family)
		if err != nil {
			return err
		}
		sets, err := t.conn.GetSets(table)
		if err != nil {
			return err
		}
		counts, err := readCounters(t.conn)
		if err != nil {
			return err
		}
		t.conn.FlushTable(table)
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
				t.conn.FlushSet(&nftables.Set{Table: table, Name: s.Name})
			}
		}
		for name := range counts {
			found.counters[name] = true
		}
	}
	t.conn.AddTable(table)
	return t.write(found, next)
}

// write queues the difference between two layouts, in an order that never
// leaves a reference dangling.
func (t *Table) write(old, next layout) error {
	for name := range next.counters {
		if !old.counters[name] {
			t.conn.AddObj(&nftables.CounterObj{Table: table, Name: name})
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
		c := &nftables.Chain{Table: table, Name: name}
		if h := next.chains[name].hook; h != nil {
			c.Type, c.Hooknum, c.Priority, c.Policy = h.kind, h.at, &h.priority, new(nftables.ChainPolicyAccept)
		}
		t.conn.AddChain(c)
		if _, ok := old.chains[name]; ok {
			t.conn.FlushChain(c)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(next.sets)) {
		if err := t.writeSet(name, old.sets[name], next.sets[name]); err != nil {
			return err
		}
	}
	for _, name := range changed {
		for _, rule := range next.chains[name].rules() {
			t.conn.AddRule(&nftables.Rule{Table: table, Chain: &nftables.Chain{Name: name}, Exprs: rule})
		}
	}
	t.prune(old, next)
	return nil
}

func (t *Table) prune(old, next layout) {
	var chains []*nftables.Chain
	for name := range old.chains {
		if _, ok := next.chains[name]; !ok {
			c := &nftables.Chain{Table: table, Name: name}
			t.conn.FlushChain(c)
			chains = append(chains, c)
		}
	}
	for name := range old.sets {
		if _, ok := next.sets[name]; !ok {
			s := &nftables.Set{Table: table, Name: name}
			t.conn.FlushSet(s)
			t.conn.DelSet(s)
		}
	}
	for _, c := range chains {
		t.conn.DelChain(c)
	}
	for name := range old.counters {
		if !next.counters[name] {
			t.conn.DeleteObject(&nftables.CounterObj{Table: table, Name: name})
		}
	}
}

func (t *Table) writeSet(name string, old, next set) error {
	s := &nftables.Set{
		Table: table, Name: name, KeyType: next.key, DataType: next.value,
		IsMap: next.value.Name != "" && next.value != nftables.TypeInvalid, Dynamic: next.sticky, HasTimeout: next.sticky,
	}
	if old.key != next.key {
		// If it exists, the kernel compares the definitions and keeps the elements.
		if err := t.conn.AddSet(s, nil); err != nil {
			return err
		}
	}
	var remove, add []nftables.SetElement
	for key, value := range old.elements {
		if now, ok := next.elements[key]; !ok || now != value {
			remove = append(remove, nftables.SetElement{Key: []byte(key)})
		}
	}
	for key, value := range next.elements {
		if was, ok := old.elements[key]; ok && was == value {
			continue
		}
		e := nftables.SetElement{Key: []byte(key), Val: []byte(value)}
		if next.value == nftables.TypeVerdict {
			e.Val, e.VerdictData = nil, &expr.Verdict{Kind: expr.VerdictGoto, Chain: value}
		}
		add = append(add, e)
	}
	for some := range slices.Chunk(remove, elementsPerMessage) {
		if err := t.conn.SetDeleteElements(s, some); err != nil {
			return err
		}
	}
	for some := range slices.Chunk(add, elementsPerMessage) {
		if err := t.conn.SetAddElements(s, some); err != nil {
			return err
		}
	}
	return nil
}
