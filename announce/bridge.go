package announce

import (
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/nlwatch"
)

const (
	// newsAtOnce bounds how long a frame waits while MACs come and go in a flood.
	newsAtOnce = 512
	// After news was lost, the table is listed at most this often.
	relistPause = 100 * time.Millisecond
	// A listing can skip entries while others are removed, so a sender that is missing
	// is a reason to list again. But it may be missing from the bridge too.
	relistForMissing = 10 * time.Second
)

// bridge is a copy of a Linux bridge's forwarding table, kept by the kernel's
// notifications. To ask for one entry would need Linux 5.0, and would wait for the
// lock that every change to links, addresses and routes holds.
//
// The kernel tells of a new MAC before it passes on the frame that it learned from.
// So once the waiting news is read, even a machine's first frame has its port.
type bridge struct {
	index  int
	news   *netlink.Conn
	raw    syscall.RawConn
	stale  chan struct{} // signals that the table must be listed again
	closed chan struct{}

	mu        sync.Mutex // never held while waiting for the kernel
	table     forwarding
	listing   bool
	meanwhile []fdbChange // the news since a listing began
	listedAt  time.Time
	buf       [1024]byte
}

func openBridge(index int) (*bridge, error) {
	// The same group tells of the ARP and NDP caches.
	onlyBridges := []bpf.Instruction{
		bpf.LoadAbsolute{Off: unix.SizeofNlMsghdr, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.AF_BRIDGE, SkipFalse: 1},
		bpf.RetConstant{Val: 1 << 16},
		bpf.RetConstant{},
	}
	news, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: unix.RTMGRP_NEIGH})
	if err != nil {
		return nil, err
	}
	b := &bridge{index: index, news: news, table: forwarding{}, stale: make(chan struct{}, 1), closed: make(chan struct{})}
	if b.raw, err = news.SyscallConn(); err == nil {
		err = errors.Join(nlwatch.Filter(news, onlyBridges), b.list())
	}
	if err != nil {
		return nil, errors.Join(err, news.Close())
	}
	return b, nil
}

func (b *bridge) close() {
	close(b.closed)
	_ = b.news.Close()
}

// portOf returns the port behind which a MAC is, or election.UnknownPort.
func (b *bridge) portOf(mac election.MAC, vlan uint16) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	_ = b.raw.Control(func(fd uintptr) { b.readNews(fd) })
	port := b.table.portOf(mac, vlan)
	if port == election.UnknownPort && time.Since(b.listedAt) > relistForMissing {
		signal(b.stale)
	}
	return port
}

// follow reads the news as it comes, so that little is waiting when a frame does.
func (b *bridge) follow() {
	for {
		err := b.raw.Read(func(fd uintptr) bool {
			b.mu.Lock()
			defer b.mu.Unlock()
			return b.readNews(fd)
		})
		if err != nil && !b.pause(relistPause) {
			return
		}
	}
}

// readNews never waits. It reports whether there may be more. Call it with mu held.
func (b *bridge) readNews(fd uintptr) (more bool) {
	for range newsAtOnce {
		n, err := unix.Read(int(fd), b.buf[:])
		if errors.Is(err, unix.ENOBUFS) {
			signal(b.stale)
			continue
		}
		if err != nil {
			return false
		}
		msgs, _ := syscall.ParseNetlinkMessage(b.buf[:n])
		for _, m := range msgs {
			if c, ok := parseFDB(m.Header.Type, m.Data, b.index); ok {
				b.table.apply(c)
				if b.listing {
					b.meanwhile = append(b.meanwhile, c)
				}
			}
		}
	}
	return true
}

// repair lists the table whenever the copy may be wrong, until the bridge is closed.
func (b *bridge) repair() {
	for {
		select {
		case <-b.closed:
			return
		case <-b.stale:
		}
		began := time.Now()
		if b.list() != nil {
			signal(b.stale)
		}
		// With a very large table, listing must not take all our time.
		b.pause(max(relistPause, 4*time.Since(began)))
	}
}

// pause waits for d, and reports false if the bridge is closed first.
func (b *bridge) pause(d time.Duration) bool {
	select {
	case <-b.closed:
		return false
	case <-time.After(d):
		return true
	}
}

// list replaces the copy. Frames are served from the old one meanwhile.
func (b *bridge) list() error {
	b.mu.Lock()
	_ = b.raw.Control(func(fd uintptr) { b.readNews(fd) }) // old news must not undo the listing
	b.listing, b.listedAt = true, time.Now()
	b.mu.Unlock()

	table := forwarding{}
	request := nl.NewNetlinkRequest(unix.RTM_GETNEIGH, unix.NLM_F_DUMP)
	request.AddData(nl.NewIfInfomsg(unix.AF_BRIDGE))
	request.AddData(nl.NewRtAttr(unix.IFLA_MASTER, nl.Uint32Attr(uint32(b.index))))
	err := request.ExecuteIter(unix.NETLINK_ROUTE, unix.RTM_NEWNEIGH, func(data []byte) bool {
		if c, ok := parseFDB(unix.RTM_NEWNEIGH, data, b.index); ok {
			table.apply(c)
		}
		return true
	})

	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		for _, c := range b.meanwhile {
			table.apply(c)
		}
		b.table = table
	}
	b.listing, b.meanwhile = false, nil
	return err
}

// signal never blocks. Signals that the receiver has not yet seen merge.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
