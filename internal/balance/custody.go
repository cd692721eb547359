package balance

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/balance/rules"
	"vipd/internal/config"
	"vipd/internal/snapshot"
)

// vacancyLasts is how long an address that has lost its holder still counts as the
// cluster's. The next holder's first client must not wait for gossip.
const vacancyLasts = 10 * time.Second

// Holder is who has an address.
type Holder uint8

// The holders.
const (
	Nobody Holder = iota
	AMember
	AStranger // another machine, or another program on a member
)

// holdersOf says who has each address with a direct port.
func holdersOf(snap *snapshot.Snapshot) map[netip.Addr]Holder {
	holders := map[netip.Addr]Holder{}
	for _, g := range snap.Config.Groups {
		if slices.ContainsFunc(g.Ports, func(p config.Port) bool { return p.Forward == config.Direct }) {
			for _, a := range g.PortAddrs() {
				holders[a] = Nobody
			}
		}
	}
	for a := range snap.AllAddresses() {
		switch _, direct := holders[a.Addr]; {
		case !direct:
		case a.Holder >= 0:
			holders[a.Addr] = AMember
		case !a.Blocker.IsZero() || a.DefendedBy.IsValid() || a.Barred.Code == election.OwnAddress:
			holders[a.Addr] = AStranger
		}
	}
	return holders
}

// custody works out which addresses are the cluster's, and so may have landings.
type custody struct {
	inCluster map[netip.Addr]bool
	vacant    map[netip.Addr]time.Time // since when
}

// update reports whether the answer can change with no news.
func (k *custody) update(now time.Time, c Cluster, past rules.Past) (unsure bool) {
	landed := map[netip.Addr]bool{}
	for front := range past.Landings {
		landed[front.Addr.Addr()] = true
	}
	inCluster, vacant := map[netip.Addr]bool{}, map[netip.Addr]time.Time{}
	for a, holder := range c.Holders {
		switch {
		case holder == AMember:
			inCluster[a] = true
		case holder == Nobody && landed[a]:
			since, known := k.vacant[a]
			if !known || !c.Settled {
				since = now
			}
			vacant[a], inCluster[a] = since, now.Sub(since) < vacancyLasts
		}
	}
	k.inCluster, k.vacant = inCluster, vacant
	return len(vacant) > 0
}
