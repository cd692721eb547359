//go:build vm

package ndp

import (
	"testing"

	"github.com/vishvananda/netlink"
)

func TestVMAnswersOnABond(t *testing.T) {
	t.Parallel()
	s := newSite(t, func(_ *site, a netlink.LinkAttrs) netlink.Link {
		bond := netlink.NewLinkBond(a)
		bond.Mode = netlink.BOND_MODE_ACTIVE_BACKUP
		return bond
	})
	checkAnswers(s)
}

func TestVMAnswersOnAVLAN(t *testing.T) {
	t.Parallel()
	checkAnswers(newSite(t, func(s *site, a netlink.LinkAttrs) netlink.Link {
		s.tag, a.ParentIndex = []byte{0x81, 0, 0, 7}, s.cable.Attrs().Index
		return &netlink.Vlan{LinkAttrs: a, VlanId: 7}
	}))
}

// Older kernels treat elements that have timed out in another way.
func TestVMLeaseEndsAndStaysEnded(t *testing.T) { t.Parallel(); checkLease(newSite(t, nil)) }
