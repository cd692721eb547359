package main

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"vipd/internal/lab"
)

func init() {
	register(row{name: "thousand", order: 50, needs: []string{"keepalived"}, run: thousandRow, about: "failover of 1,000 addresses at the fastest settings, with bulk and without"})
	register(row{name: "bulk", order: 52, run: bulkRow, about: "4,096 addresses with bulk, at the fastest settings"})
	register(row{name: "groups", order: 54, run: groupsRow, about: "failover of 1,024 groups, and of the same addresses in one group"})
}

var inBulk = vipd{failover: fastestFailover, bulk: true}

// failovers loses the holder of the first address, n times for each contender. Each site first gets the given rest.
func failovers(contenders []contender, n int, family lab.Family, hosts, addresses int, rest func(*site)) (map[string][]time.Duration, error) {
	return race(contenders, n, 1, func(t lab.T, c contender) time.Duration {
		s := newSite(t, c, family, hosts, addresses)
		rest(s)
		return s.timeToReplies(s.holder())
	})
}

// thousandRow uses two hosts. keepalived sends no adverts while it adds
// addresses, so a third would time out on the new master and join in.
func thousandRow(b *bench) error {
	for _, family := range []lab.Family{lab.IPv4, lab.IPv6} {
		samples, err := failovers(append([]contender{inBulk}, atFastest...), pick(b, 11, 1), family, 2, 1000, func(*site) {})
		if err != nil {
			return err
		}
		plain, factor := compareMedians(fmt.Sprintf("1,000 %s addresses, median", family), samples, 1), 3.0
		if family == lab.IPv4 {
			plain.Target, factor = "", 1.3
		}
		b.report(plain)
		samples["vipd"] = samples[inBulk.name()]
		bulk := compareMedians(fmt.Sprintf("1,000 %s addresses with bulk, median", family), samples, factor)
		bulk.Chart = fmt.Sprintf("1,000 %s addresses at the fastest settings, with bulk, until all have replied", family)
		b.report(bulk)
	}
	return nil
}

const bulkAddresses = 4096

func bulkRow(b *bench) error {
	families := []lab.Family{lab.IPv4, lab.IPv6}
	for _, family := range families {
		samples, err := failovers([]contender{inBulk}, pick(b, 5, 1), family, 2, bulkAddresses, (*site).waitCalm)
		if err != nil {
			return err
		}
		took := times(samples[inBulk.name()])
		b.report(result{
			Measure: fmt.Sprintf("4,096 %s addresses with bulk, median", family), Vipd: millis(took.median()),
			Target: "at most 200 ms", Pass: took.median() <= 200*time.Millisecond,
			Note: fmt.Sprintf("%d losses, %s", len(took), took.spread()), Samples: map[string]times{"vipd": took},
		})
	}
	return lab.Run(func(t lab.T) { reportRenewals(b, t, families) })
}

// reportRenewals runs a holder of one address beside each holder of many. Both have the
// same heartbeats, so the difference is what the addresses cost.
func reportRenewals(b *bench, t lab.T, families []lab.Family) {
	var many, one []*site
	for _, family := range families {
		many, one = append(many, newSite(t, inBulk, family, 2, bulkAddresses)), append(one, newSite(t, inBulk, family, 2, 1))
	}
	for _, s := range many {
		s.waitCalm()
	}
	var extra []func() (more, all float64)
	for i := range families {
		ofMany, ofOne := many[i].meter(lab.Hosts{many[i].holder()}), one[i].meter(lab.Hosts{one[i].holder()})
		extra = append(extra, func() (more, all float64) {
			all = ofMany().cpu
			return all - ofOne().cpu, all
		})
	}
	time.Sleep(pick(b, defaultLease, defaultLease/3))
	for i, family := range families {
		more, all := extra[i]()
		b.report(result{
			Measure: fmt.Sprintf("Renewing 4,096 %s addresses with bulk", family), Vipd: fmt.Sprintf("%.2f%% (of %.2f%%)", more, all),
			Target: "under 1% more than one address", Pass: more < 1,
		})
	}
	for i, family := range families {
		left := longestLease(many[i].holder())
		b.report(result{
			Measure: fmt.Sprintf("  lease left, %s", family), Vipd: left.String(),
			Target: fmt.Sprint("at most the file's ", defaultLease), Pass: left > 0 && left <= defaultLease,
		})
	}
}

// longestLease is that of a host's bulk routes. In IPv4 they last as long as one leased address.
func longestLease(h *lab.Host) (left time.Duration) {
	for _, r := range h.BulkRoutes() {
		left = max(left, r.Left)
		for _, a := range h.KernelAddrs() {
			if r.Prefix.Addr().Is4() && a.LinkIndex == r.Link && a.IP.To4() != nil {
				left = max(left, time.Duration(a.ValidLft)*time.Second)
			}
		}
	}
	return left
}

// manyGroups is vipd at its defaults, with a check and hooks for each group. With
// apart set, each address is a group. Otherwise they are spread in one.
type manyGroups struct{ apart bool }

func (m manyGroups) name() string {
	if m.apart {
		return "many groups"
	}
	return "one group"
}

func (m manyGroups) deploy(_ lab.T, hosts lab.Hosts, vips []netip.Addr) deployment {
	keys := fmt.Sprintf(`checks: [{tcp: %d}], on_acquire: [["true"]], on_release: [["true"]]`, talkPort)
	var body strings.Builder
	body.WriteString("groups:\n")
	if m.apart {
		for i, vip := range vips {
			fmt.Fprintf(&body, "  service-%d: {addresses: %s, %s}\n", i, lab.List(vip), keys)
		}
	} else {
		fmt.Fprintf(&body, "  all: {mode: spread, addresses: %s, %s}\n", lab.List(vips...), keys)
	}
	hosts.Talk(talkPort)
	hosts.Configure(lab.Config{Peers: hosts, Body: body.String()})
	hosts.Start()
	hosts.WaitJoined()
	return vipd{}
}

// groupsAllowance is for the moment of the cut, which alone moves an outage by a third.
const groupsAllowance = 1.25

func groupsRow(b *bench) error {
	apart, joined := manyGroups{apart: true}, manyGroups{}
	samples, err := failovers([]contender{joined, apart}, pick(b, 7, 1), lab.IPv4, 3, 1024, (*site).waitCalm)
	if err != nil {
		return err
	}
	one, many := times(samples[joined.name()]), times(samples[apart.name()])
	ratio := float64(many.median()) / float64(one.median())
	b.report(result{
		Measure: "1,024 groups on three hosts, median", Rival: "one group " + millis(one.median()),
		Vipd:   fmt.Sprintf("%s (%.2f times as long)", millis(many.median()), ratio),
		Target: fmt.Sprintf("as fast (noise: %g times)", groupsAllowance), Pass: ratio <= groupsAllowance,
		Note:    fmt.Sprintf("%d losses each; one group %s, many groups %s", len(many), one.spread(), many.spread()),
		Samples: map[string]times{joined.name(): one, apart.name(): many},
	})
	return nil
}
