package main

import (
	"fmt"
	"time"

	"vipd/internal/lab"
)

func init() {
	register(row{name: "keep-rate", order: 86, run: keepRateRow, about: "connection rate of a balanced port with connections: keep, and without"})
	register(row{name: "copies", order: 88, run: copiesRow, about: "CPU and memory that the lists of connections cost"})
}

// keepRateRow changes one cluster by reloads. A second one would list its connections during the other's turn.
func keepRateRow(b *bench) error {
	return lab.Run(func(t lab.T) {
		s := newService(t)
		go serveLoad(s.backend.Listen("tcp", fmt.Sprintf(":%d", talkPort)))
		s.start("leave", s.backend)
		r := &route{name: "the port", client: s.client, front: s.front}
		modes, rates := []string{"leave", "reset", "keep"}, map[string][]load{}
		turn := pick(b, 4*time.Second, time.Second)
		r.drive(t, 8, turn, oneConnection) // fills the tables with closed connections, as they stay
		for round := range pick(b, 9, 1) {
			for i := range modes {
				mode := modes[(i+round)%len(modes)]
				s.configure(mode, s.backend)
				for _, h := range s.hosts {
					h.MustVipd("reload")
				}
				rates[mode] = append(rates[mode], r.drive(t, 8, turn, oneConnection))
			}
		}
		without := medianOf(rates["leave"], load.perSecond)
		for _, mode := range modes[1:] {
			rate := medianOf(rates[mode], load.perSecond)
			b.report(result{
				Measure: "Connections a second with " + mode, Rival: fmt.Sprintf("leave %.0f", without),
				Vipd:   fmt.Sprintf("%.0f (%.0f%%)", rate, 100*rate/without),
				Target: "85% of leave", Pass: rate >= 0.85*without,
			})
		}
	})
}

// copying is a case of copiesRow.
type copying struct {
	mode    string
	open, n int // real connections, and entries of a gateway's NAT
}

// period is long enough for several surveys. A holder surveys a large table only about three times a minute.
func (c copying) period() time.Duration {
	if c.n > 100_000 {
		return 2 * time.Minute
	}
	return 24 * time.Second
}

// copiesRow gives each case with connections the machine to itself, since all hosts share one table of them.
func copiesRow(b *bench) error {
	for _, cases := range [][]copying{
		{{"leave", 0, 0}, {"reset", 0, 0}, {"keep", 0, 0}}, {{"reset", 1000, 0}}, {{"keep", 0, 10_000}}, {{"keep", 0, 210_000}},
	} {
		err := sideBySide(b, cases, func(t lab.T, c copying) []result {
			s := newService(t)
			s.hosts.Talk(talkPort)
			s.start(c.mode)
			holder := s.holder()
			s.client.Connect(s.front, c.open)
			holder.FillNAT(s.vips[0], c.n)
			time.Sleep(pick(b, 20*time.Second, 5*time.Second))
			period := pick(b, c.period(), 4*time.Second)
			standbys := s.meter(s.hosts.Without(holder))
			own, standby := s.measure(lab.Hosts{holder}, period), standbys()
			for _, h := range s.hosts {
				h.PowerOff() // or its entries would slow the next case's listings
			}
			return []result{{
				Measure: fmt.Sprintf("%s with %d idle connections", c.mode, c.open+c.n),
				Vipd:    fmt.Sprintf("holder %.2f%%, %.1f MiB; standby %.2f%%, %.1f MiB", own.cpu, own.memory, standby.cpu, standby.memory),
			}}
		})
		if err != nil {
			return err
		}
	}
	return nil
}
