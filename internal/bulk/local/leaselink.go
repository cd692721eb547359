package local

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/nlbatch"
	"vipd/internal/nldump"
)

// The lease link is a bridge with no ports, since more kernels have that driver than dummy.
// It has one address, with a lifetime. When a link loses its last address, Linux drops
// the link's routes. Local routes work while their link is down, so it stays down: it
// sends nothing, and network managers leave it alone.

const (
	linkPrefix = "vipd-bulk"
	firstMark  = 1_000_000 // that of port 0
)

// Port is the cluster's cluster.port.
func (t *Table) Port() uint16 { return uint16(t.Mark - firstMark) }

// LinkName is that of the cluster's lease link. It ends in cluster.port.
func (t *Table) LinkName() string { return fmt.Sprint(linkPrefix, t.Port()) }

// IsLeaseLink reports whether l is the lease link of any cluster.
func IsLeaseLink(l netlink.Link) bool {
	return l.Type() == "bridge" && strings.HasPrefix(l.Attrs().Name, linkPrefix) && l.Attrs().Group >= firstMark
}

// leaseAddr is in 127.0.0.0/8, which is local anyway, and never a source on the network.
func (t *Table) leaseAddr() netip.Addr {
	port := t.Port()
	return netip.AddrFrom4([4]byte{127, Protocol, byte(port >> 8), byte(port)})
}

// IsLeaseAddr reports whether a is the address of any cluster's lease link.
func IsLeaseAddr(a netip.Addr) bool { return a.Is4() && a.IsLoopback() && a.As4()[1] == Protocol }

func (t *Table) findLeaseLink() error {
	l, err := netlink.LinkByName(t.LinkName())
	switch {
	case err == nil && IsLeaseLink(l):
		t.leaseLink = l.Attrs().Index
	case err == nil || errors.As(err, new(netlink.LinkNotFoundError)):
		t.leaseLink = 0
	default:
		return fmt.Errorf("look for the link %s: %w", t.LinkName(), err)
	}
	return nil
}

// MakeLeaseLink makes the link, unless it is there. It removes any address that another
// program has put on it, since that would keep the routes alive for ever.
func (t *Table) MakeLeaseLink() error {
	if err := t.findLeaseLink(); err != nil {
		return err
	}
	if t.leaseLink != 0 {
		return t.removeForeignAddresses()
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.Group = t.LinkName(), t.Mark
	l := &netlink.Bridge{LinkAttrs: attrs}
	if err := netlink.LinkAdd(l); err != nil {
		return fmt.Errorf("make the bridge %s: %w", attrs.Name, err)
	}
	t.leaseLink = l.Index
	// Without ARP, no release of vipd takes it for a link that could serve.
	return netlink.LinkSetARPOff(l)
}

// HasLeaseLink reports whether the link was there at the last look.
func (t *Table) HasLeaseLink() bool { return t.leaseLink != 0 }

// DeleteLeaseLink deletes the link, and so the IPv4 routes.
func (t *Table) DeleteLeaseLink() error {
	if err := t.findLeaseLink(); err != nil || t.leaseLink == 0 {
		return err
	}
	err := netlink.LinkDel(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Index: t.leaseLink}})
	if err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete the link %s: %w", t.LinkName(), err)
	}
	t.leaseLink = 0
	return nil
}

func (t *Table) removeForeignAddresses() error {
	_, foreign, err := t.leaseLinkAddresses()
	if err != nil {
		return err
	}
	results, err := nlbatch.Send(unix.NETLINK_ROUTE, foreign)
	for _, r := range results {
		if r.Err != nil && !errors.Is(r.Err, unix.EADDRNOTAVAIL) {
			return fmt.Errorf("remove another program's address from %s: %w", t.LinkName(), r.Err)
		}
	}
	return err
}

// leaseLinkAddresses returns what is left of the lease, and requests that remove all other addresses.
func (t *Table) leaseLinkAddresses() (left time.Duration, foreign []nlbatch.Request, err error) {
	filter := make([]byte, unix.SizeofIfAddrmsg)
	filter[0] = unix.AF_INET
	binary.NativeEndian.PutUint32(filter[4:], uint32(t.leaseLink))
	err = dump(unix.RTM_GETADDR, filter, func(b []byte) {
		if len(b) < unix.SizeofIfAddrmsg || int(binary.NativeEndian.Uint32(b[4:])) != t.leaseLink {
			return
		}
		const validOffset = 4 // in struct ifa_cacheinfo
		attrs := b[unix.SizeofIfAddrmsg:]
		if addr, _ := netip.AddrFromSlice(nldump.Find(attrs, unix.IFA_LOCAL)); addr == t.leaseAddr() {
			left = time.Duration(numberAt(nldump.Find(attrs, unix.IFA_CACHEINFO), validOffset)) * time.Second
		} else {
			foreign = append(foreign, nlbatch.Request{Type: unix.RTM_DELADDR, Body: slices.Clone(b)})
		}
	})
	if err != nil {
		err = fmt.Errorf("list the addresses of %s: %w", t.LinkName(), err)
	}
	return left, foreign, err
}

// Lease returns a request that gives all IPv4 routes a new lease. It brings back none that has gone.
func (t *Table) Lease(lease time.Duration) nlbatch.Request {
	lifetimes := make([]byte, unix.SizeofIfaCacheinfo)
	binary.NativeEndian.PutUint32(lifetimes, seconds(lease))
	binary.NativeEndian.PutUint32(lifetimes[4:], seconds(lease))
	body := appendAttribute(t.addressMessage(), unix.IFA_CACHEINFO, lifetimes)
	body = appendNumber(body, unix.IFA_RT_PRIORITY, t.Mark)
	return nlbatch.Request{Type: unix.RTM_NEWADDR, Flags: unix.NLM_F_CREATE | unix.NLM_F_REPLACE, Body: body}
}

// EndLease returns a request that removes the lease's address.
func (t *Table) EndLease() nlbatch.Request {
	return nlbatch.Request{Type: unix.RTM_DELADDR, Body: t.addressMessage()}
}

// addressMessage is the start of any request about the lease's address.
func (t *Table) addressMessage() []byte {
	body := make([]byte, unix.SizeofIfAddrmsg)
	body[0], body[1], body[3] = unix.AF_INET, 32, unix.RT_SCOPE_HOST
	binary.NativeEndian.PutUint32(body[4:], uint32(t.leaseLink))
	return appendAttribute(body, unix.IFA_LOCAL, t.leaseAddr().AsSlice())
}
