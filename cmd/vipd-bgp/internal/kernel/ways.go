package kernel

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/netif"
)

// Link is a network interface.
type Link struct {
	Index int
	Name  string
	MAC   net.HardwareAddr
	flags uint32
}

// LinkByName finds a link.
func LinkByName(name string) (Link, error) {
	link, err := netlink.LinkByName(name)
	return describe(link, err, "there is no link "+name)
}

// LinkByIndex finds a link.
func LinkByIndex(index int) (Link, error) {
	link, err := netlink.LinkByIndex(index)
	return describe(link, err, "the link is gone")
}

func describe(link netlink.Link, err error, ifAbsent string) (Link, error) {
	if _, absent := errors.AsType[netlink.LinkNotFoundError](err); absent {
		return Link{}, errors.New(ifAbsent)
	} else if err != nil {
		return Link{}, fmt.Errorf("read a link: %w", err)
	}
	a := link.Attrs()
	return Link{Index: a.Index, Name: a.Name, MAC: a.HardwareAddr, flags: a.RawFlags}, nil
}

// Check says why the link carries nothing, or returns nil.
func (l Link) Check() error {
	switch {
	case l.flags&unix.IFF_UP == 0:
		return fmt.Errorf("%s is down", l.Name)
	case l.flags&unix.IFF_LOWER_UP == 0:
		return fmt.Errorf("%s has no carrier", l.Name)
	}
	return nil
}

// Way is how packets reach a router.
type Way struct {
	Link Link
	// Direct says that the router is on the link.
	Direct bool
	// Source is the address that the kernel would send from.
	Source netip.Addr
}

// WayTo asks the kernel.
func WayTo(addr netip.Addr) (Way, error) {
	routes, err := netlink.RouteGet(addr.AsSlice())
	if err != nil || len(routes) == 0 {
		return Way{}, fmt.Errorf("this host has no route to %s", addr)
	}
	r := routes[0]
	l, err := LinkByIndex(r.LinkIndex)
	return Way{Link: l, Direct: r.Gw == nil && r.Via == nil, Source: ip(r.Src).Unmap()}, err
}

// OwnAddresses lists the global addresses that no vipd has added, in the kernel's order.
func OwnAddresses() (own []Hop, err error) {
	const flags, scope = 2, 3
	err = eachAddress(0, func(a address) {
		mark := netif.Mark(number(a.attr(unix.IFA_RT_PRIORITY)))
		marked := mark >= netif.MarkFor(0) && mark <= netif.MarkFor(math.MaxUint16)
		usable := a[scope] == unix.RT_SCOPE_UNIVERSE && a[flags]&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) == 0
		if usable && !marked {
			own = append(own, Hop{Addr: a.addr(), Link: a.link()})
		}
	})
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	return own, nil
}
