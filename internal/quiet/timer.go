package quiet

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Timer is a timerfd on the monotonic clock. It is for one goroutine. While other
// goroutines keep the process busy, it can be about 10 ms late, as a packet can.
type Timer struct {
	// C gets a signal when the time has come. It may still hold one for an earlier time.
	C <-chan struct{}

	file  *os.File
	fd    uintptr
	due   time.Time
	ended chan struct{}
}

// NewTimer returns a timer that is not set. Close undoes it.
func NewTimer() (*Timer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "timer")
	raw, err := file.SyscallConn()
	if err == nil {
		err = file.SetReadDeadline(time.Time{}) // fails if the poller did not take the file
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	c := make(chan struct{}, 1)
	t := &Timer{C: c, file: file, fd: uintptr(fd), ended: make(chan struct{})}
	go t.relay(raw, c)
	return t, nil
}

// relay runs until the file is closed.
func (t *Timer) relay(raw syscall.RawConn, c chan<- struct{}) {
	defer close(t.ended)
	var expiries uint64
	_ = raw.Read(func(fd uintptr) (done bool) {
		if _, _, errno := unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&expiries)), unsafe.Sizeof(expiries)); errno == 0 {
			select {
			case c <- struct{}{}:
			default:
			}
		}
		return false
	})
}

// Set replaces the time at which C gets its signal. A time that has passed gives one at once.
func (t *Timer) Set(due time.Time) {
	wait := time.Until(due)
	if wait > 0 && due.Equal(t.due) {
		return // to program the hardware's timer is slow in a virtual machine
	}
	t.due = due
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(wait, 1)))} // 0 would stop it
	// It fails only for a bad descriptor or a bad time.
	_, _, _ = unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, t.fd, 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
}

// Close must be the last call.
func (t *Timer) Close() {
	_ = t.file.Close()
	<-t.ended
}
