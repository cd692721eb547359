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

// twins are labs that differ in nothing. Their costs still differ by up to a quarter.
type twins []*site

const twinsEach, hostsEach = 3, 3

func newTwins(t lab.T, c contender) (all twins) {
	for range twinsEach {
		all = append(all, newSite(t, c, lab.IPv4, hostsEach, 1))
	}
	return all
}

// meter starts to measure, and returns a function that gives their mean since then.
func (ts twins) meter() func() rest {
	var holders, clusters []func() cost
	for _, s := range ts {
		holders, clusters = append(holders, s.meter(lab.Hosts{s.holder()})), append(clusters, s.meter(s.hosts))
	}
	return func() (mean rest) {
		for i := range ts {
			holder := holders[i]()
			mean.holder.cpu += holder.cpu / twinsEach
			mean.holder.memory += holder.memory / twinsEach
			mean.all += hostsEach * clusters[i]().cpu / twinsEach
		}
		return mean
	}
}

// idleRow measures all its labs in the same seconds, so that they meet the same noise.
func idleRow(b *bench) error {
	return lab.Run(func(t lab.T) {
		rival := keepalived{advert: 80 * time.Millisecond}
		kinds := []twins{newTwins(t, rival), newTwins(t, vipd{}), newTwins(t, rival), newTwins(t, vipd{})}
		noisy := slices.Concat(kinds[2:]...)
		chatter(noisy, pick(b, 8*time.Second, 5*time.Second)) // both repeat their announcements at first
		var meters []func() rest
		for _, ts := range kinds {
			meters = append(meters, ts.meter())
		}
		chatter(noisy, pick(b, 30*time.Second, 4*time.Second))
		theirs, ours, theirsWithARP, oursWithARP := meters[0](), meters[1](), meters[2](), meters[3]()

		compare := func(measure string, theirs, ours, times float64, target string) {
			b.report(result{
				Measure: measure, Rival: fmt.Sprintf("%.2f%%", theirs), Vipd: fmt.Sprintf("%.2f%% (%.2fx)", ours, ours/theirs),
				Target: target, Pass: ours <= times*theirs,
			})
		}
		compare("Idle CPU of the holder (advert_int 0.08)", theirs.holder.cpu, ours.holder.cpu, 1, "no more")
		compare("Idle CPU of three hosts together", theirs.all, ours.all, 3, "at most 3 times")
		more := (oursWithARP.all - ours.all) / hostsEach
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
