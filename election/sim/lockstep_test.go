//go:build lockstep

package sim

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"vipd/election"
	old "vipd/election/sim/_old"
)

// Every host runs the old and the new election side by side. lockstep.sh fetches the old.

var (
	sameSleep = flag.Bool("same-sleep", false, "fail where the two elections differ in Plan.Sleep")
	quick     = flag.Bool("quick", false, "compare View and Links in only an eighth of the steps that say nothing has changed")

	totals struct{ steps, questions, sleepDiffers atomic.Uint64 }
)

func init() {
	newMachine = func(w *world, h *node, s election.Start) machine {
		if wild, ok := wildOf(w); ok {
			return wild.newHost(h, s)
		}
		return newPair(w, h, 0, s)
	}
}

// It is parallel so that it runs after all other tests.
func TestLockstepTotals(t *testing.T) {
	t.Parallel()
	if totals.steps.Load() == 0 {
		t.Error("no step was compared")
	}
	t.Logf("%d steps and %d questions agree; Sleep differs in %d steps",
		totals.steps.Load(), totals.questions.Load(), totals.sleepDiffers.Load())
}

// pair is the two elections of one daemon. It panics at the first difference,
// because a story does not look at the judge's verdict.
type pair struct {
	old  *old.Machine
	new  *election.Machine
	w    *world
	host int
	rand *rand.Rand // its own, so that a seed runs as it does with no harness

	events    []election.Event // of the last step
	oldEvents []old.Event
	equality
}

func newPair(w *world, h *node, now time.Duration, s election.Start) *pair {
	p := &pair{w: w, host: h.index, rand: rand.New(rand.NewPCG(w.seed, s.Instance))}
	defer p.explainPanic()
	p.old, p.new = old.New(now, as[old.Start](deepCopy(s))), election.New(now, s)
	return p
}

// explainPanic adds to a difference, or to a panic of either election, where it happened.
func (p *pair) explainPanic() {
	cause := recover()
	if cause == nil {
		return
	}
	var events strings.Builder
	for _, e := range p.events[:min(len(p.events), 50)] {
		fmt.Fprintf(&events, "  %T%+v\n", e, e)
		if r, ok := e.(election.Received); ok && r.Message.Record != nil {
			fmt.Fprintf(&events, "    with the record %+v\n", *r.Message.Record)
		}
	}
	kind := "seed"
	if _, ok := wildOf(p.w); ok {
		kind = "wild seed"
	}
	panic(fmt.Sprintf("LOCKSTEP: %s %d, host h%d, at %v\n%v\nthe step's %d events:\n%sthe scenario:\n%s",
		kind, p.w.seed, p.host, p.w.now, cause, len(p.events), &events, p.w.scenario))
}

func (p *pair) Step(now time.Duration, events ...election.Event) election.Plan {
	defer p.explainPanic()
	p.events, p.oldEvents = events, p.oldEvents[:0]
	for _, e := range events {
		p.oldEvents = append(p.oldEvents, oldEvent(e))
	}
	was, is := as[election.Plan](p.old.Step(now, p.oldEvents...)), p.new.Step(now, events...)
	totals.steps.Add(1)
	if was.Sleep != is.Sleep && !*sameSleep {
		totals.sleepDiffers.Add(1)
		was.Sleep = min(was.Sleep, is.Sleep)
		is.Sleep = was.Sleep
	}

	// Now and then reflection checks the quick comparisons, which trust that a
	// published record never changes and that no type has a new field.
	thorough := p.rand.IntN(2048) == 0
	if thorough || !p.samePlan(&was, &is) {
		mustAgree("Plan", was, is)
	}
	if !*quick || is.Changed || thorough || p.w.serial%8 == 0 {
		p.compareViews(thorough)
	}
	if was, is := as[election.Memory](p.old.Memory()), p.new.Memory(); thorough || !sameMemory(was, is) {
		mustAgree("Memory", was, is)
	}
	if was, is := as[election.Counts](p.old.Counts()), p.new.Counts(); was != is {
		mustAgree("Counts", was, is)
	}
	if was, is := p.old.HasOrphans(), p.new.HasOrphans(); was != is {
		mustAgree("HasOrphans", was, is)
	}

	// Answers change mostly when the view does. In a crowd they are costly.
	oneIn := 64
	if is.Changed {
		oneIn = 4
	}
	if p.rand.IntN(oneIn*(1+p.w.hosts/8)) == 0 {
		p.ask()
	}
	return is
}

