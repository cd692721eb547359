// Package netif reads links from the kernel, follows their changes, and keeps
// vipd's addresses on them.
package netif

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/bulk/local"
	"vipd/internal/config"
)

// Mark is the metric that an address carries to say that vipd added it. The
// kernel keeps it with the address, so it needs no state file, works in both
// families, and outlives a crash. (IFA_PROTO would need Linux 5.18, and labels
// are IPv4 only. This needs 4.18.) The netlink library of the rest of this
// package cannot read or set it, so address messages are built here.
type Mark uint32

// MarkFor gives each cluster on a host a mark of its own.
func MarkFor(gossipPort uint16) Mark { return Mark(1_000_000 + uint32(gossipPort)) }

// protocol marks this cluster's routes and rules, which have no room for more than a byte.
// None of these numbers is in linux/rtnetlink.h. The default port has 120 to itself.
func (m Mark) protocol() uint8 {
	if m == MarkFor(config.DefaultPort) {
		return 120
	}
	return uint8(121 + (m-MarkFor(0))%60)
}

// virtual reports whether a carries the mark of any cluster.
func (a address) virtual() bool {
	return Mark(a.metric) >= MarkFor(0) && Mark(a.metric) <= MarkFor(math.MaxUint16)
}

// address is an address as the kernel lists it.
type address struct {
	election.Binding
	flags  uint32
	scope  uint8
	metric uint32
	valid  time.Duration
	born   stamp
}

// stamp is when the kernel created an address. A renewal does not change it.
type stamp uint32

// ours is false for an address that an operator has made permanent since, and for the
// lease of bulk addresses.
func (a address) ours(mark Mark) bool {
	return a.metric == uint32(mark) && a.flags&unix.IFA_F_PERMANENT == 0 && !local.IsLeaseAddr(a.Prefix.Addr())
}

func parseAddress(b []byte) (address, bool) {
	if len(b) < unix.SizeofIfAddrmsg {
		return address{}, false
	}
	a := address{flags: uint32(b[2]), scope: b[3]}
	a.Link = int(binary.NativeEndian.Uint32(b[4:]))
	d, err := netlink.NewAttributeDecoder(b[unix.SizeofIfAddrmsg:])
	if err != nil {
		return a, false
	}
	var local, peer netip.Addr
	for d.Next() {
		switch d.Type() {
		case unix.IFA_LOCAL:
			local, _ = netip.AddrFromSlice(d.Bytes())
		case unix.IFA_ADDRESS:
			peer, _ = netip.AddrFromSlice(d.Bytes())
		case unix.IFA_FLAGS:
			a.flags = d.Uint32()
		case unix.IFA_RT_PRIORITY:
			a.metric = d.Uint32()
		case unix.IFA_CACHEINFO:
			if info := d.Bytes(); len(info) >= unix.SizeofIfaCacheinfo {
				a.valid = time.Duration(binary.NativeEndian.Uint32(info[4:])) * time.Second
				a.born = stamp(binary.NativeEndian.Uint32(info[8:]))
			}
		}
	}
	if !local.IsValid() {
		local = peer
	}
	a.Prefix = netip.PrefixFrom(local, int(b[1]))
	return a, d.Err() == nil && a.Prefix.IsValid()
}

func dial() (*netlink.Conn, error) {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	return conn, nil
}

// listAddresses dumps all addresses.
func listAddresses(conn *netlink.Conn) ([]address, error) { return dumpAddresses(conn, 0) }

// listAddressesOn dumps those of some links. It may give others too, as Linux before 4.20 must.
func listAddressesOn(conn *netlink.Conn, links []int) (all []address, err error) {
	if len(links) > maxFetched || conn.SetOption(netlink.GetStrictCheck, true) != nil {
		return listAddresses(conn)
	}
	for _, link := range links {
		some, err := dumpAddresses(conn, link)
		if err != nil && !errors.Is(err, unix.ENODEV) {
			return nil, err
		}
		all = append(all, some...)
	}
	return all, nil
}

// dumpAddresses dumps those of a link, or with 0 of all, again if they changed meanwhile.
func dumpAddresses(conn *netlink.Conn, link int) ([]address, error) {
	request := netlink.Message{
		Header: netlink.Header{Type: unix.RTM_GETADDR, Flags: netlink.Request | netlink.Dump},
		Data:   make([]byte, unix.SizeofIfAddrmsg),
	}
	binary.NativeEndian.PutUint32(request.Data[4:], uint32(link))
	for try := range 20 {
		msgs, err := conn.Execute(request)
		if err != nil {
			return nil, fmt.Errorf("list addresses: %w", err)
		}
		var out []address
		whole := true
		for _, m := range msgs {
			whole = whole && m.Header.Flags&netlink.DumpInterrupted == 0
			if a, ok := parseAddress(m.Data); ok {
				out = append(out, a)
			}
		}
		if whole {
			return out, nil
		}
		time.Sleep(time.Duration(try) * time.Millisecond)
	}
	return nil, errors.New("list addresses: they keep changing")
}

// addressRequest builds a message about b. With a lease, it carries the lifetimes
// and flags, which every renewal must repeat.
func addressRequest(kind netlink.HeaderType, flags netlink.HeaderFlags, b election.Binding, mark Mark, lease time.Duration, addrFlags uint32) (netlink.Message, error) {
	addr := b.Prefix.Addr()
	header := make([]byte, unix.SizeofIfAddrmsg)
	header[0], header[1] = unix.AF_INET, byte(b.Prefix.Bits())
	binary.NativeEndian.PutUint32(header[4:], uint32(b.Link))

	seconds := uint32(lease / time.Second)
	preferred := seconds
	if addr.Is6() {
		// Preferred for no time, it is never picked as a source. DAD would leave
		// it unusable for over a second; the election has probed already.
		header[0], preferred, addrFlags = unix.AF_INET6, 0, addrFlags|unix.IFA_F_NODAD
	}
	if b.Prefix.IsSingleIP() {
		addrFlags |= unix.IFA_F_NOPREFIXROUTE
	}
	e := netlink.NewAttributeEncoder()
	e.Bytes(unix.IFA_LOCAL, addr.AsSlice())
	e.Bytes(unix.IFA_ADDRESS, addr.AsSlice())
	if lease > 0 {
		info := make([]byte, unix.SizeofIfaCacheinfo)
		binary.NativeEndian.PutUint32(info, preferred)
		binary.NativeEndian.PutUint32(info[4:], seconds)
		e.Bytes(unix.IFA_CACHEINFO, info)
		e.Uint32(unix.IFA_FLAGS, addrFlags)
		e.Uint32(unix.IFA_RT_PRIORITY, uint32(mark))
	}
	attrs, err := e.Encode()
	return netlink.Message{
		Header: netlink.Header{Type: kind, Flags: netlink.Request | netlink.Acknowledge | flags},
		Data:   append(header, attrs...),
	}, err
}
