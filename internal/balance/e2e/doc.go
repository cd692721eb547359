// Package e2e tests balancing with real daemons, and counts what clients saw.
// One suite runs on nftables in the lab and on IPVS in the guest.
package e2e
