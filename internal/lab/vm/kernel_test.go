//go:build vm

package vm

import "testing"

// Other packages' guest tests count on these.
func TestVMKernelHasWhatTestsNeed(t *testing.T) {
	sh(t, `unshare --net sh -ec '
		ip link add dummy0 type dummy
		ip link add bond0 type bond
		ip link add link dummy0 name vlan7 type vlan id 7
		ipvsadm --add-service --tcp-service 192.0.2.10:80 --scheduler rr
		nft add table inet probe'`)
	sh(t, `test -x /lib/systemd/systemd-networkd && test -x "$VIPD_BINARY"`)
}
