package kernel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/nldump"
)

// Source says where the daemon writes its routes.
type Source struct {
	// Links are names. The first that exists counts.
	Links  []string
	Tables []uint32
}

// Follow calls tell with the routes as they are, and again after each change, until ctx ends.
func Follow(ctx context.Context, source Source, tell func(Routes)) error {
	n, err := subscribe(onLink(0))
	if err != nil {
		return err
	}
	defer n.conn.Close()
	defer context.AfterFunc(ctx, func() { n.conn.Close() })()
	f := follower{source: source, news: n}
	for err = f.list(); err == nil; err = f.catchUp() {
		if f.held.changed {
			f.held.changed = false
			tell(f.held.announced())
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("read the routes: %w", err)
}

type follower struct {
	source Source
	news   *news
	held   *held
	// While a route may revive, the next list is due at recheck, after a wait that grows.
	recheck time.Time
	wait    time.Duration
}

const firstRecheck, lastRecheck = 10 * time.Millisecond, time.Second

// list makes a new copy. News that comes meanwhile makes up for what the lists skip.
func (f *follower) list() error {
	for {
		if _, err := f.news.drain(false, func(nldump.Message) {}); err != nil {
			return err
		}
		link, err := f.link()
		if err != nil {
			return err
		}
		f.news.filter(onLink(link))
		f.held = newHeld(link, f.source.Tables)
		if err := f.held.list(); err != nil {
			return err
		}
		if stale, err := f.hear(false); err != nil || !stale {
			f.planRecheck()
			return err
		}
	}
}

func (f *follower) planRecheck() {
	if !f.held.reviving {
		f.recheck, f.wait = time.Time{}, 0
		return
	}
	f.wait = min(max(2*f.wait, firstRecheck), lastRecheck)
	f.recheck = time.Now().Add(f.wait)
}

func (f *follower) catchUp() error {
	// These fail only on a closed socket, which the read reports.
	_ = f.news.conn.SetReadDeadline(f.recheck)
	stale, err := f.hear(true)
	_ = f.news.conn.SetReadDeadline(time.Time{})
	if err == nil && stale || errors.Is(err, os.ErrDeadlineExceeded) {
		return f.list()
	}
	return err
}

// hear applies the news to the copy, and says whether only a new list can make that right.
func (f *follower) hear(wait bool) (stale bool, err error) {
	lost, err := f.news.drain(wait, func(m nldump.Message) {
		if m.Type == unix.RTM_NEWLINK || m.Type == unix.RTM_DELLINK {
			stale = stale || f.concernsLink(m.Body)
		} else {
			f.held.hear(m)
		}
	})
	return stale || lost || f.held.stale, err
}

func (f *follower) concernsLink(body []byte) bool {
	if len(body) < unix.SizeofIfInfomsg {
		return false
	}
	name := strings.TrimRight(string(nldump.Find(body[unix.SizeofIfInfomsg:], unix.IFLA_IFNAME)), "\x00")
	return int(number(body[4:])) == f.held.link || slices.Contains(f.source.Links, name)
}

// link is 0 while the daemon has made none.
func (f *follower) link() (int, error) {
	for _, name := range f.source.Links {
		link, err := netlink.LinkByName(name)
		if err == nil {
			return link.Attrs().Index, nil
		} else if _, absent := errors.AsType[netlink.LinkNotFoundError](err); !absent {
			return 0, err
		}
	}
	return 0, nil
}

// WatchWays calls changed whenever a link or a default route may have changed, until ctx ends.
// The first call says that it is listening.
func WatchWays(ctx context.Context, changed func()) error {
	n, err := subscribe(ofWays())
	if err != nil {
		return err
	}
	defer n.conn.Close()
	defer context.AfterFunc(ctx, func() { n.conn.Close() })()
	for err == nil {
		changed()
		_, err = n.drain(true, func(nldump.Message) {})
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("watch the links: %w", err)
}
