// Package e2e tests heartbeats by ICMP echo, with real daemons.
package e2e
