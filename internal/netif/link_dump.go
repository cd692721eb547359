package netif

import (
	"errors"
	"fmt"
	"slices"

	rtnetlink "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/internal/nldump"
)

// working are the flags of a link that is up and has carrier.
const working = unix.IFF_UP | unix.IFF_LOWER_UP

// linkMessage is a link as the kernel sends it.
type linkMessage []byte

func (m linkMessage) index() int    { return int(number(m[4:])) }
func (m linkMessage) flags() uint32 { return number(m[8:]) }
func (m linkMessage) name() string  { return m.text(unix.IFLA_IFNAME) }
func (m linkMessage) kind() string  { return m.text(unix.IFLA_LINKINFO, unix.IFLA_INFO_KIND) }

func (m linkMessage) text(path ...uint16) string {
	return unix.ByteSliceToString(nldump.Find(m[unix.SizeofIfInfomsg:], path...))
}

// mayBeGuest reports whether the link is of a kind that hosts have one of for each container or
// virtual machine, and is in no bond or VRF.
func (m linkMessage) mayBeGuest() bool {
	switch m.kind() {
	case "veth", "tun", "netkit", "ifb":
		master := m.text(unix.IFLA_LINKINFO, unix.IFLA_INFO_SLAVE_KIND)
		return master != "bond" && master != "vrf"
	}
	return false
}

// gist is all that vipd reads of a bridge. The message also has counters and timers.
func (m linkMessage) gist() string {
	gist := slices.Clone(m[:12]) // the index and the flags
	for _, kind := range []uint16{unix.IFLA_IFNAME, unix.IFLA_ADDRESS, unix.IFLA_MTU, unix.IFLA_MASTER, unix.IFLA_OPERSTATE, unix.IFLA_CARRIER_CHANGES, unix.IFLA_PROP_LIST} {
		gist = fmt.Appendf(gist, "%x,", nldump.Find(m[unix.SizeofIfInfomsg:], kind))
	}
	return string(gist)
}

// linkRequest is the body of a request for a link, or with index 0 for all.
func linkRequest(index int) []byte {
	const skipStatistics = 1 << 3 // RTEXT_FILTER_SKIP_STATS
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	return slices.Concat(header.Serialize(), nl.NewRtAttr(unix.IFLA_EXT_MASK, nl.Uint32Attr(skipStatistics)).Serialize())
}

// askForLink reads one link. netlink.LinkByIndex takes a socket and a buffer of 64 KiB each time.
func askForLink(conn *rtnetlink.Conn, index int) (linkMessage, error) {
	answer, err := conn.Execute(rtnetlink.Message{Header: rtnetlink.Header{Type: unix.RTM_GETLINK, Flags: rtnetlink.Request}, Data: linkRequest(index)})
	if err != nil {
		return nil, err
	}
	if len(answer) == 0 || len(answer[0].Data) < unix.SizeofIfInfomsg {
		return nil, unix.EBADMSG
	}
	return answer[0].Data, nil
}

// pickLinks reads the links one at a time, and parses those that pick wants. The kernel
// leaves out those of other kinds, if one is given and its module is loaded.
func pickLinks(kind string, pick func(linkMessage) bool) (picked []netlink.Link, err error) {
	request := nldump.Request{Family: unix.NETLINK_ROUTE, Type: unix.RTM_GETLINK, Body: linkRequest(0)}
	if kind != "" {
		info := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
		info.AddRtAttr(unix.IFLA_INFO_KIND, nl.ZeroTerminated(kind))
		request.Body = append(request.Body, info.Serialize()...)
	}
	var unreadable error
	err = nldump.Each(request, func(m nldump.Message) bool {
		if len(m.Body) >= unix.SizeofIfInfomsg && pick(m.Body) {
			var l netlink.Link
			l, unreadable = netlink.LinkDeserialize(nil, slices.Clone(m.Body))
			picked = append(picked, l)
		}
		return unreadable == nil
	})
	if err = errors.Join(err, unreadable); err != nil {
		return nil, fmt.Errorf("list links: %w", err)
	}
	return picked, nil
}

// listMacvlans lists those of vipd.
func listMacvlans(mark Mark) ([]netlink.Link, error) {
	isOurs := func(m linkMessage) bool {
		return number(nldump.Find(m[unix.SizeofIfInfomsg:], unix.IFLA_GROUP))&^doomed == uint32(mark)
	}
	return dump(func() ([]netlink.Link, error) { return pickLinks("macvlan", isOurs) })
}

// linkSet has links by their index.
type linkSet map[int]netlink.Link

// fetch adds a link, unless it is there already or does not exist.
func (s linkSet) fetch(conn *rtnetlink.Conn, index int) error {
	if s[index] != nil || index == 0 {
		return nil
	}
	m, err := askForLink(conn, index)
	if errors.Is(err, unix.ENODEV) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read a link: %w", err)
	}
	return s.add(netlink.LinkDeserialize(nil, m))
}

func (s linkSet) add(l netlink.Link, err error) error {
	if err == nil {
		s[l.Attrs().Index] = l
	} else if !errors.As(err, new(netlink.LinkNotFoundError)) {
		return fmt.Errorf("read a link: %w", err)
	}
	return nil
}

// fetchParents adds the links that those of the set rest on.
func (s linkSet) fetchParents(conn *rtnetlink.Conn) error {
	for size := 0; size != len(s); {
		size = len(s)
		for _, l := range s {
			if err := s.fetch(conn, parentOf(l)); err != nil {
				return err
			}
		}
	}
	return nil
}

// parentOf is the link that a VLAN or the like rests on, if that is in this namespace, or else 0.
func parentOf(l netlink.Link) int {
	switch l.Type() {
	case "vlan", "macvlan", "macvtap", "ipvlan":
		if l.Attrs().NetNsID < 0 {
			return l.Attrs().ParentIndex
		}
	}
	return 0
}
