package metrics

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/problem"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func fullState(context.Context) (State, error) {
	return State{Problems: map[problem.Kind]int{problem.NoHolder: 1}, Targets: []Target{{}},
		Quorum:  &Quorum{Needed: 2, Votes: map[string]int{"web": 3}},
		Speaker: &Speaker{Running: true, Sessions: []Session{{Peer: "192.0.2.1", Fault: "wrong-as"}}},
		Groups:  []Group{{Name: "web", Addresses: 1, Held: []netip.Addr{netip.MustParseAddr("192.0.2.10")}, Checked: true, Weighted: true, OnTrial: true, Primary: true, Anycast: true, Copy: &Copy{}}},
		Ports: []Port{{Group: "web", Port: 80, Protocol: config.TCP, Serving: true, Backends: []Backend{
			{Addr: netip.MustParseAddrPort("192.0.2.13:80"), Up: true, Open: 2, Total: 7}, {Addr: netip.MustParseAddrPort("192.0.2.14:80")},
		}}},
	}, nil
}

// serve runs a server on a spare port of loopback, and returns its address.
func serve(t *testing.T, source Source) (*Server, string) {
	t.Helper()
	spare, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	spare.Close()
	opened := make(chan error, 1)
	source.Trouble = func(err error) {
		select {
		case opened <- err:
		default:
		}
	}
	s := New(source)
	s.Configure(spare.Addr().String())
	var running sync.WaitGroup
	running.Go(func() { _ = s.Run(t.Context()) })
	t.Cleanup(running.Wait)
	if err := <-opened; err != nil {
		t.Fatal(err)
	}
	return s, spare.Addr().String()
}

func get(address, path string) (int, string) {
	reply, err := http.Get("http://" + address + path)
	if err != nil {
		return 0, err.Error()
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(body)
}

func TestAMoveIsCountedOnceAndOnlyByItsNewHolder(t *testing.T) {
	s, address := serve(t, Source{State: fullState})
	for _, kind := range []election.MoveKind{election.Acquired, election.Released, election.Observed, election.Reasserted} {
		s.Observe(election.Move{Kind: kind, Group: "web", Cause: election.HolderLost, Took: 250 * time.Millisecond})
	}
	s.Observe(election.Move{Kind: election.Acquired, Group: "web", Cause: election.Adopted})
	_, page := get(address, "/metrics")
	for _, line := range []string{
		`vipd_moves_total{cause="holder-lost"} 1`, `vipd_moves_total{cause="drained"} 0`, `vipd_group_moves_total{group="web"} 1`,
		`vipd_failover_duration_seconds_sum 0.25`, `vipd_port_backends_up{group="web",port="80",protocol="tcp"} 1`,
		`vipd_backend_connections_total{backend="192.0.2.13:80",group="web",port="80",protocol="tcp"} 7`,
	} {
		if !strings.Contains(page, line+"\n") {
			t.Errorf("no %s in:\n%s", line, page)
		}
	}
}

func TestAStalledLoopFailsBothPaths(t *testing.T) {
	stall := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	_, address := serve(t, Source{Alive: stall, State: func(ctx context.Context) (State, error) { return State{}, stall(ctx) }})
	var asking sync.WaitGroup
	for _, path := range []string{"/healthz", "/metrics"} {
		asking.Go(func() {
			if code, body := get(address, path); code != http.StatusServiceUnavailable || !strings.Contains(body, "not turned") {
				t.Errorf("%s gave %d %s", path, code, body)
			}
		})
	}
	asking.Wait()
}

func TestIdleConnectionsMakeRoom(t *testing.T) {
	_, address := serve(t, Source{State: fullState})
	var conns []net.Conn
	for i := range 3 * maxConnections {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if conns = append(conns, conn); i%2 == 0 {
			fmt.Fprint(conn, "GET /metr")
		}
	}
	if code, body := get(address, "/metrics"); code != http.StatusOK {
		t.Fatalf("a scrape gave %d %s", code, body)
	}
	for i, conn := range conns[:2*maxConnections] {
		_ = conn.SetDeadline(time.Now().Add(readTimeout / 5))
		if _, err := io.ReadAll(conn); os.IsTimeout(err) {
			t.Fatalf("connection %d is still open", i)
		}
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	_, address := serve(t, Source{})
	for request, want := range map[string]string{
		"\x16\x03\x01 garbage\r\n\r\n":              "400",
		"GET /debug HTTP/1.1\r\nHost: a\r\n\r\n":    "404",
		"POST /metrics HTTP/1.1\r\nHost: a\r\n\r\n": "405",
		"GET /metrics HTTP/1.1\r\nHost: a\r\nX: " + strings.Repeat("x", 2*maxHeaderBytes) + "\r\n\r\n": "431",
	} {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprint(conn, request)
		if reply, _ := io.ReadAll(conn); !strings.HasPrefix(string(reply), "HTTP/1.1 "+want) {
			t.Errorf("%.30q got %.60q, want %s", request, reply, want)
		}
		conn.Close()
	}
}

func TestScrapesAtOnceSharePages(t *testing.T) {
	var made atomic.Int32
	_, address := serve(t, Source{State: func(ctx context.Context) (State, error) {
		made.Add(1)
		time.Sleep(100 * time.Millisecond)
		return fullState(ctx)
	}})
	const scrapes = 40
	var asking sync.WaitGroup
	for range scrapes {
		asking.Go(func() {
			if code, body := get(address, "/metrics"); code != http.StatusOK {
				t.Errorf("a scrape gave %d %s", code, body)
			}
		})
	}
	asking.Wait()
	if n := made.Load(); n > scrapes/4 {
		t.Errorf("%d scrapes made %d pages", scrapes, n)
	}
}

func TestRulesDashboardAndManualUseMetricsThatExist(t *testing.T) {
	_, address := serve(t, Source{State: fullState})
	_, page := get(address, "/metrics")
	name := regexp.MustCompile(`\b(?:vipd|process|go)_[a-z_]+`)
	exists := map[string]bool{}
	for _, n := range name.FindAllString(page, -1) {
		exists[n] = true
	}
	var text []byte
	for _, path := range []string{"packaging/alerts.yaml", "packaging/dashboard.json", "docs/monitoring.md"} {
		var err error
		if text, err = os.ReadFile("../../" + path); err != nil {
			t.Fatal(err)
		}
		used := name.FindAllString(string(text), -1)
		if len(used) == 0 {
			t.Errorf("%s uses no metric", path)
		}
		for _, n := range used {
			if !exists[n] {
				t.Errorf("%s uses %s, which does not exist", path, n)
			}
		}
	}
	for _, m := range regexp.MustCompile(`# TYPE (vipd_\w+)`).FindAllStringSubmatch(page, -1) {
		if !strings.Contains(string(text), "`"+m[1]+"`") {
			t.Errorf("the manual lacks %s", m[1])
		}
	}
}
