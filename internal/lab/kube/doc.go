// Package kube tests vipd and vipd-kube against real etcd, kube-apiserver and
// kube-proxy, all on the lab's hosts. Run it with test.sh.
//
// There is no kubelet, so the tests write Nodes and EndpointSlices themselves. An
// endpoint is a machine's echo server. Nothing listens on a Service's own port, so
// an answer there has passed through kube-proxy's rules.
//
// The tests assert order and outcome, and only log times. The benchmarks assert
// the speed targets. The files named harness_* hold what both share.
package kube
