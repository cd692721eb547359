package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

// subjectsOf lists the subjects of a status's problems of one kind.
func subjectsOf(t *testing.T, s lab.Status, kind string) (subjects []string) {
	t.Helper()
	var status struct {
		Problems []struct{ Kind, Subject string }
	}
	if err := json.Unmarshal([]byte(s.JSON), &status); err != nil {
		t.Fatal(err)
	}
	for _, p := range status.Problems {
		if p.Kind == kind {
			subjects = append(subjects, p.Subject)
		}
	}
	return subjects
}

func waitProblemOnAll(t *testing.T, hosts lab.Hosts, kind, subject string) {
	t.Helper()
	for _, h := range hosts {
		h.WaitStatus(kind+" about "+subject, func(s lab.Status) bool { return slices.Contains(subjectsOf(t, s, kind), subject) })
	}
}

func wantNoProblem(t *testing.T, hosts lab.Hosts, kind string) {
	t.Helper()
	for _, h := range hosts {
		if s := h.Status(); subjectsOf(t, s, kind) != nil {
			t.Errorf("%s has the problem %s: %q", h, kind, s.Warnings)
		}
	}
}

func oneOfEachFamily(s *lab.Segment, n int) (addrs []netip.Addr, subject string) {
	return []netip.Addr{s.Addr4(n), s.Addr6(n)}, fmt.Sprint(s.Addr4(n), ",", s.Addr6(n))
}

func waitAllOn(t *testing.T, h *lab.Host, addrs []netip.Addr) {
	t.Helper()
	for _, a := range addrs {
		waitHeldOnlyBy(t, h, a)
	}
}

func TestAddressesThatKeepMovingAreAProblemOnEveryHost(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Dual)
	l.Gateway()
	hosts := l.Hosts("a", "b", "c")
	vips, subject := oneOfEachFamily(l.LAN, 10)
	turn := map[*lab.Host]func(bool){}
	for _, h := range hosts {
		var check string
		check, turn[h] = switchedCheck(t, h)
		h.Configure(lab.Config{Peers: hosts, Body: "metrics: {listen: 9100}\n" + lab.Group("web", vips...) + "    nodes: [a, b]\n" + check})
	}
	hosts.Start()
	holder := waitAgreed(hosts, vips...)[vips[0]]
	for move := range 5 {
		if move == 2 {
			wantNoProblem(t, hosts, "keeps-moving")
		}
		next := hosts[:2].Without(holder)[0]
		turn[holder](false)
		waitAllOn(t, next, vips)
		turn[holder](true)
		holder = next
	}
	waitProblemOnAll(t, hosts, "keeps-moving", subject)
	wantNoProblem(t, hosts, "no-holder")
	waitMetric(t, hosts[2], `vipd_problems{kind="keeps-moving"}`, 1)
	lab.Eventually(t, "a warning in the log", func() bool { return len(hosts[2].LogLines("keeps moving")) > 0 })
}

func TestAddressesOnADeadLinkAreAProblemOnEveryHost(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Dual)
	outside := l.Segment()
	l.Gateway(l.LAN, outside)
	pair := lab.Hosts{l.Host("a", l.LAN, outside), l.Host("b", l.LAN, outside)}
	hosts := append(slices.Clone(pair), l.Host("c"))
	inner, _ := oneOfEachFamily(l.LAN, 10)
	outer, subject := oneOfEachFamily(outside, 10)
	all := slices.Concat(inner, outer)
	hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("router", all...) + "    nodes: [a, b]\n"})
	hosts.Start()
	holder := waitAgreed(hosts, all...)[all[0]]
	wantNoProblem(t, hosts, "no-holder")

	pair.Without(holder)[0].Link(1).Unplug()
	holder.Link(1).Unplug()
	waitProblemOnAll(t, hosts, "no-holder", subject)
	if placed := l.WaitPlacement(inner...); len(l.Holders(outer[0]))+len(l.Holders(outer[1])) > 0 {
		t.Errorf("a kernel has an outer address; the inner ones are on %v", placed)
	}
	if why := hosts[2].MustVipd("why", "router"); !strings.Contains(why, "no candidate has a working link") {
		t.Errorf("why says:\n%s", why)
	}

	holder.Link(1).Heal()
	waitAgreed(hosts, all...)
	wantNoProblem(t, hosts, "no-holder")
}

