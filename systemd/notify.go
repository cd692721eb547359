// Package systemd holds vipd's unit and its side of the service manager's
// protocols: readiness, the watchdog and the journal. Outside systemd the
// notifier does nothing and the log goes to standard error.
package systemd

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

const (
	// feedsPerTimeout leaves room for a late feed or two on a busy host.
	feedsPerTimeout = 4
	sendTimeout     = 500 * time.Millisecond
	retryInterval   = 250 * time.Millisecond
	maxStatus       = 1024 // systemd drops a datagram of more than 4 KiB
)

// Notifier tells systemd how the daemon is doing. Run does the sending; the
// other methods never block and are safe to call from any goroutine.
type Notifier struct {
	socket   string        // empty outside systemd
	watchdog time.Duration // 0 if the unit has none
	wake     chan struct{}
	progress atomic.Bool

	mu   sync.Mutex
	want report
}

// report is what systemd should know. Only the latest matters, so nothing
// queues up while systemd is slow.
type report struct {
	phase   string // a daemon.SdNotify constant; empty while starting
	reloads int    // so that a reload that is already over is still told
	status  string
}

// NewNotifier takes systemd's socket and watchdog settings out of the
// environment, so that checks and hooks do not inherit them. Call it once.
func NewNotifier() *Notifier {
	n := &Notifier{socket: os.Getenv("NOTIFY_SOCKET"), wake: make(chan struct{}, 1)}
	// systemd does not write a malformed setting; one from elsewhere means no watchdog.
	n.watchdog, _ = daemon.SdWatchdogEnabled(true)
	_ = os.Unsetenv("NOTIFY_SOCKET") // cannot fail on Unix
	return n
}

// Ready says that the daemon has started, or has finished a reload.
func (n *Notifier) Ready() { n.enter(daemon.SdNotifyReady) }

// Reloading says that a reload has begun. Ready must follow, even if it fails.
func (n *Notifier) Reloading() { n.enter(daemon.SdNotifyReloading) }

// Stopping says that the daemon is on its way out. No later phase undoes it.
func (n *Notifier) Stopping() { n.enter(daemon.SdNotifyStopping) }

// Status sets the line that systemctl status shows.
func (n *Notifier) Status(text string) {
	text = printable(clip(text, maxStatus))
	n.update(func(r *report) { r.status = text })
}

// Progress says that the daemon's loop has turned. The watchdog is fed only if
// there was progress since it was last fed.
func (n *Notifier) Progress() { n.progress.Store(true) }

func (n *Notifier) enter(phase string) {
	n.update(func(r *report) {
		if r.phase == daemon.SdNotifyStopping {
			return
		}
		r.phase = phase
		if phase == daemon.SdNotifyReloading {
			r.reloads++
		}
	})
}

func (n *Notifier) update(change func(*report)) {
	n.mu.Lock()
	before := n.want
	change(&n.want)
	changed := n.want != before
	n.mu.Unlock()
	if changed {
		select {
		case n.wake <- struct{}{}:
		default:
		}
	}
}

// Run sends until ctx ends, then sends what is pending and returns nil. A failed
// send is tried again: trouble with systemd is no reason to stop serving.
func (n *Notifier) Run(ctx context.Context) error {
	if n.socket == "" {
		<-ctx.Done()
		return nil
	}
	var feed <-chan struct{}
	var dog *watchdog
	if n.watchdog > 0 {
		var err error
		if dog, err = newWatchdog(n.socket, max(n.watchdog/feedsPerTimeout, time.Millisecond)); err != nil {
			return fmt.Errorf("prepare to feed systemd's watchdog: %w", err)
		}
		defer dog.close()
		feed = dog.timer.C
	}
	var retry <-chan time.Time
	var told report
	for {
		select {
		case <-ctx.Done():
			n.catchUp(&told)
			return nil
		case <-feed:
			dog.setTimer()
			if n.progress.Swap(false) && !dog.feed() {
				n.send(daemon.SdNotifyWatchdog) // if it is lost, the next feed follows soon
			}
			continue
		case <-n.wake:
		case <-retry:
		}
		if !n.catchUp(&told) {
			retry = time.After(retryInterval)
		}
	}
}

// catchUp sends the difference between told and the latest report, and says
// whether all of it went out.
func (n *Notifier) catchUp(told *report) bool {
	n.mu.Lock()
	want := n.want
	n.mu.Unlock()

	// The status goes first, so that it is there when systemctl start returns.
	if want.status != told.status {
		if !n.send("STATUS=" + want.status) {
			return false
		}
		told.status = want.status
	}
	if want.reloads != told.reloads {
		if !n.send(daemon.SdNotifyMonotonicUsec() + daemon.SdNotifyReloading) {
			return false
		}
		told.reloads, told.phase = want.reloads, daemon.SdNotifyReloading
	}
	if want.phase != told.phase {
		if !n.send(want.phase) {
			return false
		}
		told.phase = want.phase
	}
	return true
}

// send stands in for daemon.SdNotify, which needs the socket to stay in the
// environment and can block for ever.
func (n *Notifier) send(message string) bool {
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Net: "unixgram", Name: n.socket})
	if err != nil {
		return false
	}
	defer conn.Close()
	if err := conn.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return false
	}
	_, err = conn.Write([]byte(message))
	return err == nil
}
