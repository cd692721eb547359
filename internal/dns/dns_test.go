package dns

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"vipd/internal/config"
	"vipd/internal/lab"
)

// The tests bind wildcard addresses, so they run with no link to the machine.
func TestMain(m *testing.M) { lab.Main(m) }

func addrs(texts ...string) (all []netip.Addr) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func sample(listen string) Data {
	var many []netip.Addr
	for a := netip.MustParseAddr("2001:db8::1"); len(many) < 4096; a = a.Next() {
		many = append(many, a)
	}
	return Data{
		Settings: config.DNS{Listen: listen, Zone: "lb.example", TTL: 7 * time.Second},
		Servers:  addrs("192.0.2.11"),
		Groups: map[string][]netip.Addr{
			"Web": addrs("192.0.2.1", "192.0.2.2", "2001:db8::1"), "dead": nil, "a.b": addrs("192.0.2.3"),
			"some": many[:30], "many": many, "new": nil,
		},
		Unsure: map[string]bool{"Web": true, "new": true},
	}
}

func question(name string, kind uint16) *dns.Msg { return new(dns.Msg).SetQuestion(name, kind) }

func ask(t *testing.T, q *dns.Msg, stream bool) (reply dns.Msg, size int) {
	t.Helper()
	packet, err := q.Pack()
	if err != nil {
		t.Fatal(err)
	}
	packet = newZone(sample("")).respond(packet, stream)
	if err := reply.Unpack(packet); err != nil {
		t.Fatal(err)
	}
	return reply, len(packet)
}

// summary writes a reply as its code, flags, answers and authority.
func summary(m dns.Msg) string {
	var answers []string
	for _, rr := range m.Answer {
		answers = append(answers, dns.Field(rr, 1))
	}
	slices.Sort(answers)
	words := []string{dns.RcodeToString[m.Rcode]}
	if m.Authoritative {
		words = append(words, "aa")
	}
	if m.RecursionAvailable {
		words = append(words, "ra")
	}
	words = append(words, answers...)
	for _, rr := range m.Ns {
		words = append(words, fmt.Sprintf("%s/%d", dns.TypeToString[rr.Header().Rrtype], rr.Header().Ttl))
	}
	return strings.Join(words, " ")
}

func TestAnswers(t *testing.T) {
	chaos, update, two := question("web.lb.example.", dns.TypeA), question("lb.example.", dns.TypeSOA), question("web.lb.example.", dns.TypeA)
	chaos.Question[0].Qclass = dns.ClassCHAOS
	update.Opcode = dns.OpcodeUpdate
	two.Question = append(two.Question, two.Question[0])
	for q, want := range map[*dns.Msg]string{
		question("web.lb.example.", dns.TypeA):     "NOERROR aa 192.0.2.1 192.0.2.2",
		question("wEB.Lb.example.", dns.TypeAAAA):  "NOERROR aa 2001:db8::1",
		question("web.lb.example.", dns.TypeMX):    "NOERROR aa SOA/7",
		question("dead.lb.example.", dns.TypeA):    "NOERROR aa SOA/7",
		question("new.lb.example.", dns.TypeA):     "SERVFAIL",
		question("a.b.lb.example.", dns.TypeA):     "NOERROR aa 192.0.2.3",
		question("b.lb.example.", dns.TypeA):       "NOERROR aa SOA/7",
		question("other.lb.example.", dns.TypeA):   "NXDOMAIN aa SOA/7",
		question("x.web.lb.example.", dns.TypeA):   "NXDOMAIN aa SOA/7",
		question("lb.example.", dns.TypeSOA):       "NOERROR aa vipd-ns.lb.example.",
		question("lb.example.", dns.TypeNS):        "NOERROR aa vipd-ns.lb.example.",
		question("vipd-ns.lb.example.", dns.TypeA): "NOERROR aa 192.0.2.11",
		question("lb.example.", dns.TypeAXFR):      "REFUSED",
		question("web.xlb.example.", dns.TypeA):    "REFUSED",
		question(".", dns.TypeNS):                  "REFUSED",
		chaos:                                      "REFUSED",
		update:                                     "NOTIMP",
		two:                                        "FORMERR",
	} {
		if reply, _ := ask(t, q, false); summary(reply) != want || reply.Id != q.Id {
			t.Errorf("%v: got %q, want %q", q.Question, summary(reply), want)
		}
	}
}