// The only candidate has the wrong mode in its file, so it takes one address and no more.
func TestAddressesThatACandidateLeavesFreeBecomeAProblem(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		hosts, vips := l.Hosts("a", "b", "c"), l.Addrs(100, 2)
		candidate, others := hosts[0], hosts[1:]
		configure := func(hosts lab.Hosts, mode string) {
			hosts.Configure(lab.Config{Peers: others, Body: "metrics: {listen: 9100}\n" + lab.Group("web", vips...) + "    nodes: [a]\n    mode: " + mode})
		}
		configure(others, "spread")
		configure(hosts[:1], "per-node")
		hosts.Start()
		lab.Eventually(t, "one address to be held", func() bool { return len(candidate.Held()) == 1 })
		free := vips[1-slices.Index(vips, candidate.Held()[0])]

		waitProblemOnAll(t, others, "no-holder", free.String())
		waitMetric(t, others[0], `vipd_problems{kind="no-holder"}`, 1)
		wantNoProblem(t, hosts[:1], "no-holder") // by its own file, the address is spare
		if holders := l.Holders(free); len(holders) > 0 {
			t.Errorf("%v has %s", holders, free)
		}

		configure(hosts[:1], "spread")
		candidate.MustVipd("reload")
		waitAgreed(hosts, vips...)
		wantNoProblem(t, hosts, "no-holder")
	})
}

func TestHostsWithOneMACAreNamed(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		front, apart := l.Segment(), l.Segment()
		l.Gateway(front, apart)
		hosts := lab.Hosts{l.Host("a", l.LAN, front), l.Host("b", l.LAN, front), l.Host("c", l.LAN, apart)}
		mac := hosts[0].Link(1).MAC
		for _, h := range hosts[1:] {
			if err := h.Netlink().LinkSetHardwareAddr(h.Link(1).Device(), mac); err != nil {
				t.Fatal(err)
			}
		}
		hosts.Configure(lab.Config{Peers: hosts, Body: fmt.Sprintf("groups:\n  web: {nodes: [a, b], addresses: %s}\n  far: {nodes: [c], addresses: %s}",
			lab.List(front.Addr(10)), lab.List(apart.Addr(10)))})
		hosts.Start()
		hosts.WaitJoined()
		waitProblemOnAll(t, hosts, "same-mac", "a,b")
		if s := hosts[2].Status(); !s.Warns("a (eth1) and b (eth1)", mac.String()) {
			t.Errorf("the warnings are %q", s.Warnings)
		}
	})
}

func TestLostChecksAndAMistypedPriorityAreWarnedOf(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		hosts := l.Hosts("a", "b")
		a, b := hosts[0], hosts[1]
		configure := func(h *lab.Host, preferred, checks string) {
			h.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", l.Addr(10)) + fmt.Sprintf("    priority: {%s: 10}\n    checks: [%s]", preferred, checks)})
		}
		configure(a, "bb", "{exec: 'true'}")
		configure(b, "bb", "")
		a.Start()
		a.WaitStatus("the absent peer", func(s lab.Status) bool { return s.Warns(b.Addr().String()) })
		wantNoProblem(t, hosts[:1], "priority-unmatched")

		b.Start()
		waitProblemOnAll(t, hosts, "checks-differ", "web")
		waitProblemOnAll(t, hosts, "priority-unmatched", "web")
		if s := a.Status(); !s.Warns("exec on a; none on b") || !s.Warns("priority", "bb") {
			t.Errorf("the warnings are %q", s.Warnings)
		}

		configure(a, "b", "{exec: 'true'}")
		configure(b, "b", "{exec: 'test 1'}")
		a.MustVipd("reload")
		b.MustVipd("reload")
		for _, h := range hosts {
			h.WaitStatus("neither warning", func(s lab.Status) bool { return !s.Warns("checks") && !s.Warns("priority") })
		}
	})
}

func TestRaisingFailoverEndsTheWarningOnASlowNetwork(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	hosts := l.Hosts("a", "b")
	l.LAN.RoundTrip(200 * time.Millisecond)
	config := lab.Config{Peers: hosts, Body: lab.Group("web", l.Addr(10))}
	hosts.Configure(config)
	hosts.Start()
	for _, h := range hosts {
		h.WaitStatus("a slower failover", func(s lab.Status) bool { return s.Warns("slower", "round trip", "raise cluster.failover") })
	}
	lab.Eventually(t, "why to give both times and the round trip", func() bool {
		return hasLineWith(hosts[0].MustVipd("why", "web"), "Failover time", "(cluster.failover is 300ms)", "a round trip of")
	})

	// The lab delays the frames itself. On a busy machine, that has made round trips of 600 ms.
	config.Failover = 10 * time.Second
	hosts.Configure(config)
	for _, h := range hosts {
		h.Signal(unix.SIGHUP)
	}
	waitNoWarnings(hosts)
}
