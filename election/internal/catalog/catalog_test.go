package catalog

import (
	"fmt"
	"net/netip"
	"testing"

	"vipd/election/internal/settings"
)

func addr(n byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, n}) }

func group(name string, addrs ...byte) settings.Group {
	g := settings.Group{Name: name}
	for _, n := range addrs {
		g.Addresses = append(g.Addresses, settings.Address{Addr: addr(n)})
	}
	return g
}

func file(groups ...settings.Group) settings.Settings { return settings.Settings{Groups: groups} }

// wantEntries compares each entry's last byte and group.
func wantEntries(t *testing.T, entries []*Entry, want string) {
	t.Helper()
	var got []string
	for _, e := range entries {
		name := "orphan"
		if e.Group != nil {
			name = e.Group.Name
		}
		got = append(got, fmt.Sprintf("%d:%s", e.Addr.As4()[3], name))
	}
	if fmt.Sprint(got) != want {
		t.Errorf("the entries are %v, want %s", got, want)
	}
}

func TestEntriesAreSortedByAddress(t *testing.T) {
	var c Catalog
	c.Configure(file(group("db", 3, 1), group("web", 2)))
	wantEntries(t, c.Entries(), "[1:db 2:web 3:db]")
	db := c.Groups()[0]
	wantEntries(t, db.Entries, "[1:db 3:db]")
	if got := db.Addrs.String(); got != "192.0.2.1,192.0.2.3" {
		t.Errorf("db has %s", got)
	}
}

func TestAnAddressKeepsItsEntryThroughNewSettings(t *testing.T) {
	var c Catalog
	c.Configure(file(group("db", 1)))
	e, old := c.Find(addr(1)), c.Groups()[0]

	web := group("web", 1, 2)
	web.Addresses[0].Interface = "eth1"
	c.Configure(file(web))

	if c.Find(addr(1)) != e || e.Group.Name != "web" || e.Interface != "eth1" {
		t.Errorf("the old entry is %+v, want it in use and up to date", e)
	}
	if old.Name != "db" || old.Addrs.Len() != 1 {
		t.Errorf("the old group has changed to %+v", old)
	}
}

func TestAnAddressThatLeavesTheFileIsAnOrphanUntilItReturns(t *testing.T) {
	var c Catalog
	c.Configure(file(group("web", 1, 2)))
	e := c.Find(addr(2))

	c.Configure(file(group("web", 1)))
	wantEntries(t, c.Entries(), "[1:web 2:orphan]")
	if !c.HasOrphans() || c.Dropped(e) {
		t.Error("the orphan is not in the catalog")
	}

	c.Configure(file(group("web", 1, 2)))
	if c.HasOrphans() || c.Find(addr(2)) != e {
		t.Error("the orphan did not return as the same entry")
	}
}

func TestIncludeMakesOrphansOnlyOfUnknownAddresses(t *testing.T) {
	var c Catalog
	c.Configure(file(group("web", 2)))
	c.Include([]netip.Addr{addr(2), addr(1), addr(1)})
	wantEntries(t, c.Entries(), "[1:orphan 2:web]")
}

func TestOnlyOrphansOutOfUseAreDropped(t *testing.T) {
	var c Catalog
	c.Configure(file(group("web", 1)))
	c.Include([]netip.Addr{addr(2), addr(3)})
	dropped := c.Find(addr(3))

	c.DropOrphans(func(e *Entry) bool { return e.Addr == addr(2) })

	wantEntries(t, c.Entries(), "[1:web 2:orphan]")
	if c.Has(addr(3)) {
		t.Error("the dropped address is still found")
	}
	c.Configure(file(group("web", 3)))
	if !c.Dropped(dropped) {
		t.Error("a dropped entry came back with its address")
	}
}

func TestAColumnKeepsEachEntrysValueAndGivesANewEntryNone(t *testing.T) {
	var c Catalog
	var column Column[byte]
	c.Configure(file(group("web", 1, 2, 3)))
	for _, e := range c.Entries() {
		column.Set(e, e.Addr.As4()[3])
	}

	c.Configure(file(group("web", 2, 3)))
	c.DropOrphans(func(*Entry) bool { return false })
	c.Configure(file(group("web", 2, 3, 4, 5)))
	if got := column.Get(c.Find(addr(4))) + column.Get(c.Find(addr(5))) + column.Get(nil); got != 0 {
		t.Errorf("a new entry has the value %d", got)
	}

	column.Set(c.Find(addr(4)), 4)
	column.Set(c.Find(addr(5)), 5)
	for _, e := range c.Entries() {
		if got := column.Get(e); got != e.Addr.As4()[3] {
			t.Errorf("%v has the value %d", e.Addr, got)
		}
	}
}
