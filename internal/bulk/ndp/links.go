package ndp

import (
	"errors"
	"fmt"
	"math"

	mnetlink "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/nlwatch"
	"vipd/internal/sysctl"
)

// link is what the rules say about a link.
type link struct {
	index  int
	name   string
	mac    election.MAC
	router bool
}

// readLinks leaves out the links that are gone, or are not Ethernet.
func readLinks(indexes []int) (map[int]link, error) {
	links := map[int]link{}
	for _, index := range indexes {
		found, err := netlink.LinkByIndex(index)
		if errors.As(err, new(netlink.LinkNotFoundError)) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("read link %d: %w", index, err)
		}
		if a := found.Attrs(); len(a.HardwareAddr) == len(election.MAC{}) {
			forwarding := sysctl.Read("ipv6/conf/" + a.Name + "/forwarding")
			links[index] = link{index, a.Name, election.MAC(a.HardwareAddr), forwarding != "" && forwarding != "0"}
		}
	}
	return links, nil
}

// watchLinks calls changed, from another goroutine, at any news of the given links or of
// their IPv6 settings, until the result is closed. Other links cost it nothing.
func watchLinks(indexes []int, changed func()) (*mnetlink.Conn, error) {
	// A link's message has the index in its header, and one of settings in its first attribute.
	const inHeader, inAttribute = unix.SizeofNlMsghdr + 4, unix.SizeofNlMsghdr + 8
	var program []bpf.Instruction
	for _, offset := range []uint32{inHeader, inAttribute} {
		program = append(program, bpf.LoadAbsolute{Off: offset, Size: 4})
		for _, index := range indexes {
			program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: nlwatch.Loaded32(uint32(index)), SkipFalse: 1}, bpf.RetConstant{Val: math.MaxUint32})
		}
	}
	conn, err := mnetlink.Dial(unix.NETLINK_ROUTE, &mnetlink.Config{Groups: 1<<(unix.RTNLGRP_LINK-1) | 1<<(unix.RTNLGRP_IPV6_NETCONF-1)})
	if err != nil {
		return nil, fmt.Errorf("watch links: %w", err)
	}
	_ = nlwatch.Filter(conn, append(program, bpf.RetConstant{})) // without it, there is only more to hear
	go nlwatch.Listen(conn, changed)
	return conn, nil
}
