package netif

import (
	"maps"
	"net/netip"
	"slices"

	rtnetlink "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"

	"vipd/election"
)

// A small host is listed whole after each change. A large one is not, so that the cost follows
// vipd's own work:
//
//   - A guest is the link of a container or a virtual machine that has only link-local
//     addresses, and that vipd does not need. A host with many is crowded. There, further
//     guests are left out, their news is ignored, and the other links are read one by one.
//   - A large routing table is read again only after a change that can alter what it says
//     about the links.
const (
	maxGuests = 16
	// maxFetched is how many links are read one by one. For more, one pass over all is quicker.
	maxFetched = 64
	// manyRoutes make a table large. They take about a millisecond to read.
	manyRoutes = 2000
)

// listing is the host as it was last read. It does not change once the monitor has it.
type listing struct {
	links   linkSet
	crowded bool
	own     map[netip.Addr]int // the link of each address that is not vipd's, link-local or loopback
	ways    ways
}

// List reads all links, and the addresses on them that carry the mark. The links that vipd
// has made for virtual MACs are not listed: what is on one counts as on the link beneath it.
// Nor is the route link: its addresses are routed, and have no link.
func List(mark Mark) ([]election.Link, []election.Lease, error) {
	conn, err := dial()
	if err != nil {
		return nil, nil, err
	}
	defer conn.Close()
	addrs, err := listAddresses(conn)
	if err != nil {
		return nil, nil, err
	}
	all, err := dump(func() ([]netlink.Link, error) { return pickLinks("", func(linkMessage) bool { return true }) })
	if err != nil {
		return nil, nil, err
	}
	routes, err := dump(func() (ways, error) { return listWays(mark, ownAddresses(addrs, mark)) })
	if err != nil {
		return nil, nil, err
	}
	links, leases := describe(all, addrs, routes, mark)
	return links, leases, nil
}

// List is like the function of that name, but leaves out the guests of a crowded host, and
// reads only what may have changed. Only one goroutine may call it at a time.
func (m *Monitor) List() ([]election.Link, []election.Lease, error) {
	news, last := m.takeNews()
	now, addrs, err := m.readLinks(news, last)
	if err == nil {
		err = m.readWays(now, news, last)
	}
	if err != nil {
		m.lostNews()
		return nil, nil, err
	}
	m.listed(now)
	links, leases := describe(slices.Collect(maps.Values(now.links)), addrs, now.ways, m.mark)
	return links, leases, nil
}

func (m *Monitor) readLinks(news news, last *listing) (*listing, []address, error) {
	conn, err := dial()
	if err != nil {
		return nil, nil, err
	}
	defer conn.Close()
	read := scanLinks
	if last.crowded && !news.lost && len(last.links)+len(news.links) <= maxFetched {
		read = fetchLinks
	}
	needs := m.needed()
	needs.Indexes = slices.Concat(needs.Indexes, slices.Collect(maps.Keys(last.links)), slices.Collect(maps.Keys(news.links)))
	now, addrs, err := read(conn, needs, last)
	if err != nil {
		return nil, nil, err
	}
	now.own = ownAddresses(addrs, m.mark)
	return now, addrs, nil
}

// scanLinks passes over all links, and keeps those that are no guests, and the first few that are.
func scanLinks(conn *rtnetlink.Conn, needs Needs, last *listing) (*listing, []address, error) {
	addrs, err := listAddresses(conn)
	if err != nil {
		return nil, nil, err
	}
	addressed, needed := map[int]bool{}, map[int]bool{}
	for _, a := range addrs {
		if !a.Prefix.Addr().IsLinkLocalUnicast() || a.virtual() {
			addressed[a.Link] = true
		}
	}
	for _, index := range needs.Indexes {
		needed[index] = true
	}
	var guests int
	picked, err := dump(func() ([]netlink.Link, error) {
		guests = 0
		return pickLinks("", func(l linkMessage) bool {
			if !l.mayBeGuest() || addressed[l.index()] || slices.Contains(needs.Names, l.name()) {
				return true
			}
			guests++
			return needed[l.index()] || guests <= maxGuests && !last.crowded
		})
	})
	if err != nil {
		return nil, nil, err
	}
	now := &listing{links: linkSet{}, crowded: guests > maxGuests}
	for _, l := range picked {
		now.links[l.Attrs().Index] = l
	}
	return now, addrs, now.links.fetchParents(conn)
}

// fetchLinks reads only the needed links of a crowded host.
func fetchLinks(conn *rtnetlink.Conn, needs Needs, _ *listing) (*listing, []address, error) {
	links := linkSet{}
	for _, index := range needs.Indexes {
		if err := links.fetch(conn, index); err != nil {
			return nil, nil, err
		}
	}
	for _, name := range needs.Names {
		if err := links.add(netlink.LinkByName(name)); err != nil {
			return nil, nil, err
		}
	}
	if err := links.fetchParents(conn); err != nil {
		return nil, nil, err
	}
	addrs, err := listAddressesOn(conn, slices.Sorted(maps.Keys(links)))
	return &listing{links: links, crowded: true}, addrs, err
}

func ownAddresses(all []address, mark Mark) map[netip.Addr]int {
	own := map[netip.Addr]int{}
	for _, a := range all {
		if addr := a.Prefix.Addr(); !a.ours(mark) && !addr.IsLinkLocalUnicast() && !addr.IsLoopback() {
			own[addr] = a.Link
		}
	}
	return own
}

// readWays gives now its ways.
func (m *Monitor) readWays(now *listing, news news, last *listing) (err error) {
	changed, failed := news.ways || news.lost || !maps.Equal(now.own, last.own), false
	var hasStandIn bool // another link on the subnet may serve for a failed one, which only fresh routes can tell
	for index := range last.ways.links {
		was, is := last.links.flags(index), now.links.flags(index)
		if changed = changed || was != is; was == working && is != working {
			failed, hasStandIn = true, hasStandIn || last.ways.sharesSubnet(index)
		}
	}
	switch {
	case last.ways.large && failed && !hasStandIn: // a handover must not wait for a million routes
		now.ways = last.ways
		m.waysChanged()
	case last.ways.large && !changed:
		now.ways = last.ways
	default:
		now.ways, err = dump(func() (ways, error) { return listWays(m.mark, now.own) })
	}
	return err
}

// flags says how much of working a link has.
func (s linkSet) flags(index int) uint32 {
	if l := s[index]; l != nil {
		return l.Attrs().RawFlags & working
	}
	return 0
}
