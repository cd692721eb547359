// Package routed tests routed addresses on real daemons in three racks: with a stand-in for
// BGP and, under the build tag bgp, with BIRD, FRR and vipd-bgp. It has only tests.
package routed
