package main

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

const (
	fastestFailover = 20 * time.Millisecond
	defaultLease    = 10 * time.Second
)

// The settings that are compared.
var (
	atDefaults = []contender{keepalived{advert: time.Second}, vipd{}}
	atFastest  = []contender{keepalived{advert: 10 * time.Millisecond}, vipd{failover: fastestFailover}}
)

// site is a contender serving a client, in a lab with a gateway.
type site struct {
	deployment
	t      lab.T
	lab    *lab.Lab
	hosts  lab.Hosts
	client *lab.Host
	vips   []netip.Addr
}

func newSite(t lab.T, c contender, family lab.Family, hosts, addresses int) *site {
	l := lab.NewWide(t, family)
	l.Gateway()
	s := &site{t: t, lab: l, client: l.Client(), vips: l.Addrs(1000, addresses)}
	for i := range hosts {
		s.hosts = append(s.hosts, l.Host(fmt.Sprint("h", i+1)))
	}
	l.Heal() // sets up the switch's filter, which is slow the first time
	s.deployment = c.deploy(t, s.hosts, s.vips)
	l.WaitPlacement(s.vips...)
	// Repeats of the first announcements must not be mistaken for a failover's.
	time.Sleep(time.Second)
	return s
}

// waitCalm waits until a site of many addresses has repeated its first announcements. In the lab
// their sender pays for the work of every kernel that hears them, so they can go on for seconds.
func (s *site) waitCalm() {
	const longestPause, strays = 2200 * time.Millisecond, 20 // between two repeats; frames that are none
	heard := func() uint64 { return s.client.Link(0).Device().Attrs().Statistics.RxPackets }
	count, since := heard(), time.Now()
	lab.Eventually(s.t, "the end of the first announcements", func() bool {
		if now := heard(); now > count+strays {
			count, since = now, time.Now()
		}
		return time.Since(since) > longestPause
	})
}

// holder returns the holder of the first address.
func (s *site) holder() *lab.Host { return s.lab.WaitHolder(s.vips[0]) }

// randomPhase waits for a part of the longest heartbeat period in use, a second.
func randomPhase() { time.Sleep(rand.N(time.Second)) }

// outage cuts off the holder, and returns what a client saw.
func (s *site) outage() lab.Traffic {
	old := s.holder()
	stream := s.client.Stream(s.vips[0])
	randomPhase()
	old.Cut()
	stream.WaitServedBy(s.hosts.Without(old)...)
	time.Sleep(100 * time.Millisecond)
	return stream.Stop()
}

// timeToReplies cuts off a host, and returns how long it took until the client had
// had a reply from each of that host's addresses.
func (s *site) timeToReplies(lost *lab.Host) time.Duration {
	chase, pids := s.client.Chase(lost, lost.Held()), s.pids(lost)
	randomPhase()
	start := time.Now()
	lost.Cut()
	// A real lost host takes no processor from its successor, and no lock of its kernel.
	for _, pid := range pids {
		if err := unix.Kill(pid, unix.SIGSTOP); err != nil {
			s.t.Fatalf("stop process %d of %s: %v", pid, lost, err)
		}
	}
	return chase.WaitReplies().Sub(start)
}

// race takes n samples of each contender, each in a lab of its own, with at most
// that many labs at once. The contenders take turns, so they meet the same noise.
func race[V any](contenders []contender, n, labs int, sample func(lab.T, contender) V) (map[string][]V, error) {
	samples := map[string][]V{}
	for _, c := range contenders {
		samples[c.name()] = make([]V, n)
	}
	var group errgroup.Group
	group.SetLimit(labs)
	failed := make(chan struct{}, n*len(contenders))
	for i := range n {
		for _, c := range contenders {
			group.Go(func() error {
				if len(failed) > 0 {
					return nil
				}
				if err := lab.Run(func(t lab.T) { samples[c.name()][i] = sample(t, c) }); err != nil {
					failed <- struct{}{}
					return fmt.Errorf("%s: %w", c.name(), err)
				}
				return nil
			})
		}
	}
	return samples, group.Wait()
}

// compareMedians makes a line whose target is a median that many times shorter.
func compareMedians(measure string, samples map[string][]time.Duration, factor float64) result {
	theirs, ours := times(samples["keepalived"]), times(samples["vipd"])
	ratio := float64(theirs.median()) / float64(ours.median())
	target := fmt.Sprintf("%g times shorter", factor)
	if factor == 1 {
		target = "no slower"
	}
	return result{
		Measure: measure,
		Rival:   millis(theirs.median()),
		Vipd:    fmt.Sprintf("%s (%.2fx)", millis(ours.median()), ratio),
		Target:  target,
		Pass:    ratio >= factor,
		Note:    fmt.Sprintf("%d losses each; keepalived %s, vipd %s", len(ours), theirs.spread(), ours.spread()),
		Samples: map[string]times{"keepalived": theirs, "vipd": ours},
	}
}
