//go:build vm

package quorum

import "testing"

// In the guest, the balancer uses IPVS.
func TestVMNoOldWriteArrivesThroughIPVS(t *testing.T) { TestNoOldWriteArrivesThroughABalancedPort(t) }
