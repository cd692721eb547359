package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"vipd/internal/lab"
)

func init() {
	register(row{name: "quorum", order: 45, run: quorumRow, about: "failover of a group with a quorum: power loss, a frozen daemon, a planned move"})
}

const (
	defaultFence = time.Second
	// fenceFactor is the target: a median failover of at most that many fences.
	fenceFactor = 1.3
)

// voting is vipd at its default settings, with a quorum in which every host votes.
type voting struct{ vipd }

func (v voting) deploy(_ lab.T, hosts lab.Hosts, vips []netip.Addr) deployment {
	var names []string
	for _, h := range hosts {
		names = append(names, h.Name)
	}
	hosts.Configure(lab.Config{
		Peers: hosts, Cluster: "voters: [" + strings.Join(names, ", ") + "]",
		Body: lab.Group("bench", vips...) + "    quorum: true\n",
	})
	hosts.Start()
	hosts.WaitJoined()
	return v
}

func quorumRow(b *bench) error {
	limit := time.Duration(fenceFactor * float64(defaultFence))
	for _, loss := range []struct {
		name string
		do   func(*lab.Host)
	}{{"power loss", (*lab.Host).PowerOff}, {"frozen daemon", (*lab.Host).Freeze}} {
		failovers, outages, err := changeHolder(pick(b, 20, 2), func(holder, _ *lab.Host) { loss.do(holder) })
		if err != nil {
			return err
		}
		r := quorumResult("Median failover with a quorum, "+loss.name, failovers)
		r.Vipd += fmt.Sprintf(" (%.2f fences)", float64(failovers.median())/float64(defaultFence))
		r.Target, r.Pass = fmt.Sprintf("at most %g times cluster.fence", fenceFactor), failovers.median() <= limit
		b.report(r)
		b.report(quorumResult("  of that, the outage, "+loss.name, outages))
	}
	_, gaps, err := changeHolder(pick(b, 20, 2), func(holder, other *lab.Host) { holder.MustVipd("move", "bench", "--to", other.Name) })
	if err != nil {
		return err
	}
	b.report(quorumResult("Median gap of a planned move with a quorum", gaps))
	return nil
}

// changeHolder makes the holder of three voters lose its address, n times. A failover lasts from the cause to another
// host's first answer. The outage can be shorter, since a frozen holder's kernel serves until its fence.
func changeHolder(n int, cause func(holder, other *lab.Host)) (failovers, outages times, err error) {
	type sample struct{ failover, outage time.Duration }
	samples, err := race([]contender{voting{}}, n, 2, func(t lab.T, c contender) sample {
		s := newSite(t, c, lab.IPv4, 3, 1)
		holder, stream, sniffer := s.holder(), s.client.Stream(s.vips[0]), s.client.Sniff()
		others := s.hosts.Without(holder)
		randomPhase()
		start := time.Now()
		cause(holder, others[0])
		stream.WaitServedBy(others...)
		time.Sleep(100 * time.Millisecond)
		answers := sniffer.Frames(func(f lab.Frame) bool {
			return f.Kind == lab.UDPDatagram && f.From == s.vips[0] && !slices.Equal(f.Src, holder.MAC())
		})
		return sample{answers[0].At.Sub(start), stream.Stop().Outage}
	})
	for _, s := range samples["vipd"] {
		failovers, outages = append(failovers, s.failover), append(outages, s.outage)
	}
	return failovers, outages, err
}

func quorumResult(measure string, samples times) result {
	return result{
		Measure: measure, Vipd: millis(samples.median()),
		Note:    fmt.Sprintf("%d runs, %s", len(samples), samples.spread()),
		Samples: map[string]times{"vipd": samples},
	}
}
