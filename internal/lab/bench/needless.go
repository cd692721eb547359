package main

import (
	"fmt"
	"runtime"
	"time"

	"vipd/internal/lab"
)

func init() {
	register(row{
		name: "needless", order: 30, needs: []string{"keepalived"}, run: needlessRow,
		about: "moves at the fastest settings, with packet loss and all CPUs busy",
	})
}

// needlessRow runs both daemons at once, in two labs, under the same load.
func needlessRow(b *bench) error {
	period := pick(b, 2*time.Minute, 5*time.Second)
	for _, level := range []struct {
		loss    float64
		allowed int
	}{{5, 0}, {20, 2}} {
		seen := map[string]lab.Holding{}
		err := lab.Run(func(t lab.T) {
			sites, observers := map[string]*site{}, map[string]*lab.Observer{}
			for _, c := range atFastest {
				sites[c.name()] = newSite(t, c, lab.IPv4, 3, 1)
			}
			for name, s := range sites {
				observers[name] = s.lab.Observe(s.vips...)
				s.lab.Loss(level.loss)
			}
			for range runtime.NumCPU() {
				sites["vipd"].client.Spawn("timeout", fmt.Sprint(period.Seconds()+1), "sh", "-c", "while :; do :; done")
			}
			time.Sleep(period)
			for name, observer := range observers {
				seen[name] = observer.Stop()
			}
		})
		if err != nil {
			return err
		}
		theirs, ours := seen["keepalived"], seen["vipd"]
		b.report(result{
			Measure: fmt.Sprintf("Needless moves in %.0f s, %g%% loss", period.Seconds(), level.loss),
			Rival:   fmt.Sprint(theirs.Moves), Vipd: fmt.Sprint(ours.Moves),
			// A release with no successor is no move, but no better than one.
			Target: fmt.Sprint("at most ", level.allowed), Pass: max(ours.Moves, ours.Gaps) <= level.allowed,
			Note: fmt.Sprintf("two holders: keepalived %s, vipd %s; no holder: keepalived %s, vipd %s",
				millis(theirs.TwoHolders), millis(ours.TwoHolders), millis(theirs.NoHolder), millis(ours.NoHolder)),
		})
	}
	return nil
}
