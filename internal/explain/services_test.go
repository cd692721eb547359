package explain_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/explain"
	"vipd/internal/kube"
)

// pools has a Local Service whose only endpoint is on b, and whose address is on c.
func pools() *fixture {
	f := newFixture("pools", "a b c", `
  edge: {kubernetes: true, mode: host}
  pool: {kubernetes: true, addresses: 192.0.2.100-102}`)
	for _, host := range []string{"a", "b", "c"} {
		f.standing(host, "edge").Pool, f.standing(host, "pool").Pool = true, true
	}
	f.hold("a", 100, 102)
	f.hold("c", 101)
	f.standing("b", "pool").Endpoints = election.NewSet(ip(101))
	return f
}

func withServices(f *fixture) explain.Facts {
	facts := f.facts()
	facts.Snapshot.Kube.Services = []kube.Service{
		{Name: "default/late", Trouble: "The pool is full."},
		{Name: "default/local", Addresses: []netip.Addr{ip(101)}, Local: true},
		{Name: "default/web", Addresses: []netip.Addr{ip(100)}},
		{Name: "shop/ingress", Addresses: []netip.Addr{ip(1), ip(2)}},
		{Name: "shop/later", Trouble: "The pool is full."},
		{Name: "shop/web", Addresses: []netip.Addr{ip(100)}},
	}
	return facts
}

func TestStatusNamesServicesAndTheirProblems(t *testing.T) {
	facts := withServices(pools())
	facts.Companion.Missing = true
	st := explain.Status(facts)
	var got []string
	for _, p := range st.Problems {
		got = append(got, fmt.Sprint(p.Kind, " ", p.Subject))
	}
	if want := "service-pending default/late,shop/later; no-endpoint default/local; companion-missing "; strings.Join(got, "; ") != want {
		t.Errorf("got the problems %q", got)
	}
	wantWords(t, fmt.Sprint(st.Groups[1].Addresses[0].Services), "[default/web shop/web]")

	one, err := explain.StatusOf(facts, "local")
	if err != nil || len(one.Services) != 1 || len(one.Groups) != 1 || len(one.Groups[0].Addresses) != 1 || one.Groups[0].Addresses[0].Address != ip(101) {
		t.Errorf("the status of one Service is %+v, %v", one, err)
	}
}

func TestWhyTakesAService(t *testing.T) {
	snap := withServices(pools()).Snapshot
	for target, want := range map[string][]string{
		"default/local": {"Group:pool", "holder, though it has no ready endpoint", "so it is a last resort"},
		"192.0.2.100":   {"default/web", "shop/web"},
		"ingress":       {"Group:edge", "serves on its own address"},
		"late":          {"Group: ", "The pool is full."},
		"web":           {"2 Services are named web", "default/web"},
		"default/none":  {"a Service that vipd-kube has told this host of"},
	} {
		why, err := explain.Why(snap, target)
		wantWords(t, fmt.Sprintf("%+v %v", why, err), want...)
	}
}

func TestAHostOfAPoolOutlastsARestartOfItsDaemon(t *testing.T) {
	f := pools()
	f.member("b").State, f.member("b").Quiet = election.Silent, 500*time.Millisecond
	f.member("c").State, f.member("c").Quiet = election.Silent, 5*time.Second
	c, _ := explain.Pools(f.facts().Snapshot)
	wantWords(t, fmt.Sprint(c.Pools[0].Hosts, c.Isolated), "[{a [192.0.2.1] up} {b [192.0.2.2] unsure} {c [192.0.2.3] down}] false")
}

func TestWhenAHostShouldNotGiveOutAddresses(t *testing.T) {
	f := pools()
	f.standing("b", "edge").Terms = map[string]string{"kubernetes.class": "example.com/other"}
	if c, conflict := explain.Pools(f.facts().Snapshot); c != nil || !strings.Contains(conflict, "differs on b") {
		t.Errorf("with two classes: %+v, %q", c, conflict)
	}

	f = newFixture("behind", "a b", "  pool: {addresses: 192.0.2.100}")
	f.standing("b", "pool").Pool = true
	if c, _ := explain.Pools(f.facts().Snapshot); c != nil {
		t.Errorf("with the pools only in another's file: %+v", c)
	}

	f = pools()
	f.member("b").State = election.Departed
	f.member("c").State, f.member("c").Quiet = election.Dead, time.Minute
	if c, _ := explain.Pools(f.facts().Snapshot); !c.Isolated {
		t.Error("a host that hears nobody is not isolated")
	}
}
