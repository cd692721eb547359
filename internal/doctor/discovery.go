package doctor

import (
	"fmt"

	"vipd/internal/gossip"
	"vipd/internal/problem"
)

const noBeaconsFix = "Remove the cause that it names, or set cluster.bind to a link that the hosts share. The daemon tries again by itself, and keeps the members that it has met."

const nobodyFoundFix = "Start vipd on another host of this segment, with the same cluster.key, cluster.name and cluster.port. If one is running, run vipd doctor there too, and see that both gossip on this segment and in one family."

// checkDiscovery stands in for a daemon that is not running.
func (e *exam) checkDiscovery() {
	e.skip("Which hosts cluster.discover finds: that needs a running daemon.")
	if !e.Gossip.IsValid() {
		return
	}
	if _, err := gossip.BeaconSite(e.Gossip, e.Links); err != nil {
		e.add(Warning, Discovery, fmt.Sprintf("With cluster.discover, %v.", err), noBeaconsFix)
	}
}

// relayDiscovery is relay for the kind discovery-failed, which has a subject if nobody was found.
func (e *exam) relayDiscovery(p problem.Problem) {
	fix := noBeaconsFix
	if p.Subject != "" {
		fix = nobodyFoundFix
	}
	e.add(Warning, Discovery, p.Text, fix)
}
