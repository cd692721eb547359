// Package sessions tests what real daemons make of the calls of vipd-bgp, and what status,
// doctor and the metrics then show. A stand-in makes the calls, so no router is needed.
// It also has the daemon's other reports about routed groups. It has only tests.
package sessions
