// Package chaos puts five real daemons through hundreds of random faults, and
// judges them by what clients and kernels saw. Its test has the build tag soak:
//
//	go test -tags soak -timeout 30m -v ./internal/lab/chaos
//
// VIPD_CHAOS_FAULTS sets the number of faults (300). VIPD_CHAOS_SEED repeats a
// run's faults, hosts and lengths, though not the daemons' timing. An even seed
// gossips over IPv6, an odd one over IPv4.
package chaos
