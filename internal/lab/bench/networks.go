package main

import (
	"net/netip"
	"time"

	"vipd/internal/lab"
)

// network is an ordinary network, with no daemon yet.
type network struct {
	hosts  lab.Hosts
	client *lab.Host
	vips   []netip.Addr
	// target is what the client talks to: the first address, or a machine behind it.
	target netip.Addr
	// every is the time between the client's packets, and so the shortest outage that it can see.
	every time.Duration
	// worsen, if set, is called once the daemons have settled.
	worsen func()
	fault  func(holder *lab.Host)
}

// usualGap keeps the clients of six labs cheap, and is small beside an outage of hundreds of milliseconds.
const usualGap = 5 * time.Millisecond

var networks = []struct {
	name  string
	build func(*lab.Lab) network
}{
	{"Saturated link", saturatedLink},
	{"Round trip of 200 ms", longRoundTrip},
	{"Bursts of loss", burstsOfLoss},
	{"Bridge", func(l *lab.Lab) network { return hypervisors(l, false) }},
	{"Bridge and cluster link", func(l *lab.Lab) network { return hypervisors(l, true) }},
	{"Two links", twoLinks},
	{"Router pair", routerPair},
}

// threeHosts is a clean network, whose fault is that the switch cuts off the holder.
func threeHosts(l *lab.Lab) network {
	l.Gateway()
	return serving(l, l.Hosts("h1", "h2", "h3"))
}

func serving(l *lab.Lab, hosts lab.Hosts) network {
	vip := l.Addr(10)
	return network{hosts: hosts, client: l.Client(), vips: []netip.Addr{vip}, target: vip, every: usualGap, fault: (*lab.Host).Cut}
}

// pullCable takes the carrier from the holder's link for the first address.
func (n network) pullCable(holder *lab.Host) { holder.LinkFor(n.vips[0]).Unplug() }

func saturatedLink(l *lab.Lab) network {
	n, uploader := threeHosts(l), l.Client()
	n.worsen = func() { n.hosts.Saturate(uploader, n.target) }
	return n
}

func longRoundTrip(l *lab.Lab) network {
	n := threeHosts(l)
	n.worsen = func() { l.LAN.RoundTrip(200 * time.Millisecond) }
	return n
}

func burstsOfLoss(l *lab.Lab) network {
	n := threeHosts(l)
	n.worsen = n.hosts.LoseInBursts
	return n
}

func hypervisors(l *lab.Lab, clusterLink bool) network {
	l.Gateway()
	hosts, _ := l.Hypervisors(clusterLink, "h1", "h2", "h3")
	n := serving(l, hosts)
	if clusterLink {
		n.every = time.Millisecond // both daemons need only a few
	}
	n.fault = n.pullCable
	return n
}

func twoLinks(l *lab.Lab) network {
	n := threeHosts(l)
	for _, h := range n.hosts {
		h.PlugTwice()
		// The usual settings for such hosts: each link answers ARP only for its own addresses.
		h.Sysctl("net.ipv4.conf.all.arp_ignore", "1")
		h.Sysctl("net.ipv4.conf.all.arp_announce", "2")
	}
	n.fault = n.pullCable
	return n
}

func routerPair(l *lab.Lab) network {
	r := l.Routers()
	n := network{hosts: r.Hosts, client: r.Client, vips: []netip.Addr{r.Inside, r.Outside}, target: r.Provider.Addr(), every: usualGap}
	n.fault = n.pullCable
	return n
}
