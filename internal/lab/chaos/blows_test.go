//go:build soak

package chaos

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"vipd/internal/lab"
)

// blowKind is a kind of fault for a cluster with a quorum.
type blowKind struct {
	name     string
	onDaemon bool
	// start strikes the victim, or parts it from the others. It returns what ends the fault.
	start func(s *votingSite, victim *lab.Host, others lab.Hosts) (repair func())
}

var blowKinds = []blowKind{
	{"split", false, (*votingSite).split},
	{"split", false, (*votingSite).split},
	{"one-way split, outward", false, dropping(true, false)},
	{"one-way split, inward", false, dropping(false, true)},
	{"partial split", false, dropping(true, true)},
	{"freeze", true, freeze},
	{"freeze", true, freeze},
	{"kill", true, func(_ *votingSite, victim *lab.Host, _ lab.Hosts) func() { victim.Kill(); return victim.Start }},
}

func freeze(_ *votingSite, victim *lab.Host, _ lab.Hosts) func() { victim.Freeze(); return victim.Thaw }

// split leaves the others on the first side. Each candidate keeps its client.
func (s *votingSite) split(_ *lab.Host, others lab.Hosts) func() {
	side := append(slices.Clone(s.hosts), s.gateway).Without(others...)
	for _, h := range s.candidates.Without(others...) {
		side = append(side, s.loyal[h])
	}
	s.Split(side)
	return s.Heal
}

// dropping loses frames only between the victim and the others. All remaining paths work.
func dropping(outward, inward bool) func(*votingSite, *lab.Host, lab.Hosts) func() {
	return func(s *votingSite, victim *lab.Host, others lab.Hosts) func() {
		for _, other := range others {
			if outward {
				s.Drop(victim, other)
			}
			if inward {
				s.Drop(other, victim)
			}
		}
		return s.Heal
	}
}

// blow is one fault. It names hosts by their place in a list that begins with the holder, so that
// the seed alone decides it.
type blow struct {
	blowKind
	victim  int
	others  []int
	gateway bool          // is among the others
	delay   time.Duration // before it begins
	lasts   time.Duration // after the blow before it has ended, or after the last has begun
}

// blowPlan is one fault, or two that overlap.
type blowPlan struct {
	blows []blow
	// move, unless it is zero, is the candidate to which a planned move begins just before.
	// That gives the closest changes of holder.
	move int
}

func (s *votingSite) planBlows(most int) (plan blowPlan) {
	upTo := func(d time.Duration) time.Duration {
		return time.Duration(s.rand.Int64N(int64(d))).Round(time.Millisecond)
	}
	if s.rand.IntN(6) == 0 {
		plan.move = 1 + s.rand.IntN(len(s.candidates)-1)
	}
	for count := min(most, 1+s.rand.IntN(3)/2); len(plan.blows) < count; {
		b := blow{blowKind: blowKinds[s.rand.IntN(len(blowKinds))], gateway: s.rand.IntN(2) == 0, delay: upTo(fence), lasts: upTo(2 * fence)}
		if len(plan.blows) == 0 {
			b.lasts += fence/2 + upTo(3*fence)
		}
		if len(plan.blows) == 0 && plan.move != 0 {
			b.delay = upTo(30 * time.Millisecond)
		}
		// Most first faults strike the holder.
		if len(plan.blows) > 0 || s.rand.IntN(5) == 0 {
			b.victim = s.rand.IntN(len(s.hosts))
		}
		// The victim loses two, three or all four of the other voters. Two leave it a majority.
		b.others = slices.DeleteFunc(s.rand.Perm(len(s.hosts)), func(i int) bool { return i == b.victim })[:[]int{2, 3, 3, 4, 4}[s.rand.IntN(5)]]
		if !slices.ContainsFunc(plan.blows, func(c blow) bool { return c.onDaemon && b.onDaemon && c.victim == b.victim }) {
			plan.blows = append(plan.blows, b)
		}
	}
	return plan
}

// strike plays a plan to its end, and returns what it did.
func (s *votingSite) strike(plan blowPlan) string {
	var story []string
	tell := func(format string, args ...any) {
		story = append(story, time.Now().Format(clock)+" "+fmt.Sprintf(format, args...))
	}
	cast := slices.Clone(s.hosts)
	if i := slices.Index(cast, s.holder()); i > 0 {
		cast[0], cast[i] = cast[i], cast[0]
	}
	if plan.move != 0 {
		tell("move to %s", cast[plan.move])
		// The faults may rightly make it fail.
		command := cast[0].Spawn(lab.Binary(s.t), "move", "--socket", cast[0].Socket, "db", "--to", cast[plan.move].Name)
		defer command.Wait()
	}
	var repairs []func()
	for _, b := range plan.blows {
		others := b.othersIn(cast, s.gateway)
		time.Sleep(b.delay)
		tell("%s of %s; the others are %v", b.name, cast[b.victim], others)
		repairs = append(repairs, b.start(s, cast[b.victim], others))
	}
	for i, b := range plan.blows {
		time.Sleep(b.lasts)
		repairs[i]()
		tell("end of the %s", b.name)
	}
	return strings.Join(story, "\n")
}

func (b blow) othersIn(cast lab.Hosts, gateway *lab.Host) (others lab.Hosts) {
	for _, i := range b.others {
		others = append(others, cast[i])
	}
	if b.gateway {
		others = append(others, gateway)
	}
	return others
}
