// Package chaos puts five real daemons through hundreds of random faults, and
// judges them by what clients and kernels saw. Its tests have the build tag soak:
//
//	go test -tags soak -timeout 30m -v ./internal/lab/chaos
//
// TestChaos has ordinary groups. TestQuorumChaos has a group with a quorum, which
// two hosts must never serve at once, and a client beside each host that may serve it.
//
// VIPD_CHAOS_FAULTS sets the number of faults (300). VIPD_CHAOS_SEED repeats a
// run's faults, hosts and lengths, though not the daemons' timing. In TestQuorumChaos
// it picks each host by its role, such as the holder. An even seed
// gossips over IPv6, an odd one over IPv4.
package chaos
