package systemd

import (
	"os"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"vipd/internal/quiet"
)

// watchdog makes feeding cheap, since that is much of what an idle daemon does.
type watchdog struct {
	every   time.Duration
	timer   *quiet.Timer
	file    *os.File // a socket that is not connected, so it outlasts a restart of systemd
	socket  syscall.RawConn
	systemd quiet.Address
}

func newWatchdog(path string, every time.Duration) (*watchdog, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	// It is left blocking, and so out of the poller, which would wake whenever systemd has read a message.
	w := &watchdog{every: every, file: os.NewFile(uintptr(fd), "watchdog"), systemd: quiet.Path(path)}
	if w.socket, err = w.file.SyscallConn(); err == nil {
		w.timer, err = quiet.NewTimer()
	}
	if err != nil {
		_ = w.file.Close()
		return nil, err
	}
	w.setTimer()
	return w, nil
}

func (w *watchdog) setTimer() { w.timer.Set(time.Now().Add(w.every)) }

// feed never waits. It reports false if systemd has no room, for example.
func (w *watchdog) feed() bool {
	return quiet.Send(w.socket, []byte(daemon.SdNotifyWatchdog), w.systemd) == nil
}

func (w *watchdog) close() {
	w.timer.Close()
	_ = w.file.Close()
}
