// Package e2e tests, on real daemons in three racks, what the stages of holding do for routed
// addresses: hooks, routes and rules, ports and connections. It has only tests.
package e2e
