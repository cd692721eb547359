package netif

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/hold"
	"vipd/internal/lab"
	"vipd/internal/problem"
)

const testTable = 198

// routedHost runs a keeper with the stages for routed addresses, as a daemon would.
type routedHost struct {
	*lab.Host
	t        *testing.T
	file     atomic.Pointer[config.Config]
	problems problem.Board
	lease    time.Duration

	keeper  *hold.Keeper
	monitor *Monitor
	end     func(stop bool)

	mu      sync.Mutex
	events  []election.Event
	updates []string // the kernel's news of routes, as a routing daemon hears them
}

func newRoutedHost(t *testing.T, l *lab.Lab) *routedHost {
	h := &routedHost{Host: l.Host("a"), t: t, lease: time.Minute}
	h.file.Store(routedFile(testTable))
	updates, done := make(chan netlink.RouteUpdate), make(chan struct{})
	h.must(netlink.RouteSubscribeWithOptions(updates, done, netlink.RouteSubscribeOptions{Namespace: new(netns.NsHandle(h.Namespace()))}))
	t.Cleanup(func() { close(done) })
	go func() {
		for u := range updates {
			if h.mu.Lock(); u.Protocol == AdvertProtocol {
				h.updates = append(h.updates, map[bool]string{true: "+", false: "-"}[u.Type == unix.RTM_NEWROUTE]+describeAdvert(u.Route))
			}
			h.mu.Unlock()
		}
	}()
	h.start()
	t.Cleanup(func() { h.end(false) })
	return h
}

func routedFile(table uint32) *config.Config {
	return &config.Config{Announce: config.Announce{Table: table}, Groups: []config.Group{{Routed: true}}}
}

func (h *routedHost) must(err error) {
	if h.t.Helper(); err != nil {
		h.t.Fatal(err)
	}
}

func (h *routedHost) emit(e election.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, e)
}

// start returns once the keeper has adopted what the kernel has.
func (h *routedHost) start() {
	var leases []election.Lease
	h.must(h.Do(func() (err error) {
		if h.monitor, err = Subscribe(testMark); err == nil {
			_, leases, err = h.monitor.List()
		}
		return err
	}))
	k := Keeping{Monitor: h.monitor, Log: slog.New(slog.DiscardHandler), Problems: &h.problems, Progress: func() {}}
	addresses := NewAddresses(k, func(gone []netip.Addr) { h.emit(election.Missing{Addrs: gone}) })
	macs := NewVirtualMACs(k, addresses)
	routed, routing := NewRoutedAddresses(k, macs, h.file.Load), NewRouting(k, macs, h.file.Load)
	h.keeper = hold.NewKeeper(k.Log, k.Problems, h.emit, routed, NewAdverts(k, routed, routing), routing)

	ctx, cancel := context.WithCancel(context.Background())
	var tasks sync.WaitGroup
	tasks.Go(func() { _ = h.monitor.Run(ctx) })
	tasks.Go(func() {
		if err := h.Do(func() error { return h.keeper.Run(ctx, leases, h.monitor.Ours) }); err != nil {
			h.t.Error(err)
		}
	})
	h.end = func(stop bool) {
		cancel()
		tasks.Wait()
		h.must(h.Do(func() error { routed.Close(stop); return nil }))
		addresses.Close()
	}
	h.renew(netip.IPv6Loopback())
}

func (h *routedHost) reload(file *config.Config) {
	h.file.Store(file)
	notify(h.monitor.Ours)
}

func routedBindings(addrs []netip.Addr) (set []election.Binding) {
	for _, a := range addrs {
		set = append(set, routedBinding(a))
	}
	return set
}

// await waits until the keeper's events have a weight of n, and forgets them.
func (h *routedHost) await(what string, n int, weigh func(election.Event) int) {
	h.t.Helper()
	lab.Eventually(h.t, what, func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.events = slices.DeleteFunc(h.events, func(e election.Event) bool {
			n -= weigh(e)
			return weigh(e) > 0
		})
		return n <= 0
	})
}

func (h *routedHost) submit(p election.Plan) {
	p.Lease = h.lease
	h.keeper.Submit(&p)
}

func metricFor(metric uint32, addrs []netip.Addr) []election.Route {
	return []election.Route{{Addrs: election.NewSet(addrs...), Metric: metric}}
}

func (h *routedHost) add(metric uint32, addrs ...netip.Addr) {
	h.t.Helper()
	h.submit(election.Plan{Routes: metricFor(metric, addrs), Add: routedBindings(addrs)})
	h.awaitAdded(len(addrs))
}

func (h *routedHost) awaitAdded(n int) {
	h.t.Helper()
	h.await("the addresses to be added", n, func(e election.Event) int { added, _ := e.(election.Added); return len(added.Addrs) })
}

func (h *routedHost) awaitMissing(n int) {
	h.t.Helper()
	h.await("the addresses to be missed", n, func(e election.Event) int { gone, _ := e.(election.Missing); return len(gone.Addrs) })
}

func (h *routedHost) remove(addrs ...netip.Addr) {
	h.t.Helper()
	h.submit(election.Plan{Remove: routedBindings(addrs)})
	h.await("the addresses to be removed", len(addrs), func(e election.Event) int { gone, _ := e.(election.Removed); return len(gone.Addrs) })
}

func (h *routedHost) renew(addrs ...netip.Addr) {
	h.t.Helper()
	h.submit(election.Plan{Renew: routedBindings(addrs)})
	h.await("the renewal", 1, func(e election.Event) int {
		if _, ok := e.(election.Renewed); ok {
			return 1
		}
		return 0
	})
}

// routeLink is nil if there is none.
func (h *routedHost) routeLink() netlink.Link {
	l, _ := h.Netlink().LinkByName(RouteLinkName(testMark))
	return l
}

func describeAdvert(r netlink.Route) string {
	return fmt.Sprint(r.Dst.IP, " ", r.Table, " ", r.Priority)
}

func (h *routedHost) adverts() []netlink.Route {
	routes, _ := h.Netlink().RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: AdvertProtocol}, netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TABLE)
	return routes
}

// advertsAre reports whether the kernel has a route for each of the addresses, and no other.
func (h *routedHost) advertsAre(table, metric uint32, addrs ...netip.Addr) bool {
	var got, want []string
	for _, r := range h.adverts() {
		got = append(got, describeAdvert(r))
	}
	for _, a := range addrs {
		want = append(want, fmt.Sprint(a, " ", table, " ", metric))
	}
	slices.Sort(got)
	slices.Sort(want)
	return slices.Equal(got, want)
}

func (h *routedHost) awaitAdverts(table, metric uint32, addrs ...netip.Addr) {
	h.t.Helper()
	lab.Eventually(h.t, fmt.Sprintf("%d routes in table %d with metric %d", len(addrs), table, metric), func() bool {
		return h.advertsAre(table, metric, addrs...)
	})
}

// heard waits until the kernel's news of routes is this, in all.
func (h *routedHost) heard(want ...string) {
	h.t.Helper()
	var got []string
	lab.Eventually(h.t, fmt.Sprint("the news ", want), func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		got = slices.Clone(h.updates)
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		h.t.Fatalf("the kernel's news was %q, want %q", got, want)
	}
}

// farAddrs are on no subnet of the lab.
func farAddrs(l *lab.Lab, n int) (addrs []netip.Addr) {
	a := netip.MustParseAddr("10.9.0.1")
	if l.Family == lab.IPv6 {
		a = netip.MustParseAddr("2001:db8:9::1")
	}
	for ; len(addrs) < n; a = a.Next() {
		addrs = append(addrs, a)
	}
	return addrs
}
