package main

import (
	"fmt"
	"os"
	"slices"
	"time"

	"vipd/internal/lab"
)

func init() {
	register(row{name: "size", order: 5, run: sizeRow, about: "the size of the binary"})
	register(row{
		name: "idle", order: 60, needs: []string{"keepalived"}, run: idleRow,
		about: "CPU and memory at rest, at the same failover time, with and without others' ARP",
	})
}

const (
	chatterEvery = time.Second / 20
	// chatterAllowance is for the noise between two labs, in % of a core on each host.
	// A daemon that wakes for each broadcast needs about 0.2.
	chatterAllowance = 0.04
)

func sizeRow(b *bench) error {
	return lab.Run(func(t lab.T) {
		info, err := os.Stat(lab.Binary(t))
		if err != nil {
			t.Fatalf("%v", err)
		}
		megabytes := float64(info.Size()) / 1e6
		b.report(result{Measure: "Binary", Vipd: fmt.Sprintf("%.1f MB", megabytes), Target: "at most 16 MB", Pass: megabytes <= 16})
	})
}

// rest is what a cluster uses when nothing happens.
type rest struct {
	holder cost
	all    float64 // CPU of its hosts together
}

// idleRow measures all its labs in the same seconds, so that they meet the same noise.
func idleRow(b *bench) error {
	const hosts = 3
	return lab.Run(func(t lab.T) {
		rival := keepalived{advert: 80 * time.Millisecond}
		var sites []*site
		for _, c := range []contender{rival, vipd{}, rival, vipd{}} {
			sites = append(sites, newSite(t, c, lab.IPv4, hosts, 1))
		}
		chatter(sites[2:], pick(b, 8*time.Second, 5*time.Second)) // both repeat their announcements at first
		var meters []func() rest
		for _, s := range sites {
			holder, all := s.meter(lab.Hosts{s.holder()}), s.meter(s.hosts)
			meters = append(meters, func() rest { return rest{holder(), hosts * all().cpu} })
		}
		chatter(sites[2:], pick(b, 30*time.Second, 4*time.Second))
		theirs, ours, theirsWithARP, oursWithARP := meters[0](), meters[1](), meters[2](), meters[3]()

		compare := func(measure string, theirs, ours, times float64, target string) {
			b.report(result{
				Measure: measure, Rival: fmt.Sprintf("%.2f%%", theirs), Vipd: fmt.Sprintf("%.2f%% (%.2fx)", ours, ours/theirs),
				Target: target, Pass: ours <= times*theirs,
			})
		}
		compare("Idle CPU of the holder (advert_int 0.08)", theirs.holder.cpu, ours.holder.cpu, 1, "no more")
		compare("Idle CPU of three hosts together", theirs.all, ours.all, 3, "at most 3 times")
		more := (oursWithARP.all - ours.all) / hosts
		b.report(result{
			Measure: "  with 20 unrelated ARP broadcasts a second",
			Rival:   fmt.Sprintf("%.2f%%", theirsWithARP.all), Vipd: fmt.Sprintf("%.2f%% (%+.3f on each)", oursWithARP.all, more),
			Target: fmt.Sprintf("no more than without (noise: %g on each)", chatterAllowance), Pass: more <= chatterAllowance,
		})
		b.report(result{
			Measure: "Resident memory of the holder",
			Rival:   fmt.Sprintf("%.1f MiB", theirs.holder.memory), Vipd: fmt.Sprintf("%.1f MiB", ours.holder.memory),
			Target: "at most 18 MiB", Pass: ours.holder.memory <= 18,
		})
	})
}

// chatter has each site's client ask by ARP for addresses that nobody has.
func chatter(sites []*site, period time.Duration) {
	ticker := time.NewTicker(chatterEvery)
	defer ticker.Stop()
	for i := range int(period / chatterEvery) {
		<-ticker.C
		for _, s := range sites {
			mac, everyone := s.client.MAC(), []byte{255, 255, 255, 255, 255, 255}
			arpRequest := []byte{0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, 1}
			s.client.Link(0).Inject(slices.Concat[[]byte](everyone, mac, arpRequest,
				mac, s.client.Addr().AsSlice(), make([]byte, len(mac)), s.lab.Addr(2000+i).AsSlice()))
		}
	}
}
