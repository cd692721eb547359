package main

import (
	"fmt"
	"slices"
	"time"

	"vipd/internal/lab"
)

func init() {
	needs := []string{"keepalived"}
	register(row{name: "defaults", order: 10, needs: needs, run: defaultsRow, about: "outage when the holder is lost, at the default settings"})
	register(row{name: "fastest", order: 20, needs: needs, run: fastestRow, about: "the same with advert_int 0.01 and failover 20ms"})
	register(row{name: "planned", order: 40, needs: needs, run: plannedRow, about: "packets lost on a stop and on a restart"})
}

// outages loses the holder of three hosts, n times for each contender.
func outages(contenders []contender, n, labs int) (map[string][]time.Duration, error) {
	return race(contenders, n, labs, func(t lab.T, c contender) time.Duration {
		traffic := newSite(t, c, lab.IPv4, 3, 1).outage()
		if traffic.Lost == 0 {
			t.Fatalf("the cut cost nothing, so it missed the holder: %v", traffic)
		}
		return traffic.Outage
	})
}

func defaultsRow(b *bench) error {
	samples, err := outages(atDefaults, pick(b, 20, 2), 4)
	if err != nil {
		return err
	}
	theirs, ours := times(samples["keepalived"]), times(samples["vipd"])
	versus := compareMedians("Median outage, defaults", samples, 10)
	versus.Chart = "Default settings"
	b.report(versus)
	b.report(result{
		Measure: "  the same, against the clock",
		Rival:   millis(theirs.median()), Vipd: millis(ours.median()),
		Target: "at most 250 ms", Pass: ours.median() <= 250*time.Millisecond,
	})
	b.report(result{
		Measure: "  95th percentile (19th of 20)",
		Rival:   millis(theirs.percentile(95)), Vipd: millis(ours.percentile(95)),
		Target: "at most 300 ms", Pass: ours.percentile(95) <= 300*time.Millisecond,
	})
	return nil
}

func fastestRow(b *bench) error {
	samples, err := outages(atFastest, pick(b, 20, 2), 1)
	if err != nil {
		return err
	}
	versus := compareMedians("Median outage, fastest settings", samples, 1.3)
	versus.Chart = "Fastest settings (advert_int 0.01, failover 20ms)"
	b.report(versus)
	return nil
}

func plannedRow(b *bench) error {
	for _, action := range []struct {
		name string
		do   func(deployment, *lab.Host)
	}{{"stop", deployment.stop}, {"restart", deployment.restart}} {
		n := pick(b, 4, 1)
		lost, err := race(atDefaults, n, 2*n, func(t lab.T, c contender) int {
			s := newSite(t, c, lab.IPv4, 3, 1)
			holder, stream := s.holder(), s.client.Stream(s.vips[0])
			randomPhase()
			action.do(s, holder)
			time.Sleep(4 * time.Second) // a restarted keepalived takes the address back after 3 s
			stream.WaitServedBy()
			return stream.Stop().Lost
		})
		if err != nil {
			return err
		}
		b.report(result{
			Measure: fmt.Sprintf("Packets lost on %s, worst of %d", action.name, n),
			Rival:   fmt.Sprint(slices.Max(lost["keepalived"])), Vipd: fmt.Sprint(slices.Max(lost["vipd"])),
			Target: "none", Pass: slices.Max(lost["vipd"]) == 0,
		})
	}
	return nil
}
