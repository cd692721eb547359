// Demo runs three masters and two workers in the lab, cuts off the holder of the
// control-plane address, and prints the outage that a client measured.
package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"vipd/internal/lab"
)

const groups = `groups:
  control-plane:
    role: master
    addresses: [192.0.2.10]
  services:
    role: worker
    mode: spread
    addresses: [192.0.2.100-192.0.2.116]
`

func main() {
	lab.Isolate()
	if err := lab.Run(demo); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func demo(t lab.T) {
	l := lab.New(t, lab.IPv4)
	l.Gateway()
	masters, workers, client := l.Hosts("m1", "m2", "m3"), l.Hosts("w1", "w2"), l.Client()
	hosts, vip := slices.Concat(masters, workers), l.Addr(10)
	config := lab.Config{Peers: masters, Role: "worker", Body: groups}
	workers.Configure(config)
	config.Role = "master"
	masters.Configure(config)

	fmt.Println("Five hosts start in network namespaces, with no link to this machine's network.")
	fmt.Println("All have this file, but w1 and w2 say `role: worker`:")
	show(config.String())
	hosts.Start()
	hosts.WaitJoined()
	placement := l.WaitPlacement(append(l.Addrs(100, 17), vip)...)
	old := placement[vip]
	witness := masters.Without(old)[0]
	witness.WaitStatus("every holder", func(s lab.Status) bool {
		for addr, holder := range placement {
			if s.Holder(addr) != holder.Name {
				return false
			}
		}
		return true
	})
	showStatus(witness)

	fmt.Printf("A client sends a packet to %s every millisecond.\n", vip)
	stream := client.Stream(vip)
	time.Sleep(time.Second)
	fmt.Printf("The switch port of the holder, %s, stops forwarding.\n\n", old)
	old.Cut()
	next := stream.WaitServedBy(masters.Without(old)...)
	time.Sleep(time.Second)
	traffic := stream.Stop()

	fmt.Printf("%s took over, and logged:\n", next)
	show(strings.Join(next.LogLines("acquired"), ""))
	showStatus(witness)
	fmt.Printf("The client measured an outage of %d ms: %d of %d packets were lost.\n",
		traffic.Outage.Round(time.Millisecond).Milliseconds(), traffic.Lost, traffic.Sent)
}

func showStatus(h *lab.Host) {
	fmt.Printf("%s# vipd status\n", h)
	show(h.MustVipd("status"))
}

func show(text string) {
	fmt.Println()
	for line := range strings.Lines(text) {
		fmt.Println(strings.TrimRight("  "+line, " \n"))
	}
	fmt.Println()
}