// compareViews takes over half of the harness's time.
func (p *pair) compareViews(thorough bool) {
	if was, is := as[election.View](p.old.View()), p.new.View(); thorough || !p.sameView(&was, &is) {
		mustAgree("View", was, is)
	}
	if was, is := as[[]election.LinkView](p.old.Links()), p.new.Links(); thorough || !slices.EqualFunc(was, is, sameLinkView) {
		mustAgree("Links", was, is)
	}
}

// ask puts an operator's questions to both, often with bad arguments.
func (p *pair) ask() {
	view := p.new.View()
	group, only := pick(p.rand, "", "nonesuch", "MAIN"), netip.Addr{}
	if len(view.Groups) > 0 && p.rand.IntN(16) > 0 {
		g := pick(p.rand, view.Groups...)
		if group = g.Name; len(g.Addresses) > 0 && p.rand.IntN(2) == 0 {
			only = pick(p.rand, g.Addresses...).Addr
		}
	}
	if p.rand.IntN(16) == 0 {
		only = pick(p.rand, vip(0), vip(p.w.addresses), netip.IPv6Loopback())
	}
	host := pick(p.rand, "", "nobody", "h0", "H1")
	if r := pick(p.rand, view.Members...).Record; r != nil && p.rand.IntN(8) > 0 {
		host = r.Name
	}
	_, _ = p.planMove(group, only, host)
	_, _ = p.planRebalance(pick(p.rand, "", group))
	if was, is := p.old.Stranded(), p.new.Stranded(); !slices.Equal(was, is) {
		mustAgree("Stranded", was, is)
	}
	totals.questions.Add(1)
}

func pick[T any](r *rand.Rand, among ...T) T { return among[r.IntN(len(among))] }

func (p *pair) View() election.View     { return p.new.View() }
func (p *pair) Memory() election.Memory { return p.new.Memory() }

func (p *pair) PlanMove(group string, only netip.Addr, host string) ([]election.Transfer, error) {
	defer p.explainPanic()
	return p.planMove(group, only, host)
}

func (p *pair) PlanRebalance(group string) ([]election.Transfer, error) {
	defer p.explainPanic()
	return p.planRebalance(group)
}

func (p *pair) planMove(group string, only netip.Addr, host string) ([]election.Transfer, error) {
	transfers, err := p.new.PlanMove(group, only, host)
	if was, is := oldAnswer(p.old.PlanMove(group, only, host)), newAnswer(transfers, err); !sameAnswer(was, is) {
		mustAgree(fmt.Sprintf("PlanMove(%q, %v, %q)", group, only, host), was, is)
	}
	return transfers, err
}

func (p *pair) planRebalance(group string) ([]election.Transfer, error) {
	transfers, err := p.new.PlanRebalance(group)
	if was, is := oldAnswer(p.old.PlanRebalance(group)), newAnswer(transfers, err); !sameAnswer(was, is) {
		mustAgree(fmt.Sprintf("PlanRebalance(%q)", group), was, is)
	}
	return transfers, err
}

// answer is the result of PlanMove or PlanRebalance.
type answer struct {
	Transfers []election.Transfer
	Error     string
	Busy      bool
}

func newAnswer(transfers []election.Transfer, err error) answer {
	if err == nil {
		return answer{Transfers: transfers}
	}
	return answer{transfers, "error: " + err.Error(), errors.Is(err, election.ErrBusy)}
}

func oldAnswer(transfers []old.Transfer, err error) answer {
	a := newAnswer(as[[]election.Transfer](transfers), err)
	a.Busy = errors.Is(err, old.ErrBusy)
	return a
}

// oldEvent shares records between the two. They get settings and links of their
// own, so that neither is hidden if it writes to them.
func oldEvent(event election.Event) old.Event {
	switch e := event.(type) {
	case election.Received:
		return as[old.Received](e)
	case election.Heard:
		return as[old.Heard](e)
	case election.Configured:
		return as[old.Configured](deepCopy(e))
	case election.LinksChanged:
		return as[old.LinksChanged](deepCopy(e))
	case election.NeighboursListed:
		return as[old.NeighboursListed](e)
	case election.PeersListed:
		return as[old.PeersListed](e)
	case election.Discovered:
		return as[old.Discovered](e)
	case election.Died:
		return as[old.Died](e)
	case election.Checked:
		return as[old.Checked](e)
	case election.Added:
		return as[old.Added](e)
	case election.Refused:
		return as[old.Refused](e)
	case election.Removed:
		return as[old.Removed](e)
	case election.Missing:
		return as[old.Missing](e)
	case election.Renewed:
		return as[old.Renewed](e)
	case election.Drain:
		return as[old.Drain](e)
	case election.Requested:
		return as[old.Requested](e)
	case election.Stop:
		return old.Stop{}
	case election.Restart:
		return old.Restart{}
	}
	panic(fmt.Sprintf("the old election has no event %T", event))
}
