package netif

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/sysctl"
)

// A virtual MAC is a macvlan on the address's link. Only a holder has it. Its link
// group is the cluster's mark, and vipd touches no link without that.

// doomed is added to the link group of macvlans that are about to be deleted.
const doomed = 1 << 30

// macOnLink is a virtual MAC on one of the host's links.
type macOnLink struct {
	parent int
	mac    election.MAC
}

// virtualMACOf reports whether vipd made l, and for what.
func virtualMACOf(l netlink.Link, mark Mark) (macOnLink, bool) {
	attrs := l.Attrs()
	if l.Type() != "macvlan" || attrs.Group&^doomed != uint32(mark) {
		return macOnLink{}, false
	}
	return macOnLink{attrs.ParentIndex, election.MAC(attrs.HardwareAddr)}, true
}

// MacvlanName is that of a virtual MAC's link. It is the same after each move and reboot.
func MacvlanName(parent string, mac election.MAC, mark Mark) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %d", parent, mac, mark))
	return fmt.Sprintf("vipd%x", sum[:4])
}

// addMacvlan makes a link that is down.
func addMacvlan(parent netlink.Link, mac election.MAC, mark Mark) (netlink.Link, error) {
	// The kernel would put it on the link beneath those, which may be in another namespace.
	if kind := parent.Type(); slices.Contains([]string{"macvlan", "macvtap", "ipvlan"}, kind) {
		return nil, fmt.Errorf("%s is a %s, which cannot carry a virtual MAC", parent.Attrs().Name, kind)
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.ParentIndex = MacvlanName(parent.Attrs().Name, mac, mark), parent.Attrs().Index
	attrs.HardwareAddr, attrs.Group = mac[:], uint32(mark)
	// In private mode it would keep another holder's announcements from the link beneath.
	l := &netlink.Macvlan{LinkAttrs: attrs, Mode: netlink.MACVLAN_MODE_BRIDGE}
	if err := netlink.LinkAdd(l); err != nil {
		return nil, fmt.Errorf("make a macvlan on %s: %v", parent.Attrs().Name, err) //nolint:errorlint // a bare errno would not say what failed
	}
	return l, nil
}

// fewLinks go one by one.
const fewLinks = 8

// deleteLinks removes links of ours. The kernel takes tens of milliseconds for each request,
// so many first move to a link group of their own, and then go in one. That move makes a link
// send MLD reports, unless it is gone within a few ticks, and those draw the clients back.
func deleteLinks(links []netlink.Link, mark Mark) error {
	if len(links) <= fewLinks {
		var errs []error
		for _, l := range links {
			errs = append(errs, ignoreGone(netlink.LinkDel(l)))
		}
		return errors.Join(errs...)
	}
	group := uint32(mark) | doomed
	for _, l := range links {
		if err := ignoreGone(netlink.LinkSetGroup(l, int(group))); err != nil {
			return err
		}
	}
	request := nl.NewNetlinkRequest(unix.RTM_DELLINK, unix.NLM_F_ACK)
	request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	request.AddData(nl.NewRtAttr(unix.IFLA_GROUP, nl.Uint32Attr(group)))
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return ignoreGone(err)
}

func ignoreGone(err error) error {
	if errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// setting is a sysctl of one link. The first value is the one to set, and any other will do too.
type setting struct {
	name   string
	values []string
}

var (
	ipv4Parent = []setting{
		{"arp_ignore", []string{"1", "2", "8"}}, // or its own MAC would answer for the address too
		{"arp_announce", []string{"2"}},         // or its requests would teach clients its own MAC
	}
	ipv4Macvlan = []setting{
		{"arp_ignore", []string{"1"}}, // or the virtual MAC would answer for the host's own addresses
		{"arp_announce", []string{"2"}},
		{"arp_filter", []string{"0"}}, // replies leave by the link beneath
		{"rp_filter", []string{"2"}},  // likewise; the kernel takes the higher of this and "all"
	}
	// With these the link sends nothing of its own accord. Each frame would move the MAC
	// to this host's switch port, even after a dead daemon's lease has ended.
	ipv6Macvlan = []setting{
		{"addr_gen_mode", []string{"1"}},
		{"accept_ra", []string{"0"}},
		{"mldv2_unsolicited_report_interval", []string{"1", "4", "10"}}, // the kernel rounds it up to its tick
		{"disable_ipv6", []string{"0"}},
	}
	noIPv6 = []setting{{"disable_ipv6", []string{"1"}}}
)

func tuneLink(log *slog.Logger, family, link string, settings ...setting) error {
	var errs []error
	for _, s := range settings {
		path := family + "/conf/" + link + "/" + s.name
		// A kernel with no IPv6 lacks its settings. Adding the address then says so.
		if now := sysctl.Read(path); now != "" && !slices.Contains(s.values, now) {
			errs = append(errs, sysctl.Set(log, path, s.values[0]))
		}
	}
	return errors.Join(errs...)
}

// tuneMacvlan gives a macvlan, and the link beneath it, the settings that its addresses need.
func tuneMacvlan(log *slog.Logger, name, parent string, ipv4, ipv6 bool) error {
	var errs []error
	tune := func(family, link string, settings ...setting) {
		errs = append(errs, tuneLink(log, family, link, settings...))
	}
	tune("ipv4", name, ipv4Macvlan...)
	if ipv4 {
		tune("ipv4", parent, ipv4Parent...)
		tune("ipv4", name, setting{"forwarding", []string{sysctl.Read("ipv4/conf/" + parent + "/forwarding")}})
		errs = append(errs, CheckHostWideARP())
	}
	if ipv6 {
		tune("ipv6", name, ipv6Macvlan...)
	} else {
		tune("ipv6", name, noIPv6...)
	}
	return errors.Join(errs...)
}

// CheckHostWideARP finds the settings that overrule a macvlan's own. They concern every
// link, so vipd leaves them to the operator.
func CheckHostWideARP() error {
	for _, s := range []setting{{"arp_ignore", []string{"0", "1"}}, {"arp_filter", []string{"0"}}} {
		path := "ipv4/conf/all/" + s.name
		if now := sysctl.Read(path); now != "" && !slices.Contains(s.values, now) {
			return fmt.Errorf("%s is %s and should be %s", sysctl.Name(path), now, strings.Join(s.values, " or "))
		}
	}
	return nil
}

// linkLocalOf is the address that Linux would make for a MAC (RFC 4291, appendix A).
func linkLocalOf(m election.MAC) netip.Addr {
	return netip.AddrFrom16([16]byte{0: 0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}
