package netif

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/nldump"
	"vipd/internal/sockbuf"
)

// newsBuffer is a limit and not an allocation. Lost news costs a listing of everything.
const newsBuffer = 4 << 20

// Monitor hears the kernel's notifications, and says what is worth listing again.
type Monitor struct {
	// Each gets a signal when something changed. Links is about links, whether
	// they forward IPv6, default and on-link routes, and others' addresses; Ours about
	// the loss of something that vipd holds; Routes about the rules and routes that egress copies.
	Links, Ours, Routes chan struct{}

	conn       *netlink.Conn
	mark       Mark
	overflowed bool // and has not been empty since; only Run uses it

	mu    sync.Mutex // never held while waiting for the kernel
	last  *listing
	news  news
	needs Needs
	// bridges has the gist of each bridge's last message.
	bridges map[int]string
	// holdsMore says that more than addresses are held, so links, routes and rules concern Ours too.
	holdsMore bool
	egress    *egressInterest // nil while egress is not in use
	filter    routeFilter     // that the socket has
}

// news is what the monitor has heard since a listing began.
type news struct {
	links map[int]bool // that are no guests, and were not in the last listing
	ways  bool         // may have changed
	lost  bool         // anything may have changed
}

// Subscribe opens a monitor. List after this, so that no change is missed.
func Subscribe(mark Mark) (*Monitor, error) {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{
		Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE |
			1<<(unix.RTNLGRP_IPV4_NETCONF-1) | 1<<(unix.RTNLGRP_IPV6_NETCONF-1) |
			1<<(unix.RTNLGRP_IPV4_RULE-1) | 1<<(unix.RTNLGRP_IPV6_RULE-1),
	})
	if err != nil {
		return nil, fmt.Errorf("subscribe to link changes: %w", err)
	}
	if err := (routeFilter{}).attach(conn, mark); err != nil {
		return nil, errors.Join(fmt.Errorf("filter link changes: %w", err), conn.Close())
	}
	signal := func() chan struct{} { return make(chan struct{}, 1) }
	return &Monitor{Links: signal(), Ours: signal(), Routes: signal(), conn: conn, mark: mark, last: new(listing), bridges: map[int]string{}}, nil
}

// Run signals changes until ctx ends, and then closes the monitor.
func (m *Monitor) Run(ctx context.Context) error {
	defer m.conn.Close()
	defer context.AfterFunc(ctx, func() { m.conn.Close() })()
	raw, err := m.conn.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { sockbuf.GrowReceive(int(fd), newsBuffer) })
	}
	buffer := make([]byte, nldump.BufferSize)
	var notRead error
	read := func(fd uintptr) bool {
		notRead = m.readNews(fd, buffer)
		return !errors.Is(notRead, unix.EAGAIN)
	}
	for err == nil {
		if err = raw.Read(read); err == nil {
			err = notRead
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("follow link changes: %w", err)
}

// readNews reads once. After an overflow the kernel drops all news, with no further error,
// until the socket is empty. So a listing that began before then may be outdated too.
func (m *Monitor) readNews(fd uintptr, buffer []byte) error {
	size, err := unix.Read(int(fd), buffer)
	switch overflow := errors.Is(err, unix.ENOBUFS); {
	case err == nil:
		m.hear(buffer[:size])
	case overflow || m.overflowed && errors.Is(err, unix.EAGAIN):
		m.overflowed = overflow
		m.lostNews()
		notify(m.Links, m.Ours, m.Routes)
		return nil
	}
	return err
}

// Need says which links must be listed from now on.
func (m *Monitor) Need(needs Needs) {
	m.mu.Lock()
	defer m.mu.Unlock()
	unlisted := func(index int) bool { return m.last.links[index] == nil && !slices.Contains(m.needs.Indexes, index) }
	if m.last.links != nil && (!slices.Equal(needs.Names, m.needs.Names) || slices.ContainsFunc(needs.Indexes, unlisted)) {
		notify(m.Links)
	}
	m.needs = needs
}

func (m *Monitor) needed() Needs {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.needs
}

// takeNews begins a listing.
func (m *Monitor) takeNews() (news, *listing) {
	m.mu.Lock()
	defer m.mu.Unlock()
	taken := m.news
	m.news = news{}
	return taken, m.last
}

// listed ends a listing. News that came meanwhile was judged by the one before, and so may
// have been ignored if it was about something that only this one has.
func (m *Monitor) listed(now *listing) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.last.crowded && hasMore(now.links, m.last.links) {
		notify(m.Links)
	}
	if m.last.ways.sifted && hasMore(now.own, m.last.own) {
		m.news.ways = true
		notify(m.Links)
	}
	m.last = now
	m.refilter()
}

// hasMore reports whether a has a key that b lacks.
func hasMore[M ~map[K]V, K comparable, V any](a, b M) bool {
	for key := range a {
		if _, ok := b[key]; !ok {
			return true
		}
	}
	return false
}

func (m *Monitor) lostNews() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.forgetNews()
}

// forgetNews needs the lock.
func (m *Monitor) forgetNews() {
	m.news.lost = true
	clear(m.bridges)
}

func (m *Monitor) waysChanged() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.news.ways = true
	notify(m.Links)
}

// holdMore says that links, routes or rules are held too.
func (m *Monitor) holdMore() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.holdsMore {
		m.holdsMore = true
		m.refilter()
	}
}

func (m *Monitor) watchForEgress(interest *egressInterest) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.egress = interest
	m.refilter()
}

func notify(signals ...chan struct{}) {
	for _, c := range signals {
		select {
		case c <- struct{}{}:
		default:
		}
	}
}