func TestSizesAndEDNS(t *testing.T) {
	for _, c := range []struct {
		name      string
		edns      uint16
		stream    bool
		limit     int
		truncated bool
	}{
		{"some", 0, false, 512, true},
		{"some", 1232, false, 1232, false},
		{"some", 100, false, 512, true},
		{"some", 0, true, 65535, false},
		{"many", 65000, false, 1232, true},
		{"many", 0, true, 65535, false},
	} {
		q := question(c.name+".lb.example.", dns.TypeAAAA)
		if c.edns > 0 {
			q.SetEdns0(c.edns, false)
		}
		reply, size := ask(t, q, c.stream)
		if size > c.limit || reply.Truncated != c.truncated || (reply.IsEdns0() != nil) != (c.edns > 0) || !c.truncated && len(reply.Answer) < 30 {
			t.Errorf("%+v: got %d bytes, %d answers, truncated %t", c, size, len(reply.Answer), reply.Truncated)
		}
	}
	q := question("web.lb.example.", dns.TypeA).SetEdns0(1232, false)
	q.IsEdns0().SetVersion(1)
	if reply, _ := ask(t, q, false); reply.Rcode != dns.RcodeBadVers {
		t.Errorf("EDNS version 1 got code %d", reply.Rcode)
	}
}

func FuzzRespond(f *testing.F) {
	good, _ := question("some.lb.example.", dns.TypeAAAA).SetEdns0(4096, true).Pack()
	for n := range len(good) + 1 {
		f.Add(good[:n])
	}
	z := newZone(sample(""))
	f.Fuzz(func(t *testing.T, packet []byte) {
		reply := z.respond(packet, false)
		if len(reply) > maxDatagram {
			t.Fatalf("a reply of %d bytes", len(reply))
		}
		if z.respond(reply, false) != nil {
			t.Fatal("a reply was answered")
		}
	})
}

func run(t *testing.T, d Data) *Server {
	s := New(slog.New(slog.DiscardHandler))
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- s.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	s.Update(d)
	return s
}

// answered uses a connected socket, which drops a reply from another address.
func answered(network, server, name string) bool {
	client := dns.Client{Net: network, Timeout: time.Second}
	reply, _, err := client.Exchange(question(name, dns.TypeA), server)
	return err == nil && len(reply.Answer) == 2
}

func TestRepliesComeFromTheAddressAsked(t *testing.T) {
	for listen, servers := range map[string][]string{
		":5301":        {"127.0.0.1:5301", "127.0.0.9:5301", "[::1]:5301"},
		"0.0.0.0:5302": {"127.0.0.9:5302"},
	} {
		run(t, sample(listen))
		for _, server := range servers {
			for _, network := range []string{"udp", "tcp"} {
				lab.Eventually(t, network+" answer from "+server, func() bool { return answered(network, server, "web.lb.example.") })
			}
		}
	}
}

func TestListenAndZoneFollowUpdates(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:5303")
	if err != nil {
		t.Fatal(err)
	}
	s := run(t, sample("127.0.0.1:5303"))
	lab.Eventually(t, "a warning of the busy port", func() bool { return len(s.Problems()) == 1 })
	busy.Close()
	lab.Eventually(t, "the freed port to be taken", func() bool {
		return answered("udp", "127.0.0.1:5303", "web.lb.example.") && s.Problems() == nil
	})

	moved := sample("127.0.0.1:5304")
	moved.Settings.Zone = "other.example"
	s.Update(moved)
	lab.Eventually(t, "the new port and zone", func() bool { return answered("tcp", "127.0.0.1:5304", "web.other.example.") })
	if answered("udp", "127.0.0.1:5303", "web.other.example.") || answered("udp", "127.0.0.1:5304", "web.lb.example.") {
		t.Error("the old port or zone still answers")
	}
	s.Update(Data{})
	lab.Eventually(t, "the server to close", func() bool { return !answered("tcp", "127.0.0.1:5304", "web.other.example.") })
}

func TestManyClientsCostABoundedAmount(t *testing.T) {
	const server = "127.0.0.1:5305"
	run(t, sample(server))
	lab.Eventually(t, "an answer", func() bool { return answered("udp", server, "web.lb.example.") })
	before := runtime.NumGoroutine()
	for range 5 * maxConnections {
		idle, err := net.Dial("tcp", server)
		if err != nil {
			t.Fatal(err)
		}
		defer idle.Close()
	}
	udp, err := net.Dial("udp", server)
	if err != nil {
		t.Fatal(err)
	}
	defer udp.Close()
	query, _ := question("many.lb.example.", dns.TypeAAAA).Pack()
	for range 2000 {
		if _, err := udp.Write(query); err != nil {
			t.Fatal(err)
		}
	}
	lab.Eventually(t, "a new TCP client to be served", func() bool { return answered("tcp", server, "web.lb.example.") })
	lab.Within(t, idleTimeout/2, "no more goroutines than connections allowed", func() bool { return runtime.NumGoroutine() <= before+maxConnections })
	lab.Eventually(t, "a new UDP client to be served", func() bool { return answered("udp", server, "web.lb.example.") })
}
