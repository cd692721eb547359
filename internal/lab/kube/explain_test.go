//go:build kube

package kube

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"vipd/internal/lab"
)

func wantWords(t *testing.T, what, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("want %s to contain %q:\n%s", what, word, text)
		}
	}
}

func TestExplanations(t *testing.T) {
	c := newCluster(t)
	workers := c.addWorkers("w1", "w2")
	c.configure(
		pool("default", "selector: "+notMaster, c.lab.Addrs(100, 3)...),
		pool("tiny", "selector: "+notMaster, c.lab.Addr(110)),
		pool("fast", "selector: disk=ssd", c.lab.Addr(120)))
	c.startDaemons()
	c.waitProblem(workers[0], "companion-missing", "vipd-kube")
	// The tests ask the first worker, which must know all though it does not lead.
	c.startCompanions(workers[1])
	c.waitLeader()
	c.startCompanions(workers[0])
	c.waitCompanionWell(workers[0])
	c.waitPlaced(c.lab.Addrs(100, 3)...)

	testReasons(c, workers[0])
	c.run("commands name and take a Service", func(t *testing.T) { testCommands(t, c, workers[0]) })
	c.run("vipd-kube ends", func(*testing.T) {
		c.stopCompanions(workers[0])
		c.waitProblem(workers[0], "companion-missing", "vipd-kube")
	})
}

func testReasons(c *cluster, asked *lab.Host) {
	lowest, only, unheld := c.lab.Addr(100), c.lab.Addr(110), c.lab.Addr(120)
	forget := func(key string) func() { return func() { c.annotate("web", key, nil) } }
	deleteOwner := func() { c.deleteService("owner") }
	for _, tc := range []struct {
		reason string
		asks   option
		words  []string // in the message
		cure   func()
		gets   netip.Addr
	}{
		{"PoolFull", inGroup("tiny"), []string{"tiny"}, deleteOwner, only},
		{"AddressTaken", annotated("vipd/addresses", only), []string{only.String(), "default/owner"}, deleteOwner, only},
		{"AddressInNoPool", annotated("vipd/addresses", "192.0.2.150"), []string{"192.0.2.150"}, forget("vipd/addresses"), lowest},
		{"NoHost", inGroup("fast"), []string{"fast", "w1", "w2", "disk"}, func() { c.label(asked, "disk=ssd") }, unheld},
		{"NoSuchGroup", inGroup("nowhere"), []string{"nowhere"}, forget("vipd/group"), lowest},
		{"BadRequest", annotated("vipd/addresses", "banana"), []string{"vipd/addresses", "banana"}, forget("vipd/addresses"), lowest},
	} {
		c.run(tc.reason, func(t *testing.T) {
			c.createAddressed("owner", inGroup("tiny"))
			c.create("web", tc.asks)
			e := c.waitPending("web", tc.reason)
			t.Log(e.Message)
			if e.Type != "Warning" {
				t.Errorf("the Event is of type %q, want Warning", e.Type)
			}
			wantWords(t, "the Event", e.Message, tc.words...)

			message := c.service("web").addressed().Message
			wantWords(t, "the condition", message, tc.words...)
			c.waitStatus(asked, "the same trouble", func(s status) bool {
				return strings.Contains(s.service("web").Trouble, message) && s.has("service-pending", "default/web")
			})
			wantWords(t, "vipd status", asked.Vipd("status").Stdout, "default/web", message)
			wantWords(t, "vipd why", asked.Vipd("why", "default/web").Stdout, message)

			tc.cure()
			c.waitAddrs("web", tc.gets)
			c.waitStatus(asked, "no trouble", func(s status) bool {
				return len(s.service("web").Addresses) == 1 && s.service("web").Trouble == "" && !s.has("service-pending", "")
			})
		})
	}
}

func testCommands(t *testing.T, c *cluster, asked *lab.Host) {
	share := annotated("vipd/share", "front")
	shared := c.createAddressed("web", share)
	c.createAddressed("dns", share, onPort(53))
	local := c.createAddressed("game", localTraffic)
	other := c.createAddressed("mail", inGroup("tiny"))

	s := c.waitStatus(asked, "the Services", func(s status) bool { return len(s.Services) == 4 && len(s.servicesAt(other)) > 0 })
	for addr, want := range map[netip.Addr][]string{
		shared:          {"default/dns", "default/web"},
		local:           {"default/game"},
		c.lab.Addr(102): nil,
	} {
		if got := slices.Sorted(slices.Values(s.servicesAt(addr))); !slices.Equal(got, want) {
			t.Errorf("%s has the Services %v, want %v", addr, got, want)
		}
	}
	if got := s.service("game"); !got.Local || !slices.Equal(got.Addresses, []netip.Addr{local}) {
		t.Errorf("got %+v, want a Local Service at %s", got, local)
	}
	if got := s.service("web"); got.Local || !slices.Equal(got.Addresses, []netip.Addr{shared}) {
		t.Errorf("got %+v, want a Service at %s that is not Local", got, shared)
	}
	wantWords(t, "vipd status", asked.MustVipd("status"), "default/web", "default/dns", "default/game", "default/mail")
	wantWords(t, "vipd why", asked.MustVipd("why", other.String()), "default/mail")

	for _, command := range []string{"status", "why"} {
		for _, name := range []string{"default/mail", "mail"} {
			out := asked.MustVipd(command, name)
			wantWords(t, "vipd "+command+" "+name, out, "default/mail", other.String())
			if strings.Contains(out, shared.String()) {
				t.Errorf("vipd %s %s shows another Service's address:\n%s", command, name, out)
			}
		}
	}

	c.waitEligible("tiny", c.nodes...)
	next := c.nodes.Without(c.lab.WaitHolder(other))[0]
	asked.MustVipd("move", "default/mail", "--to", next.Name)
	lab.Eventually(t, "the address to move", func() bool { return slices.Equal(c.lab.Holders(other), lab.Hosts{next}) })

	// A bare name that two namespaces have is refused.
	const elsewhere = "/api/v1/namespaces/vipd/services"
	c.api.do(http.MethodPost, elsewhere, newService("mail"), nil)
	defer c.api.remove(elsewhere + "/mail")
	c.waitStatus(asked, "a fifth Service", func(s status) bool { return len(s.Services) == 5 })
	result := asked.Vipd("why", "mail")
	if result.Code == 0 {
		t.Errorf("want vipd why mail to fail: %v", result)
	}
	wantWords(t, "the error", result.Stderr, "namespace")
}
