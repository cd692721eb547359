// Package sim has only tests. They drive the real election over a model of hosts,
// kernel leases and the wire, in simulated time. A seed replays a run exactly.
package sim
