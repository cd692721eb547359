package needs

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/internal/flows"
	"vipd/internal/sockets"
)

// Each request here reads, or is incomplete. The kernel's error then tells how far it got.

type family int

const (
	ipv4 family = unix.AF_INET
	ipv6 family = unix.AF_INET6
)

type kernel struct {
	release string // as uname -r prints it
	metric  int    // the attribute that carries an address's metric
}

func runningKernel() kernel {
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only for a bad pointer
	return kernel{unix.ByteSliceToString(name.Release[:]), unix.IFA_RT_PRIORITY}
}

// atLeast can prove that a kernel has a feature that no option leaves out, but not that it lacks one.
func (k kernel) atLeast(major, minor int) bool {
	have := make([]int, 2)
	_, err := fmt.Sscanf(k.release, "%d.%d", &have[0], &have[1])
	return err == nil && slices.Compare(have, []int{major, minor}) >= 0
}

// lacksAddressMetric sends a metric that is too short. A kernel that knows the attribute answers
// ERANGE, and logs a line. Another ignores it, and goes on to find that there is no address.
func (k kernel) lacksAddressMetric() bool {
	if k.atLeast(4, 18) {
		return false
	}
	request := nl.NewNetlinkRequest(unix.RTM_NEWADDR, unix.NLM_F_ACK)
	request.AddData(nl.NewIfAddrmsg(unix.AF_INET))
	request.AddData(nl.NewRtAttr(k.metric, []byte{0}))
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return errors.Is(err, unix.EINVAL)
}

func lacksIPv6() bool {
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		unix.Close(fd)
	}
	return errors.Is(err, unix.EAFNOSUPPORT)
}

// lacksBridge asks for a bridge whose MAC is too short, since it needs no link beneath it.
func lacksBridge() bool { return lacksLinkKind("bridge", nl.NewRtAttr(unix.IFLA_ADDRESS, []byte{0})) }

// lacksLinkKind asks for a link that the driver refuses with EINVAL, such as one without the link beneath it.
func lacksLinkKind(kind string, attrs ...*nl.RtAttr) bool {
	info := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
	info.AddRtAttr(nl.IFLA_INFO_KIND, nl.NonZeroTerminated(kind))
	request := nl.NewNetlinkRequest(unix.RTM_NEWLINK, unix.NLM_F_CREATE|unix.NLM_F_EXCL|unix.NLM_F_ACK)
	request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	request.AddData(info)
	for _, attr := range attrs {
		request.AddData(attr)
	}
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return errors.Is(err, unix.EOPNOTSUPP)
}

// lacksRules looks at the kernel's own rules, which have a protocol if any rule can.
func (k kernel) lacksRules(f family) bool {
	rules, err := netlink.RuleList(int(f))
	if err != nil {
		return errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT)
	}
	return !k.atLeast(4, 17) && !slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Protocol != 0 })
}

// The kernel answers EINVAL for a part of netfilter that it lacks.
func lacksConntrack() bool {
	err := flows.Available()
	return errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EPROTONOSUPPORT)
}

func lacksSocketList() bool {
	err := sockets.TryList()
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EPROTONOSUPPORT)
}

func lacksSocketDestroy() bool { return errors.Is(sockets.TryDestroy(), unix.EOPNOTSUPP) }
