// Package local reads and writes what bulk addresses are in the kernel: routes of the
// type local, and the link that gives the IPv4 ones a lease.
//
// An IPv6 route is on its address's link, has the cluster's mark as its metric, and
// expires. An IPv4 route cannot expire, so it is on the cluster's lease link. Its metric
// is then the index of its address's link.
package local

import (
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/nlbatch"
	"vipd/internal/nldump"
)

// Protocol marks the routes, for all clusters. It is not in linux/rtnetlink.h.
const Protocol = 117

// maxHostBits is the size of the largest prefix that a file's addresses can fill.
const maxHostBits = 12

// userHz is the unit of a route's expiry in a listing.
const userHz = 100

// Route makes the addresses of a prefix local. They belong to the link with that index.
type Route struct {
	Prefix netip.Prefix
	Link   int
}

// Addrs yields each address of the route.
func (r Route) Addrs() iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for a := r.Prefix.Addr(); r.Prefix.Contains(a) && yield(a); {
			a = a.Next()
		}
	}
}

// Table is one cluster's routes. The zero value of all but Mark is ready for use.
type Table struct {
	// Mark is the number that the cluster's ordinary addresses have as their metric.
	Mark      uint32
	leaseLink int // its index, as last seen, or 0
}

// Families says which routes to list.
type Families struct{ V4, V6 bool }

// Include adds the family of a.
func (f *Families) Include(a netip.Addr) { f.V4, f.V6 = f.V4 || a.Is4(), f.V6 || a.Is6() }

// List returns the routes, and the time that each has left. That is not positive for an
// IPv6 route that has expired: it no longer works, but stays until the kernel collects it.
func (t *Table) List(of Families) (map[Route]time.Duration, error) {
	routes := map[Route]time.Duration{}
	if of.V4 {
		if err := t.findLeaseLink(); err != nil {
			return nil, err
		}
	}
	if of.V4 && t.leaseLink != 0 {
		left, _, err := t.leaseLinkAddresses()
		if err == nil {
			err = eachRoute(unix.AF_INET, func(r listed) {
				if r.link == t.leaseLink {
					routes[Route{r.prefix, int(r.metric)}] = left
				}
			})
		}
		if err != nil {
			return nil, err
		}
	}
	if !of.V6 {
		return routes, nil
	}
	return routes, eachRoute(unix.AF_INET6, func(r listed) {
		if r.metric == t.Mark {
			routes[Route{r.prefix, r.link}] = r.left
		}
	})
}

// Addrs returns the bulk addresses of all clusters on this host, or those that it could list.
func Addrs(of Families) (all []netip.Addr) {
	for family, wanted := range map[uint8]bool{unix.AF_INET: of.V4, unix.AF_INET6: of.V6} {
		if !wanted {
			continue
		}
		_ = eachRoute(family, func(r listed) {
			if family == unix.AF_INET || r.left > 0 {
				all = slices.AppendSeq(all, Route{Prefix: r.prefix}.Addrs())
			}
		})
	}
	return all
}

// listed is a route as the kernel lists it.
type listed struct {
	prefix netip.Prefix
	link   int
	metric uint32
	left   time.Duration
}

func eachRoute(family uint8, visit func(listed)) error {
	filter := make([]byte, unix.SizeofRtMsg)
	filter[0], filter[4], filter[5] = family, unix.RT_TABLE_LOCAL, Protocol
	err := dump(unix.RTM_GETROUTE, filter, func(b []byte) {
		// A kernel without IPv6 answers with all families.
		if r, ours := parseRoute(b); ours && b[0] == family {
			visit(r)
		}
	})
	if err != nil {
		return fmt.Errorf("list local routes: %w", err)
	}
	return nil
}

func parseRoute(b []byte) (r listed, ours bool) {
	if len(b) < unix.SizeofRtMsg {
		return r, false
	}
	if table, protocol, kind := b[4], b[5], b[7]; table != unix.RT_TABLE_LOCAL || protocol != Protocol || kind != unix.RTN_LOCAL {
		return r, false
	}
	const expiresOffset = 8 // in struct rta_cacheinfo
	attrs := b[unix.SizeofRtMsg:]
	addr, _ := netip.AddrFromSlice(nldump.Find(attrs, unix.RTA_DST))
	r = listed{
		prefix: netip.PrefixFrom(addr, int(b[1])),
		link:   int(numberAt(nldump.Find(attrs, unix.RTA_OIF), 0)),
		metric: numberAt(nldump.Find(attrs, unix.RTA_PRIORITY), 0),
		left:   time.Duration(int32(numberAt(nldump.Find(attrs, unix.RTA_CACHEINFO), expiresOffset))) * time.Second / userHz,
	}
	return r, r.prefix.IsValid() && r.prefix.Addr().BitLen()-r.prefix.Bits() <= maxHostBits
}

// Add returns a request that adds r, or renews it. Only an IPv6 route has a lease of its own.
func (t *Table) Add(r Route, lease time.Duration) nlbatch.Request {
	flags := netlink.Create | netlink.Replace
	return t.request(unix.RTM_NEWROUTE, flags, r, lease)
}

// Renew returns a request that renews an IPv6 route, and fails if that has been removed.
func (t *Table) Renew(r Route, lease time.Duration) nlbatch.Request {
	return t.request(unix.RTM_NEWROUTE, netlink.Replace, r, lease)
}

// Remove returns a request that fails with ESRCH if r is gone already.
func (t *Table) Remove(r Route) nlbatch.Request { return t.request(unix.RTM_DELROUTE, 0, r, 0) }

func (t *Table) request(kind uint16, flags netlink.HeaderFlags, r Route, lease time.Duration) nlbatch.Request {
	addr := r.Prefix.Addr()
	family, link, metric := uint8(unix.AF_INET6), r.Link, t.Mark
	if addr.Is4() {
		family, link, metric = unix.AF_INET, t.leaseLink, uint32(r.Link)
	}
	body := make([]byte, unix.SizeofRtMsg, 64)
	body[0], body[1] = family, uint8(r.Prefix.Bits())
	body[4], body[5], body[6], body[7] = unix.RT_TABLE_LOCAL, Protocol, unix.RT_SCOPE_HOST, unix.RTN_LOCAL
	body = appendAttribute(body, unix.RTA_DST, addr.AsSlice())
	body = appendNumber(body, unix.RTA_OIF, uint32(link))
	body = appendNumber(body, unix.RTA_PRIORITY, metric)
	if addr.Is6() && kind == unix.RTM_NEWROUTE {
		body = appendNumber(body, unix.RTA_EXPIRES, seconds(lease))
	}
	return nlbatch.Request{Type: kind, Flags: uint16(flags), Body: body}
}

// seconds rounds up, since the kernel takes whole seconds, and at least one.
func seconds(lease time.Duration) uint32 { return uint32(max((lease+time.Second-1)/time.Second, 1)) }
