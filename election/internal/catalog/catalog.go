// Package catalog lists the groups and addresses that this host knows. Every part
// reads it, and keeps its own state about an address in a Column.
package catalog

import (
	"net/netip"
	"slices"

	"vipd/election/internal/record"
	"vipd/election/internal/settings"
)

// Catalog is the settings in use, with their addresses indexed. The zero value is empty.
type Catalog struct {
	settings  settings.Settings
	groups    []*Group
	entries   []*Entry
	byAddr    map[netip.Addr]*Entry
	spareRows []int // of entries that were dropped
}

// Group is a group of the file. It never changes: new settings make new Groups.
type Group struct {
	settings.Group
	Addrs   record.Set
	Entries []*Entry // sorted by address
	Hash    uint64   // of its name
	Index   int      // in Groups
}

// Selected reports whether the group selects this host.
func (g *Group) Selected() bool { return g.Excluded == "" }

// Entry is one address. It stays the same Entry for as long as the catalog has the address.
type Entry struct {
	settings.Address
	// Group is nil for an orphan: an address that has left the file, but not yet the kernel.
	Group *Group
	row   int // in every Column
}

// Configure takes new settings. The addresses that they lack become orphans.
func (c *Catalog) Configure(s settings.Settings) {
	c.settings, c.groups = s, make([]*Group, len(s.Groups))
	for _, e := range c.entries {
		e.Group = nil
	}
	for i, spec := range s.Groups {
		c.groups[i] = &Group{Group: spec, Hash: record.HashName(spec.Name), Index: i}
		for _, a := range spec.Addresses {
			e := c.entry(a.Addr)
			e.Address, e.Group = a, c.groups[i]
		}
	}
	c.sort()
	for _, e := range c.entries {
		if g := e.Group; g != nil {
			g.Entries, g.Addrs = append(g.Entries, e), record.Append(g.Addrs, e.Addr)
		}
	}
}

// Include adds, as orphans, those of the addresses that the catalog lacks.
func (c *Catalog) Include(addrs []netip.Addr) {
	for _, a := range addrs {
		c.entry(a)
	}
	c.sort()
}

// DropOrphans forgets the orphans that are no longer in use.
func (c *Catalog) DropOrphans(inUse func(*Entry) bool) {
	c.entries = slices.DeleteFunc(c.entries, func(e *Entry) bool {
		if e.Group != nil || inUse(e) {
			return false
		}
		delete(c.byAddr, e.Addr)
		c.spareRows = append(c.spareRows, e.row)
		return true
	})
}

func (c *Catalog) entry(a netip.Addr) *Entry {
	if c.byAddr == nil {
		c.byAddr = map[netip.Addr]*Entry{}
	}
	e := c.byAddr[a]
	if e == nil {
		e = &Entry{Address: settings.Address{Addr: a}, row: len(c.entries)}
		if last := len(c.spareRows) - 1; last >= 0 {
			e.row, c.spareRows = c.spareRows[last], c.spareRows[:last]
		}
		c.byAddr[a], c.entries = e, append(c.entries, e)
	}
	return e
}

func (c *Catalog) sort() {
	slices.SortFunc(c.entries, func(a, b *Entry) int { return a.Addr.Compare(b.Addr) })
}

// Settings are the settings in use.
func (c *Catalog) Settings() *settings.Settings { return &c.settings }

// Groups are sorted by name.
func (c *Catalog) Groups() []*Group { return c.groups }

// Entries are sorted by address.
func (c *Catalog) Entries() []*Entry { return c.entries }

// Find returns the entry for a, or nil.
func (c *Catalog) Find(a netip.Addr) *Entry { return c.byAddr[a] }

// Has reports whether a is one of the virtual addresses.
func (c *Catalog) Has(a netip.Addr) bool { return c.byAddr[a] != nil }

// Dropped reports whether e has left the catalog, so that state about it can go too.
func (c *Catalog) Dropped(e *Entry) bool { return c.byAddr[e.Addr] != e }

// HasOrphans reports whether some address has left the file, but not the catalog.
func (c *Catalog) HasOrphans() bool {
	return slices.ContainsFunc(c.entries, func(e *Entry) bool { return e.Group == nil })
}
