package systemd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// manager is the service manager's end of the notification socket.
type manager struct {
	t    *testing.T
	conn *net.UnixConn
}

func socketInEnv(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "n")
	t.Setenv("NOTIFY_SOCKET", path)
	t.Setenv("WATCHDOG_USEC", "")
	t.Setenv("WATCHDOG_PID", "")
	return path
}

func listen(t *testing.T, path string) manager {
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Net: "unixgram", Name: path})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return manager{t, conn}
}

// next returns the next message, or "" if none comes in time.
func (m manager) next(within time.Duration) string {
	m.t.Helper()
	if err := m.conn.SetReadDeadline(time.Now().Add(within)); err != nil {
		m.t.Fatal(err)
	}
	buf := make([]byte, 4096)
	n, err := m.conn.Read(buf)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return ""
	} else if err != nil {
		m.t.Fatal(err)
	}
	return string(buf[:n])
}

func (m manager) expect(endings ...string) {
	m.t.Helper()
	for _, want := range endings {
		if got := m.next(10 * time.Second); !strings.HasSuffix(got, want) {
			m.t.Fatalf("systemd was told %q, want %q", got, want)
		}
	}
}

func (m manager) expectSilence() {
	m.t.Helper()
	if got := m.next(200 * time.Millisecond); got != "" {
		m.t.Fatalf("systemd was told %q, want nothing", got)
	}
}

// start calls run, and returns a function that ends it and waits.
func start(t *testing.T, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		select {
		case err := <-done:
			if err != nil {
				t.Error(err)
			}
		case <-time.After(20 * time.Second):
			t.Error("Run outlived its context")
		}
	})
	t.Cleanup(stop)
	return stop
}

func TestSystemdIsToldEachPhase(t *testing.T) {
	m := listen(t, socketInEnv(t))
	n := NewNotifier()
	n.Status("holding 1\nREADY=1")
	n.Ready()
	stop := start(t, n.Run)
	m.expect(`STATUS=holding 1\nREADY=1`, "READY=1")

	n.Reloading()
	n.Ready()
	m.expect("\nRELOADING=1", "READY=1")

	n.Stopping()
	n.Ready()
	stop()
	m.expect("STOPPING=1")
	m.expectSilence()
}

func TestWatchdogIsFedOnlyAfterProgress(t *testing.T) {
	m := listen(t, socketInEnv(t))
	t.Setenv("WATCHDOG_USEC", "40000")
	n := NewNotifier()
	start(t, n.Run)
	m.expectSilence()
	n.Progress()
	m.expect("WATCHDOG=1")
	m.expectSilence()
}

func TestHooksInheritNoSettings(t *testing.T) {
	socketInEnv(t)
	NewNotifier()
	for _, name := range []string{"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"} {
		if _, ok := os.LookupEnv(name); ok {
			t.Errorf("%s is still set", name)
		}
	}
}

func TestFailedSendIsTriedAgain(t *testing.T) {
	path := socketInEnv(t)
	n := NewNotifier()
	start(t, n.Run)
	n.Ready()
	time.Sleep(50 * time.Millisecond)
	listen(t, path).expect("READY=1")
}

func TestDeafSystemdBlocksNobody(t *testing.T) {
	listen(t, socketInEnv(t))
	n := NewNotifier()
	stop := start(t, n.Run)
	for i := range 1000 {
		n.Status(fmt.Sprint(i, strings.Repeat("x", 2*maxStatus)))
		time.Sleep(100 * time.Microsecond)
	}
	stop()
}
